"""`blindsum run`: one job, or a sweep through Hydra's sweeper and launchers."""

import math
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ...crypto.common import ConfigError
from .. import study
from ..common import environment, output, say
from ..config import (
    PACKAGE,
    Config,
    check_given,
    compose,
    explained,
    note_given,
    offer_classes,
    own_hydra,
    parse,
    plain,
    swept_values,
)
from ..records import check_folder, find_runs, fresh_folder, write_whole
from ..reporting import epsilon_curve, natural, show_runs
from ..runners import announce, execute, objective, slug
from .exit_status import report
from .scheme_arguments import value_of

_HYDRA_FLAG = re.compile(r"--(cfg|package|info|config-(path|name|dir)|experimental-rerun)=")
_SEARCH_RESULTS = "optimization_results.yaml"  # Hydra's sweepers write it.


class _JobError(Exception):
    """A job failed and has said why. Hydra runs the others, then raises the first of these."""


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Hydra reads `sys.argv`, and without this variable prints errors itself and exits."""
    argv, sys.argv = sys.argv, ["blindsum run", *arguments]
    try:
        with environment(HYDRA_FULL_ERROR="1"):
            yield
    finally:
        sys.argv = argv


def _sweep_folder(parsed: Sequence[Override], swept: Sequence[str]) -> str:
    """`out` with its interpolations resolved once, so that all the jobs and the table agree."""
    out = next((str(o.value()) for o in reversed(parsed) if o.key_or_group == "out"), "None")
    if "out" in swept or any(f"${{{key}{end}" in out for key in swept for end in ".}"):
        raise ConfigError(
            "out must be one folder for the whole sweep. Each job gets a folder in it, named after "
            "its swept values."
        )
    if "${" in out or out.startswith("~/"):
        fixed = [o for o in parsed if not (o.is_sweep_override() or o.is_hydra_override())]
        out = str(compose([str(o.input_line) for o in fixed], {})["out"])
    if out == "None":
        return str(fresh_folder())
    check_folder(Path(out))
    return out


def _as_override(text: str) -> str:
    """`wandb agent` passes a setting as --KEY=VALUE, with Python's word for null."""
    if not re.match(r"--[^=]+=", text) or _HYDRA_FLAG.match(text):
        return text
    return re.sub("=None$", "=null", text[2:])


def _searches(state: HydraConf) -> bool:
    """Whether the sweeper chooses its jobs by their objectives, as Optuna's does."""
    return not state.sweeper["_target_"].endswith(".BasicSweeper")


def _name_and_total(state: HydraConf, given: Sequence[Override]) -> tuple[str, int | None]:
    """This job's folder, and the number of jobs if the sweeper's settings show it."""
    params = [f"{key}={value}" for key, value in (state.sweeper.get("params") or {}).items()]
    latest = {override.key_or_group: override for override in [*parse(params), *given]}
    swept = {key: override for key, override in latest.items() if override.is_sweep_override()}
    own = [text for text in state.overrides.task if text.partition("=")[0].lstrip("+") in swept]
    number = f"job={state.job.num}"
    if _searches(state):  # It may try the same values twice.
        return slug(",".join([number, *own])), state.sweeper.get("n_trials")
    total = math.prod(len(swept_values(override)) for override in swept.values())
    return slug(",".join(own) or number), total


def _check_objective(figures: Any, state: HydraConf) -> None:
    names = figures if isinstance(figures, list) else [figures]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ConfigError("objective takes a figure of summary.json or a list, such as accuracy.")
    if not (given := state.sweeper.get("direction")):
        return
    directions = [str(x) for x in (given if OmegaConf.is_list(given) else [given])]
    if len(directions) != len(names):
        raise ConfigError(f"hydra.sweeper.direction needs {len(names)}: one for each objective.")
    for name, direction in zip(names, directions, strict=True):
        if name in ("accuracy", "best_accuracy") and direction.endswith("minimize"):
            raise ConfigError(
                f"The sweeper would look for the lowest {name}. Set "
                "hydra.sweeper.direction=maximize, or objective=metrics.loss."
            )


def main(arguments: Sequence[str]) -> int:
    arguments = list(map(_as_override, arguments))
    wanted = [text for text in arguments if text.startswith("objective=")]
    figures = value_of(wanted[-1]) if wanted else "accuracy"
    arguments = [text for text in arguments if text not in wanted]
    if os.environ.get("WANDB_SWEEP_ID") and not any(x.startswith("wandb=") for x in arguments):
        raise ConfigError("wandb agent would get no results. Add wandb=online to its command.")
    overrides = [text for text in arguments if "=" in text and not text.startswith("-")]
    parsed = parse(overrides)
    offer_classes(parsed)
    swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
    sweep, out = bool({"-m", "--multirun"} & set(arguments)), None
    if sweep:
        out = _sweep_folder(parsed, swept)
        if of_hydra := [str(o.input_line) for o in parsed if o.is_hydra_override()]:
            # Each job checks too, but Hydra buries a job's error. It reports its own later.
            with own_hydra(), suppress(HydraException):
                _check_objective(figures, hydra.compose("config", of_hydra, True).hydra)
        quoted = QuotedString(out, Quote.single).with_quotes()
        # Hydra takes the overrides only as one unbroken row.
        at = len(arguments) - arguments[::-1].index(overrides[-1]) if overrides else len(arguments)
        arguments = [*arguments[:at], f"out={quoted}", *arguments[at:]]
    elif wanted:
        raise ConfigError("objective is what a sweep's jobs return, so it needs -m.")
    single: list[Config] = []

    def job(settings: DictConfig) -> float | list[float] | None:
        config, state = plain(settings), HydraConfig.get()
        if state.mode != RunMode.MULTIRUN:
            single.append(config)  # Run below, where Hydra adds no line of its own to an error.
            return None
        _check_objective(figures, state)
        (name, total), root = _name_and_total(state, parse(overrides)), Path(str(config["out"]))
        announce(name, state.job.num + 1, total)
        try:
            check_given(config, state.overrides.task)
            note_given(config, state.overrides.task)
            run = execute(config | {"out": str(root / name)}, root)
            return objective(run, figures) if wanted or _searches(state) else run["accuracy"]
        except Exception as error:
            say(f"Job {name} failed.")
            if (status := report(error)) is None:
                traceback.print_exc()
            raise _JobError(status or 1) from None

    status, app = 0, hydra.main(f"pkg://{PACKAGE}", "config", version_base="1.3")
    try:
        with explained(overrides), _command_line(arguments):
            launch: Any = app(job)
            launch()
    except _JobError as failure:
        status = failure.args[0]
    if out and Path(out).is_dir() and (found := {run.folder.name: run for run in find_runs(out)}):
        show_runs({name: found[name] for name in sorted(found, key=natural)})
        if (best := Path(out, _SEARCH_RESULTS)).exists() and not status:
            output(f"\n{best.read_text('utf-8').rstrip()}")
        output(f"\nRuns: {out}")
        if "privacy.epsilon" in swept and (image := epsilon_curve(found.values())):
            write_whole(figure := Path(out, "epsilon.png"), image)
            output(f"Score against epsilon: {figure}")
    if status:
        say("Some jobs failed, as said above. One that could not start has no folder and no row.")
    for config in single:
        check_given(config, overrides)
        note_given(config, overrides)
        run = execute(config)
        if "converged" in run:
            study.show_results(run.folder)
        show_runs({run["scheme"]: run})
        output(f"\nRun folder: {run.folder}")
    return status
