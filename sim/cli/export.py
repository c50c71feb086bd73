"""`blindsum export`."""

from collections.abc import Sequence
from pathlib import Path

from ...crypto.common import ConfigError
from ..common import printable
from ..study import SHEET, export
from .arguments import whole_number, words_and_options


def main(arguments: Sequence[str]) -> int:
    words, options = words_and_options(arguments, ("out", "sites"))
    if len(words) != 1 or not options.get("out"):
        raise ConfigError("Use: blindsum export RUN out=APP")
    out = Path(options["out"]).expanduser()
    export(Path(words[0]).expanduser(), out, whole_number(options, "sites"))
    print(printable(f"App: {out}\nGive the folder to each site. {out / SHEET} has their steps."))
    return 0
