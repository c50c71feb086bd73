"""One training run, from its settings to its folder."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...crypto.common import ConfigError, InputError, RunError, on_device
from ...strategies.common import check_flag
from ...strategies.interface import check_terms
from ...strategies.model import Layout
from ...strategies.protocol import Model
from ...tasks.interface import Task
from .. import cross_silo
from ..common import duration, progress, say
from ..config import Config, Plan, Sourced, complete, compose, is_study
from ..cost import Figures, Network
from ..engine import Engine, Projection, RoundResult, State, rough_seconds
from ..records import (
    CURVE,
    Fingerprint,
    Run,
    RunFolder,
    check_free,
    fresh_folder,
    resume,
    write_whole,
)
from ..reporting import curves, tracking
from .flower_app import execute_app
from .job import Job

_SAMPLE_SECONDS = 2.0
_LONG_SECONDS = 30
_SLOW_BLOCK_SECONDS = 5  # A sample of such ciphertexts would itself take minutes.


def run(*overrides: str, **settings: Any) -> Run:
    """Train one model under one scheme, as `blindsum run` does.

    Args:
        overrides: Settings as on the command line: `"scheme.bits=8"`.
        settings: Settings as values: `rounds=5`, `scheme="ckks"`,
            `scheme={"name": "flashe", "bits": 8}`.

    Returns:
        The run's summary as a dict, with the attributes `folder`, `config` and `history`.

    Raises:
        ValueError: The input is bad. The message names the cause.
    """
    return execute(compose(overrides, settings))


def execute(config: Config, group: Path | None = None) -> Run:
    """`group` is the folder of the sweep or comparison that this job belongs to."""
    if config.get("app") is not None:
        return execute_app(config, group)
    if cross_silo.handles(config):
        return cross_silo.execute(config, group)
    if is_study(config):
        from .study import choose_solver, execute_study  # Other tasks need not wait for pandas.

        if choose_solver(config) == "newton":
            return execute_study(config, group)
    check_flag("resume", config["resume"])
    complete(config)
    check_free(config)
    task = config["task"]
    data = Fingerprint(task.source._data) if isinstance(task, Sourced) else None
    if done := resume.finished(config):
        return resume.keep(done, config, data)
    if config["out"] is None and tracking.mode(config) != "disabled":
        config = config | {"out": str(fresh_folder())}
    with on_device(config["device"]), tracking.tracking(config, group) as log:
        network = Network.load(config["network"])
        plan = Plan.of(config)
        if is_study(config):
            from .study import announce, check_study

            check_study(plan)
            announce(config)
        job = _TrainingJob(plan, plan.task(), network, log)
        with RunFolder.claim(config) as folder:
            job.run(folder, data)
    return Run(folder.path)


class _TrainingJob(Job):
    def __init__(self, plan: Plan, task: Task, network: Network, log: tracking.Log) -> None:
        super().__init__(plan, network, log)
        self._plan, self._task = plan, task
        initial = task.initial()
        layout = Layout.of(initial, task.buffers)
        self._terms = replace(plan.terms, layout=layout)
        check_terms(self._scheme, self._terms)
        self._initial = Model.of(layout, initial)
        wanted = self._config["execution"] == "projected"
        self._projected = wanted and self._scheme.block(self._terms) is not None

    def run(self, folder: RunFolder, data: Fingerprint | None) -> None:
        config, data = self._config, data or Fingerprint(self._task._data)
        folder.check_data(data)
        rows, state = folder.restore(self._terms.layout)
        if len(rows) > config["rounds"]:
            raise ConfigError(
                f"The run in {folder.path} has done {len(rows)} rounds, and rounds is "
                f"{config['rounds']}."
            )
        self._rows = self._timed(rows)
        final = state.model if state and len(rows) == config["rounds"] else None
        if final:
            self._setup = Run(folder.path).get("setup")
            self._rows[-1] |= self._scores(final)  # With score_every, it may have had none.
        folder.start(config, self._rows, data)
        with folder.summarising(self._summary):
            model = final or self._train(folder, state)
            if all(row["skipped"] for row in self._rows):
                raise InputError(
                    "Every round was skipped, so there is no trained model. In the last, "
                    f"{self._rows[-1]['skipped']}."
                )
            folder.write_model(self._task.export(model.arrays))
            write_whole(folder.path / CURVE, curves({self._label: self._rows}))

    def _foresee(self, rounds: int) -> None:
        scheme, terms, sampled = self._scheme, self._terms, self._plan.sampled
        if self._projected:
            self._projection = Projection.measure(scheme, terms, sampled, _SAMPLE_SECONDS)
        elif (rough := rough_seconds(scheme, terms, sampled * rounds)) <= _LONG_SECONDS:
            return
        elif (block := scheme.block(terms)) and block.seconds > _SLOW_BLOCK_SECONDS:
            say(
                f"{self._label}: the cipher will take roughly {duration(rough)} on top of set-up "
                "and training, on a typical core. execution=projected takes its cost from a sample."
            )
        else:
            sample = Projection.measure(scheme, terms, sampled, _SAMPLE_SECONDS / 3)
            say(
                f"{self._label}: the cipher will take about "
                f"{duration(sample.simulated_seconds() * rounds)} on top of training, by a sample "
                f"of {sample.sample:,} values. execution=projected takes its cost from a sample."
            )

    def _train(self, folder: RunFolder, state: State | None) -> Model:
        config, first, last = self._config, len(self._rows) + 1, self._config["rounds"]
        self._foresee(last - first + 1)
        for warning in self._plan.warnings(self._task):
            say(f"{self._label}: {warning}")
        self._task.warm_up()
        terms = replace(self._terms, projected=self._projected)
        threads, gpu = config["task"].get("threads") or 1, self._task.device.startswith("cuda")
        engine = Engine(config["engine"], [self._task.warm_up], threads, gpu)
        simulation = self._plan.simulation(self._plan.local_training(self._task), terms, engine)
        more = self._plan.spent + ([self._projection.setup] if self._projection else [])
        due = 0.0

        def record(result: RoundResult) -> None:
            nonlocal due
            number, setup = result.outcome.turn.round, simulation.setup.overall()
            self._setup = {key: value + sum(x[key] for x in more) for key, value in setup.items()}
            row = self._row(result, simulation.model, number == first, number == last)
            self._rows.append(row)
            folder.append(row)
            self._log(row)
            # A round that a resumed run did again would spend its epsilon twice.
            if (start := time.monotonic()) >= due or number == last or terms.privacy:
                folder.save(number, simulation.state())
                folder.summarise(self._summary("interrupted"))
                due = start + 20 * (time.monotonic() - start)  # At most 5% of the time.
            advance(row["accuracy"])

        with progress(self._label, first - 1, last) as advance:
            try:
                simulation.run(
                    state or self._initial, range(first, last + 1), record, self._plan.dropouts()
                )
            except RunError:
                if len(self._rows) < last or not all(row["skipped"] for row in self._rows):
                    raise  # Otherwise `run` says that every round was skipped.
        return simulation.model

    def _row(self, round_result: RoundResult, model: Model, first: bool, last: bool) -> Figures:
        # Under a shared key a client fetches the sum of the round before.
        waiting = not first and not self._rows[-1]["skipped"]
        scored = last or round_result.outcome.turn.round % self._config["score_every"] == 0
        scores = self._scores(model) if scored else {"accuracy": None, "metrics": {}}
        return self._figures(round_result, scores, int(waiting or not round_result.deferred))

    def _scores(self, model: Model) -> Figures:
        scores = self._task.score(model.arrays) | self._task.attack_scores(model.arrays)
        return {"accuracy": scores.pop("accuracy", None), "metrics": scores}

    def _facts(self) -> dict[str, Any]:
        task = self._task
        return {"parameters": task.parameters, "remark": task.remark, "device": task.device}
