"""`blindsum report`."""

from collections.abc import Sequence

from ..common import output
from ..reporting import report
from .arguments import words_and_options


def main(arguments: Sequence[str]) -> int:
    folders, options = words_and_options(arguments, ("out", "network", "target", "x", "y", "log"))
    for key in options.keys() & {"y", "log"}:
        options[key] = [*filter(None, map(str.strip, options[key].strip("[]").split(",")))]
    page = report(*folders, **options)
    output(f"Report: {page}\nIts tables and charts lie beside it as files of their own.")
    return 0
