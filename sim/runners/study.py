"""A run of `task=csv`: the choice of its solver, and the simulation of a study's two apps."""

import logging
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import pandas as pd
from flwr.app import Context

from ...crypto.common import ConfigError, InputError
from ...strategies.common import Meter, check_choice, check_flag, stage
from ...strategies.protocol import registry
from ...strategies.server import Outcome
from ...tasks.builtin import csv
from ...tasks.interface import DataError, Federation
from ...tasks.study import (
    MOST_COEFFICIENTS,
    Agreement,
    Derivatives,
    Question,
    Regression,
    Site,
    clear_total,
)
from ...tasks.tabular import csv_text
from ..common import say
from ..config import ROUNDS, Config, Plan, Sourced, complete, compose, only_for_sgd, study_of
from ..cost import Network
from ..engine import Engine, Metered, RoundResult, quiet
from ..records import (
    CURVE,
    SUMMARY,
    Fingerprint,
    Run,
    RunFolder,
    check_free,
    fresh_folder,
    read_rounds,
    resume,
    stored_config,
    write_whole,
)
from ..reporting import curves, tracking
from ..study import AppSettings, Results, StudyGrid, answering, conduct, overview
from .job import Job

_NO_WAIT = 1e-3  # Seconds. A simulated node that has not answered never will.
_LATER = ("solver", "model", "penalty", "min_cell", "columns", "classes", "spellings", "public")
_LEAK = (
    "to the server: the names of the columns, categories and classes, and every exact sum over all "
    "the sites: counts however small, moments, gradients, Hessians and the test rows' scores"
)


def _federation(config: Config) -> Federation:
    return Federation(config["clients"], config["seed"], config["partition"], "cpu")


def _agreement(config: Config) -> Agreement:
    tables: Any = config["task"].source
    return tables.agreement(study_of(config), _federation(config))


def _sgd_settings(config: Config, defaults: Config) -> list[str]:
    task = [f"task.{k}" for k, x in config["task"].items() if x != defaults["task"].get(k, x)]
    changed = [*(key for key in config if config[key] != defaults.get(key, config[key])), *task]
    shared = ["partition=without"] * (config["partition"].get("name") == "without")
    return [*filter(only_for_sgd, changed), *shared]


@cache
def _defaults() -> Config:
    return compose([], {"task": "csv"})


def choose_solver(config: Config) -> str:
    """Settle `task.solver` and `rounds` in the settings. A resumed run keeps its own solver."""
    task, defaults, rounds = config["task"], _defaults(), config["rounds"]
    for key in _LATER:  # A file written for release 0.1 may list every key of its own.
        task.setdefault(key, defaults["task"][key])
    check_choice("task.solver", task["solver"], ("auto", *ROUNDS))
    if (unit := config["privacy"].get("unit")) and task["public"] is None:
        raise ConfigError(
            f"privacy={unit} does not cover a study's statistics, since its categories, scales, "
            "counts and Newton steps are exact. To train by SGD without them, set task.public to "
            "a table of public or invented rows with the same columns."
        )
    stored, asked = stored_config(config), _sgd_settings(config, defaults)
    if task["solver"] == "auto" and isinstance(stored.get("task"), dict):
        task["solver"] = stored["task"].get("solver", "sgd")
    if task["solver"] == "newton" and asked:
        raise ConfigError(
            f"{', '.join(asked)} cannot apply with task.solver=newton, which solves a regression "
            "on exact sums over all the sites. Set task.solver=sgd, or leave that out."
        )
    open_ = task["solver"] == "auto"
    if open_:
        task["solver"] = "sgd" if asked else "newton"
    config["rounds"] = ROUNDS[task["solver"]] if rounds is None else rounds
    if open_ and not asked:
        complete(config)
        with suppress(InputError, DataError):  # The check before the run will name those.
            if isinstance(config["task"], Sourced) and (size := _size(config)) > MOST_COEFFICIENTS:
                say(f"A regression would have {size:,} coefficients, so this run takes SGD.")
                config["task"]["solver"] = "sgd"
                config["rounds"] = ROUNDS["sgd"] if rounds is None else rounds
    return config["task"]["solver"]


def _size(config: Config) -> int:
    return Regression(_agreement(config).inputs).size


def check_study(plan: Plan) -> None:
    """Refuse files that leave anything ambiguous, unless a run on them has already begun."""
    config, task = plan.config, plan.config["task"]
    if task["solver"] == "newton":
        _agreement(config).check_inputs()
        if (size := _size(config)) > MOST_COEFFICIENTS:
            raise ConfigError(
                f"The regression has {size:,} coefficients, and {MOST_COEFFICIENTS:,} is the most. "
                "Add to task.ignore, or set task.solver=sgd."
            )
    elif task["model"] == "linear" or task["penalty"] is not None:
        raise ConfigError(
            "task.model=linear and task.penalty need task.solver=newton, with no setting of SGD."
        )
    elif not stored_config(config):
        _agreement(config)
    else:
        with suppress(DataError):
            _agreement(config)


def announce(config: Config) -> None:
    """The classes and each site's rows, which only a simulation can show."""
    tables: Any = config["task"].source
    with suppress(DataError):  # A resumed run may be older than the checks.
        agreement = _agreement(config)
        columns = replace(tables.columns, numeric_label=agreement.reading.linear)
        holdings = tables.holdings(_federation(config))
        counts = [f"{holding.name} {len(holding.rows(columns, ())):,}" for holding in holdings]
        say(f"{overview(agreement)}\nRows at each site: {', '.join(counts)}.")
    if config["task"]["solver"] == "sgd":
        say("The solver is SGD. task.solver=newton solves a regression to convergence.")


def execute_study(config: Config, group: Path | None) -> Run:
    check_flag("resume", config["resume"])
    complete(config)
    task, stored = config["task"], stored_config(config)
    if config["clients"] is None:  # The files are gone, which a finished run outlives.
        config["clients"] = stored.get("clients")
    check_free(config)
    data = Fingerprint(task.source._data) if isinstance(task, Sourced) else None
    if stored and Path(str(config["out"]), SUMMARY).exists():
        done = Run(str(config["out"]))
        ended = stored["rounds"] == config["rounds"] or done.get("converged")
        if done["status"] == "finished" and ended:
            return resume.keep(done, config, data)
    if config["out"] is None and tracking.mode(config) != "disabled":
        config = config | {"out": str(fresh_folder())}
    with tracking.tracking(config, group) as log:
        network, plan = Network.load(config["network"]), Plan.of(config)
        check_study(plan)
        assert data
        with RunFolder.claim(config) as folder:
            folder.check_data(data)
            if len(rows := read_rounds(folder.path)) > config["rounds"]:
                raise ConfigError(
                    f"The run in {folder.path} has done {len(rows)} rounds, and rounds is "
                    f"{config['rounds']}."
                )
            announce(config)
            folder.start(config, [], data)  # The same sums come again, so it needs no checkpoint.
            _StudyJob(plan, network, log, folder).run()
    return Run(folder.path)


def _site_of(sites: Sequence[Site], context: Context) -> Site:
    return sites[int(context.node_config["partition-id"])]


class _Sums(Metered):
    """Runs the apps, and keeps what each sum has cost."""

    def __init__(self, plan: Plan, sites: Sequence[Site]) -> None:
        config, self._scheme, self._terms = plan.config, plan.scheme, plan.terms
        self.meter, self._calls = Meter(), list[RoundResult]()
        scheme = registry.describe(plan.scheme)
        self._settings = AppSettings.of(study_of(config), scheme, config["insecure"])
        app = answering(self._settings, partial(_site_of, sites))
        self.grid = Engine(config["engine"]).grid(app, self._scheme, self._terms)

    def run(self, on_round: Callable[[RoundResult, Question], object]) -> Results:
        """A round is one step's sums. All the others count as set-up."""

        def on_step(scoring: Question) -> None:
            calls, self._calls = self._calls, []
            whole = replace(
                calls[-1],
                usage=reduce(operator.add, (call.usage for call in calls)),
                exchanges=sum(call.exchanges for call in calls),
                helper_exchanges=sum(call.helper_exchanges for call in calls),
            )
            with stage(None):
                on_round(whole, scoring)

        self._scheme.warm_up()
        with self.grid, self.meter.active(), quiet(logging.ERROR):
            self._secure = StudyGrid(self.grid, self._settings, _NO_WAIT)
            self._secure._hooks = self
            return conduct(self._secure, lambda _: None, on_step)

    def after_round(self, outcome: Outcome) -> None:
        result = self._result(outcome, None, 0, deferred=False)
        if isinstance(self._secure.question, Derivatives):
            self._calls.append(result)
        else:
            self.setup += result.usage

    def after_finish(self) -> None:
        self.setup += self._usage()


class _StudyJob(Job):
    def __init__(self, plan: Plan, network: Network, log: tracking.Log, folder: RunFolder) -> None:
        super().__init__(plan, network, log)
        tables, study = plan.config["task"].source, study_of(plan.config)
        self._folder, self._agreement = folder, _agreement(plan.config)
        self._holdings: list[csv.Holding] = tables.holdings(_federation(plan.config))
        self._sites = [holding.site(study) for holding in self._holdings]
        self._model, self._sums = Regression(self._agreement.inputs), _Sums(plan, self._sites)
        self._report: dict[str, Any] = {}

    def run(self) -> None:
        folder, sums = self._folder, self._sums
        with folder.summarising(self._summary):
            results = sums.run(self._record)
            self._report, scores = results.report, dict(results.report["scores"])
            self._rows[-1] |= {"accuracy": scores.pop("accuracy", None), "metrics": scores}
            self._setup = sums.setup.overall()
            folder.write_rounds(self._rows)
            write_whole(folder.path / "test_rows.csv", csv_text(self._test_rows()).encode())
            for name, data in results.files().items():
                write_whole(folder.path / name, data)
            write_whole(folder.path / CURVE, curves({self._label: self._rows}))
            if not self._report["converged"]:
                say(f"{self._label}: {self._report['verdict']}")

    def _test_rows(self) -> pd.DataFrame:
        found = []
        for holding, site in zip(self._holdings, self._sites, strict=True):
            rows, held = site.rows(self._agreement.reading)
            found += [(holding.name, number) for number in rows.index[held]]
        return pd.DataFrame(found, columns=["site", "row"])

    def _record(self, result: RoundResult, scoring: Question) -> None:
        """As for any task, the simulator scores a round's model outside the protocol."""
        number, scores = len(self._rows) + 1, {}
        if number % self._config["score_every"] == 0:
            scores = self._model.scores(clear_total(self._sites, scoring))
        outcome = replace(result.outcome, turn=result.outcome.turn._replace(round=number))
        scored = {"accuracy": scores.pop("accuracy", None), "metrics": scores}
        self._rows.append(row := self._figures(replace(result, outcome=outcome), scored, 1))
        self._folder.append(row)
        self._log(row)

    def _summary(self, status: str) -> dict[str, Any]:
        summary = super()._summary(status)
        return summary | {"rounds": len(self._rows)} if status == "finished" else summary

    def _facts(self) -> dict[str, Any]:
        threats = self._scheme.threat_model()
        sees = "each site's own sums" if threats.baseline else "the sums over all sites"
        remark = self._report.get("verdict", "")
        if self._scheme.clients_open and not threats.baseline:
            remark += " Every shared-key scheme adds a study's numbers under the same AES masks."
        return {
            "parameters": self._model.size,
            "converged": self._report.get("converged", False),
            "remark": remark.strip() or None,
            "device": "cpu",
            "threat_model": replace(
                threats,
                server_sees=sees,
                model="the server and the sites",
                hides_model=False,
                leaks=(_LEAK, *threats.leaks),
            ),
        }
