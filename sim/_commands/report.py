"""`blindsum report`."""

from collections.abc import Sequence

from .._progress import printable
from .._report import report
from ._arguments import folders_and_options


def main(arguments: Sequence[str]) -> int:
    folders, options = folders_and_options(arguments, ("out", "network", "target"))
    page = report(*folders, **options)
    print(printable(f"Report: {page}\nIts tables lie beside it as .md, .csv and .tex."))
    return 0
