"""One run of an application, from its settings to its folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...crypto.bigint import find_gpus, warm_up
from ...crypto.common import ConfigError, on_device
from ...strategies.common import Meter, stage
from ...strategies.cross_silo import Relay, threat_model
from ...strategies.model import Layout
from ...strategies.protocol import Model
from ...tasks.interface import DataError
from ..config import Config
from ..cost import Figures, Network, Usage, with_running_totals
from ..engine import State
from ..records import (
    CHECKPOINT,
    CURVE,
    MODEL,
    Fingerprint,
    Run,
    RunFolder,
    check_free,
    fresh_folder,
    resume,
    run_summary,
    write_whole,
)
from ..reporting import curves, tracking
from ..vertical import party_grid
from . import accounts
from .applications import APPLICATIONS, Application
from .percent import percent
from .settings import check, protection

_MEASURED = (
    *("accuracy", "best_accuracy", "metrics", "upload_bytes", "download_bytes", "seconds"),
    "cpu_seconds",
)


def execute(config: Config, group: Path | None) -> Run:
    """`group` is the folder of the sweep or comparison that this job belongs to."""
    check(config)
    check_free(config)
    network = Network.load(config["network"])
    build = APPLICATIONS[config["task"]["name"]]
    if done := resume.finished(config):
        data = None
        with suppress(DataError):  # A finished run does not need its files.
            data = _fingerprint(build(config))
        return resume.keep(done, config, data)
    application = build(config)
    if config["out"] is None:
        config = config | {"out": str(fresh_folder())}
    with (
        on_device(config["device"]),
        tracking.tracking(config, group) as log,
        RunFolder.claim(config) as folder,
    ):
        _ApplicationJob(config, application, network, log).run(folder)
    return Run(folder.path)


def _fingerprint(application: Application) -> Fingerprint:
    data = application.data
    tables = filter(None, [*data.tables, data.test])
    return Fingerprint(
        [data.sides[0].classes, *([t.identifiers, t.columns, t.features, t.labels] for t in tables)]
    )


class _ApplicationJob:
    def __init__(
        self, config: Config, application: Application, network: Network, log: tracking.Log
    ) -> None:
        self._config, self._application, self._network = config, application, network
        self._task, self._protection, self._log = config["task"]["name"], protection(config), log
        self._scheme = config["scheme"]["name"]
        if (self._task, self._scheme) == ("psi", "paillier"):
            self._scheme = "rsa"
        self._label = f"{self._scheme} on {self._task}"
        self._rows: list[Figures] = []
        self._setup: Figures | None = None

    def run(self, folder: RunFolder) -> None:
        data = _fingerprint(self._application)
        folder.check_data(data)
        # Release 0.1 kept no checkpoint, so a run that it did not finish starts again.
        if (folder.path / CHECKPOINT).exists() or (folder.path / MODEL).exists():
            self._rows, state = folder.restore(Layout(()))
            assert state
            if (done := len(self._rows)) > self._config["rounds"]:
                raise ConfigError(
                    f"The run in {folder.path} has done {done} rounds, and rounds is "
                    f"{self._config['rounds']}."
                )
            self._application.seat(done, state.memories)
        folder.start(self._config, self._rows, data)
        with folder.summarising(self._summary):
            self._run_rounds(folder)
            folder.write_model(self._application.export())
            files = {CURVE: curves({self._label: self._rows}), **self._application.files()}
            for name, data in files.items():
                write_whole(folder.path / name, data)

    def _run_rounds(self, folder: RunFolder) -> None:
        application, meter, rounds = self._application, Meter(), self._config["rounds"]
        parties, bits = application.parties, self._protection.key_bits
        if bits:
            warm_up(bits, self._protection.workers)
        grid = party_grid(parties, application.clients)
        with grid, meter.active():
            relay = Relay(grid, grid.nodes, application.clients)
            with self._progress(f"{self._label}, set-up", 1):
                relay.run_round()
            usage, operations = accounts.drain(application, grid, meter)
            self._setup = usage.overall() | operations
            with self._progress(self._label, rounds):
                for round_ in range(len(self._rows) + 1, rounds + 1):
                    exchanges = relay.run_round()
                    row = self._row(round_, exchanges, *accounts.drain(application, grid, meter))
                    meter.drain()  # Nobody is charged for the scores.
                    self._rows.append(row)
                    folder.append(row)
                    models = [party.model for party in parties[: application.clients]]
                    folder.save(round_, State(Model.zeros(Layout(())), models))
                    folder.summarise(self._summary("interrupted"))
                    self._log(row)
                    parties[0].on_progress(0)

    @contextmanager
    def _progress(self, label: str, rounds: int) -> Iterator[None]:
        """A round may take minutes, so the parties report their way through it."""
        with percent(label) as show:

            def report(share: float) -> None:
                with stage(None):
                    accuracy = self._rows[-1]["accuracy"] if self._rows else None
                    show((len(self._rows) + share) / rounds, accuracy)

            for party in self._application.parties:
                party.on_progress = report
            yield
            show(1, None)

    def _row(self, round_: int, exchanges: int, usage: Usage, operations: Figures) -> Figures:
        application, config, clients = self._application, self._config, self._application.clients
        scored = round_ == config["rounds"] or round_ % config["score_every"] == 0
        scores = application.score() if scored else {}
        row = {
            "round": round_,
            "accuracy": scores.pop("accuracy", None),
            "metrics": scores,
            "train_metrics": application.parties[0].metrics,
            "asked": clients,
            "summed": clients,
            "skipped": None,
            "rejected": [],
            "clipped": 0,
            "fetches": 1,
            "exchanges": exchanges,
            "helper_exchanges": 0,
            "train_seconds": None,
            **accounts.costs(application, usage),
            **operations,
            "source": "measured",
        }
        helpers = len(application.helpers)
        return with_running_totals([row], self._network, clients, helpers, self._rows)[0]

    def _summary(self, status: str) -> dict[str, Any]:
        application, config, rows = self._application, self._config, self._rows
        threats = threat_model(self._task, self._protection.key_bits)
        remarks = [
            application.data.remark,
            config["task"].get("test_share") == 0 and "Scores are on the training rows.",
            not application.side_by_side and "The parties take turns, so times are their totals.",
        ]
        gpus = find_gpus() if self._protection.workers is None else []
        return run_summary(
            status,
            config,
            rows,
            scheme=self._scheme,
            clients=application.clients,
            helpers=len(application.helpers),
            parameters=application.parameters(),
            intersection=application.common(),
            remark=" ".join(remark for remark in remarks if remark) or None,
            setup=self._setup,
            **accounts.by_subtask([self._setup, *rows] if self._setup else []),
            network=self._network.name,
            sample=None,
            source=dict.fromkeys((*_MEASURED, "helper_bytes", "setup", "operations"), "measured"),
            insecure=[f"rule {number}: {why}" for number, why in threats.breaks.items()]
            + application.parties[0].breaches,
            threat_model=threats,
            device="cuda" if any(not gpu.failed for gpu in gpus) else "cpu",
        )
