"""A frame as CSV that a spreadsheet can open without running any of it."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"(?![-+][\d.,' ]*([eE][-+]?\d+)?%?$)\s*[-=+@]")


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def csv_text(frame: pd.DataFrame, separator: str = ",", decimal: str = ".") -> str:
    """Text that starts like a formula, and is no number, gets an apostrophe before it."""
    safe = frame.rename(columns=_inert)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(place, frame.iloc[:, place].map(_inert).to_numpy())
    return safe.to_csv(index=False, sep=separator, decimal=decimal, lineterminator="\r\n")
