"""One run of an unchanged Flower app, from its settings to its folder."""

import math
import random
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from ...crypto.common import RunError, on_device
from ...strategies.interface import breaches
from ...strategies.model import records
from ..common import say
from ..config import AppPlan, Config
from ..cost import Figures, Network
from ..engine import AppRound, AppSimulation
from ..records import CURVE, Run, RunFolder, check_free, fresh_folder, write_whole
from ..reporting import curves, tracking
from .job import Job


def execute_app(config: Config, group: Path | None) -> Run:
    plan = AppPlan.of(config)
    config, network = plan.config, Network.load(config["network"])
    check_free(config)
    _seed(config["seed"])
    with on_device(config["device"]), plan.app.loaded() as (server, client):
        if config["out"] is None and tracking.mode(config) != "disabled":
            config["out"] = str(fresh_folder())
        with tracking.tracking(config, group) as log, RunFolder.claim(config) as folder:
            _AppJob(plan, network, log, folder).run(server, client)
    return Run(folder.path)


def _seed(seed: int) -> None:
    """Few apps seed themselves, and schemes can be compared only from the same start."""
    import torch

    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def _scores(done: AppRound) -> Figures:
    """The server's own scores get a prefix if the clients have scores too."""
    main = dict(done.client_scores or done.server_scores)
    more = {f"server_{k}": x for k, x in done.server_scores.items() if done.client_scores}
    metrics = main | more

    def take(pattern: str, most: float) -> float | None:
        names = (k for k, x in metrics.items() if re.search(pattern, k.lower()) and x <= most)
        name = min(names, key=lambda k: (k in more, "train" in k, len(k)), default=None)
        return None if name is None else metrics.pop(name)

    accuracy, loss = take(r"(^|[\W_])acc(uracy)?$", 1), take(r"(^|[\W_])loss$", math.inf)
    return {"accuracy": accuracy, "metrics": metrics if loss is None else {"loss": loss, **metrics}}


def _arrays(record: ArrayRecord) -> dict[str, np.ndarray]:
    return {name: records.read_array(name, array)[1] for name, array in record.items()}


def _per_round(calls: list[Figures], rounds: int) -> Figures:
    def mean(records: list[Figures], keys: Iterable[str]) -> Figures:
        return {key: sum(record[key] for record in records) / rounds for key in keys}

    seconds = mean([call["seconds"] for call in calls], calls[0]["seconds"])
    return mean(calls, ("upload_bytes", "download_bytes")) | {"seconds": seconds}


class _AppJob(Job):
    def __init__(
        self, plan: AppPlan, network: Network, log: tracking.Log, folder: RunFolder
    ) -> None:
        super().__init__(plan, network, log)
        self._folder, self._parameters, self._unweighted = folder, 0, False
        self._simulation = AppSimulation(plan.app, plan.scheme, plan.terms, self._record)

    def run(self, server: ServerApp, client: ClientApp) -> None:
        folder, simulation = self._folder, self._simulation
        folder.write_config(self._config | {"out": str(folder.path)})
        folder.write_rounds([])
        with folder.summarising(self._summary):
            simulation.run(server, client)
            if all(row["skipped"] for row in self._rows):
                raise RunError(
                    f"Every round was skipped. In the last, {self._rows[-1]['skipped']}."
                )
            if simulation.model:
                final, initial = (
                    _arrays(simulation.model),
                    _arrays(simulation.initial or ArrayRecord()),
                )
                if list(final) == list(initial) and all(
                    np.array_equal(final[name], initial[name]) for name in final
                ):
                    raise RunError("The app ended with its initial model, so nothing was trained.")
                folder.write_model(final)
            write_whole(folder.path / CURVE, curves({self._label: self._rows}))

    def _record(self, done: AppRound) -> None:
        assert done.training
        if shape := done.training.outcome.shape:
            self._parameters = sum(math.prod(array.shape) for array in shape.arrays)
            self._unweighted |= not (shape.weight or shape.query)
        others = [
            {"type": kind, "skipped": call.outcome.skipped}
            | {"exchanges": call.exchanges, "helper_exchanges": call.helper_exchanges}
            | self._costs(call.usage, len(call.outcome.asked), call.outcome.summed)
            for kind, call in done.others
        ]
        row = self._figures(done.training, _scores(done) | {"other_calls": others}, fetches=1)
        self._setup = self._simulation.setup.overall()
        self._rows.append(row)
        self._folder.append(row)
        self._folder.summarise(self._summary("interrupted"))
        self._log(row)
        score = "" if row["accuracy"] is None else f" accuracy {row['accuracy']:.1%}"
        say(f"{self._label}: round {row['round']}{score}")

    def _summary(self, status: str) -> dict[str, Any]:
        self._config = self._config | {"rounds": len(self._rows)}  # Only the app knows how many.
        return super()._summary(status)

    def _facts(self) -> dict[str, Any]:
        remark = "The scores are the app's own, and a round's costs are those of its training."
        if not self._simulation.trains:
            remark = "The app sent no train message, so each evaluation or query is a round."
        if self._unweighted:
            remark += " Its replies have no num-examples, so they weigh the same."
        facts: Figures = {"parameters": self._parameters, "remark": remark}
        facts["device"] = "the app's choice"
        if calls := [call for row in self._rows for call in row["other_calls"]]:
            facts["other_calls"] = _per_round(calls, len(self._rows))
        if not self._scheme.clients_open:
            return facts
        threats, broken = self._scheme.threat_model(), breaches(self._scheme, self._terms)
        if not self._scheme.exact:
            broken.append("the secrecy of its key: the server is shown inexact decryptions")
        sees = threats.server_sees.removesuffix(" only")
        return facts | {
            "insecure": broken,
            "threat_model": replace(
                threats,
                server_sees=f"{sees}, and every mean",
                model="the server and the clients, who hand it every mean (share_model)",
                hides_model=False,
            ),
        }
