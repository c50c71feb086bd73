"""`blindsum export`."""

from collections.abc import Sequence
from pathlib import Path

from ...crypto.common import ConfigError
from .. import cross_silo, study, vertical
from ..common import output
from ..deployment import SHEET
from ..records import Run
from .arguments import whole_number, words_and_options


def main(arguments: Sequence[str]) -> int:
    words, options = words_and_options(arguments, ("out", "sites"))
    if len(words) != 1 or not options.get("out"):
        raise ConfigError("Use: blindsum export RUN out=APP")
    out = Path(options["out"]).expanduser()
    run = Run(Path(words[0]).expanduser())
    if run["task"] not in vertical.TASKS:
        study.export(run.folder, out, whole_number(options, "sites"))
    elif "sites" in options:
        raise ConfigError(f"sites does not apply to task={run['task']}, which has two parties.")
    else:
        cross_silo.export_application(run, out)
    output(f"App: {out}\nGive the folder to each site. {out / SHEET} has their steps.")
    return 0
