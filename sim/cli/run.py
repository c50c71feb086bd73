"""`blindsum run`: one job, or a sweep through Hydra's sweeper and launchers."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from ...crypto.common import ConfigError
from .. import study
from ..common import say
from ..config import (
    PACKAGE,
    Config,
    check_given,
    compose,
    explained,
    note_given,
    offer_classes,
    parse,
    plain,
)
from ..records import check_folder, find_runs, fresh_folder, write_whole
from ..reporting import epsilon_curve, natural, show_runs
from ..runners import execute, slug
from .exit_status import report


class _JobError(Exception):
    """A job failed and has said why. Hydra runs the others, then raises the first of these."""


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Hydra reads `sys.argv`, and without this variable prints errors itself and exits."""
    argv, before = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = ["blindsum run", *arguments], "1"
    try:
        yield
    finally:
        sys.argv = argv
        if before is None:
            del os.environ["HYDRA_FULL_ERROR"]


def _sweep_folder(parsed: Sequence[Override], swept: Sequence[str]) -> str:
    """`out` with its interpolations resolved once, so that all the jobs and the table agree."""
    out = next((str(o.value()) for o in reversed(parsed) if o.key_or_group == "out"), "None")
    if "out" in swept or any(f"${{{key}{end}" in out for key in swept for end in ".}"):
        raise ConfigError(
            "out must be one folder for the whole sweep. Each job gets a folder in it, named after "
            "its swept values."
        )
    if "${" in out:
        fixed = [o for o in parsed if not (o.is_sweep_override() or o.is_hydra_override())]
        out = str(compose([str(o.input_line) for o in fixed], {})["out"])
    if out == "None":
        return str(fresh_folder())
    check_folder(Path(out))
    return out


def main(arguments: Sequence[str]) -> int:
    overrides = [text for text in arguments if "=" in text and not text.startswith("-")]
    parsed = parse(overrides)
    offer_classes(parsed)
    swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
    sweep, out = bool({"-m", "--multirun"} & set(arguments)), None
    if sweep:
        out = _sweep_folder(parsed, swept)
        quoted = QuotedString(out, Quote.single).with_quotes()
        # Hydra takes the overrides only as one unbroken row.
        at = len(arguments) - arguments[::-1].index(overrides[-1]) if overrides else len(arguments)
        arguments = [*arguments[:at], f"out={quoted}", *arguments[at:]]
    single: list[Config] = []

    def job(settings: DictConfig) -> None:
        config, state = plain(settings), HydraConfig.get()
        if state.mode != RunMode.MULTIRUN:
            single.append(config)  # Run below, where Hydra adds no line of its own to an error.
            return
        own = [text for text in state.overrides.task if text.partition("=")[0].lstrip("+") in swept]
        name = slug(",".join(own) or f"job={state.job.num}")
        try:
            check_given(config, overrides)
            note_given(config, overrides)
            execute(config | {"out": str(Path(str(config["out"]), name))}, Path(str(config["out"])))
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
    if out and (found := {run.folder.name: run for run in find_runs(out)}):
        show_runs({name: found[name] for name in sorted(found, key=natural)})
        print(f"\nRuns: {out}")
        if "privacy.epsilon" in swept and (image := epsilon_curve(found.values())):
            write_whole(figure := Path(out, "epsilon.png"), image)
            print(f"Score against epsilon: {figure}")
    for config in single:
        check_given(config, overrides)
        note_given(config, overrides)
        run = execute(config)
        if "converged" in run:
            study.show_results(run.folder)
        show_runs({run["scheme"]: run})
        print(f"\nRun folder: {run.folder}")
    return status
