"""Whether a column holds numbers, dates or text, however its cells were typed."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..interface import DataError

MOST_CATEGORIES = 100
DATES = "dates"  # Their unit.
# By column: what a cell says in lower case, and what it is to be read as. None is missing.
Spellings = Mapping[str, Mapping[str, str | None]]
_MISSING = ["", "na", "n/a", "#n/a", "nan", "<na>", "nat", "null", "?"]
# These may be categories, so they mean "missing" only among numbers and dates.
_NO_NUMBER = "[-\u2013\u2014]+|" r"none|n\.a\.|\.|#(div/0|value|ref|num|null)!|#name\?"
_NUMBER = {
    ".": r"[-+]?((\d+|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)(e[-+]?\d+)?",
    ",": r"[-+]?((\d+|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?|,\d+)(e[-+]?\d+)?",
}
_UNIT = r"^([-+]?)([$€£¥]?) ?([-+]?\d(?:[\d., ']*\d)?) ?([$€£¥%]|[a-zμ°][a-zμ°/]*[23]?)?$"
_DATES = [
    "%Y/%m/%d",
    *(f"{order}/{year}" for order in ("%d/%m", "%m/%d") for year in ("%Y", "%y")),
    *("%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"),
]
_DATE = r"(\d{1,4}[-/. ](\d\d?|[a-z]{3})[-/. ]\d{1,4}|[a-z]{3} \d\d?, \d{4})([t ]\d\d?:.*)?"


def typed(
    frame: pd.DataFrame,
    text: Collection[str],
    decimal: str | None,
    separator: str,
    spellings: Spellings,
) -> pd.DataFrame:
    """Raises a DataError with a line for each column that cannot be read."""
    done: dict[str, Any] = {}
    words, numbers, units, problems = {}, {}, {}, []
    for name in frame.columns:
        column: Any = _respelt(frame[name], spellings[name]) if name in spellings else frame[name]
        if name not in text and column.dtype.kind in "iuf":
            done[name] = column.astype(float)
        elif name not in text and column.dtype.kind == "M":
            done[name] = column.dt.tz_localize(None)
        else:
            words[name] = _tidy(column)
            if name not in text:
                numbers[name], units[name] = _bare(words[name])
    fits = {
        name: {mark: cells.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
        for name, cells in numbers.items()
    }
    # A column that fits only one decimal mark speaks for those that fit both.
    marks = [[mark for mark in fit if fit[mark].all()] for fit in fits.values()]
    shown = {only[0] for only in marks if len(only) == 1}
    usual = decimal or (shown.pop() if len(shown) == 1 else None)
    for name, cells in words.items():
        try:
            read = None
            if name not in text:
                read = _numbers(numbers[name], fits[name], usual, separator)
                read = _dates(numbers[name]) if read is None else read
            done[name] = _codes(cells).astype(object) if read is None else read
        except DataError as error:
            problems.append(str(error))
    for values in done.values():
        if values.dtype.kind == "f" and (endless := np.isinf(values)).any():
            problems.append(f"{quoted(values[endless])} is infinite. Correct it or leave it empty.")
    if problems:
        raise DataError("\n".join(problems))
    result = pd.DataFrame({name: done[name] for name in frame.columns}, frame.index)
    units |= {name: DATES for name, values in done.items() if values.dtype.kind == "M"}
    numeric = {name: unit for name, unit in units.items() if done[name].dtype != object}
    result.attrs["units"] = {name: unit for name, unit in numeric.items() if unit}
    result.attrs["decimal"] = usual
    return result


def is_number(cells: Any) -> Any:
    """For each cell of text that is not missing, whether it reads as a number."""
    return _bare(_tidy(cells))[0].str.fullmatch(f"({'|'.join(_NUMBER.values())})")


def is_date(cells: Any) -> Any:
    """For each cell of text that is not missing, whether it has the shape of a date."""
    return _bare(_tidy(cells))[0].str.fullmatch(_DATE)


def _codes(cells: Any) -> Any:
    """A spreadsheet or pandas may have written the code 12 as 12.0."""
    return cells.str.replace(r"^(-?\d+)[.,]0{1,2}$", r"\1", regex=True)


def _respelt(column: Any, spellings: Mapping[str, str | None]) -> Any:
    cells = _spaced(column)
    said = _codes(cells).astype(object).map(str.lower)
    return cells.astype(object).mask(said.isin(list(spellings)), said.map(spellings.get))


def quoted(cells: Any) -> str:
    """The first of these cells, with its row and column."""
    return f"row {cells.index[0]}, column {cells.name!r}: {str(cells.iloc[0])[:40]!r}"


def _spaced(column: Any) -> Any:
    cells = column.dropna().astype(str).astype("string")
    if cells.str.contains(r"[^ -~]|  ").any():
        cells = cells.str.normalize("NFKC").str.replace("[\x00\u200b\ufeff]", "", regex=True)
        cells = cells.str.replace(r"\s+", " ", regex=True)
    return cells.str.strip()


def _tidy(column: Any) -> Any:
    """The cells that hold something, as text."""
    cells = _spaced(column)
    return cells[~cells.str.lower().isin(_MISSING)]


def _bare(cells: Any) -> tuple[Any, str]:
    """Cells with a plain minus sign, and without the unit if they all have the same one."""
    cells = cells.str.lower()
    if not cells.str.contains(r"[^-\d.,]|-$|^\.$").any():
        return cells, ""
    cells = cells[~cells.str.fullmatch(f"({_NO_NUMBER})")]
    cells = cells.str.replace("\u2212", "-").str.replace("\u2019", "'")
    cells = cells.str.replace(r"^\((\d[\d., ']*)\)$|^(\d[\d., ']*)-$", r"-\1\2", regex=True)
    if len(cells) and (first := re.match(_UNIT, cells.iloc[0])) and (first[2] or first[4]):
        parts = cells.str.extract(_UNIT).fillna("")
        if (units := parts[1] + parts[3]).nunique() == 1:
            return (parts[0] + parts[2]).rename(cells.name), units.iloc[0]
    return cells, ""


def _numbers(cells: Any, fits: dict[str, Any], usual: str | None, separator: str) -> Any:
    numeric = fits["."] | fits[","] | cells.str.fullmatch(r"[-+]?inf(inity)?")
    if 2 * numeric.sum() < len(cells):
        return None
    marks = [mark for mark in fits if fits[mark].all()]
    if not marks:
        odd = cells[~fits[max(fits, key=lambda mark: fits[mark].sum())]]
        other = "list the column as categorical"
        if (count := cells.nunique()) > min(MOST_CATEGORIES, max(10, len(cells) / 2)):
            other = f"ignore the column, whose {count:,} different values look like identifiers"
        raise DataError(
            f"{quoted(odd)} is not a number like the rest of the column. Correct it or leave it "
            f"empty, or {other}."
        )
    if len(marks) == 2 and usual:
        marks = [usual]
    elif len(marks) == 2:
        unclear = cells[cells.str.contains("," if separator == "," else "[.,]")]
        if len(unclear):
            raise DataError(
                f"{quoted(unclear)} may hold a decimal mark or a thousands mark. Set the decimal "
                "option to point or comma."
            )
    grouping = "[, ']" if marks[0] == "." else "[. ']"
    plain = cells.str.replace(grouping, "", regex=True).str.replace(",", ".")
    return plain.astype(object).astype(float)


def _dates(cells: Any) -> Any:
    if not cells.str.fullmatch(_DATE).all():
        return None
    cells, readings = cells.str.upper(), dict[str, Any]()
    timed = (f"{day}{time}" for day in _DATES for time in ("", " %H:%M", " %H:%M:%S"))
    for form in ["ISO8601"] if cells.str.match(r"\d{4}-").all() else timed:
        with suppress(ValueError):
            readings[form] = pd.to_datetime(cells, format=form, utc=True).dt.tz_localize(None)
    if not readings:
        return None
    form, dates = next(iter(readings.items()))
    for other in readings.values():
        if (differs := other != dates).any():
            raise DataError(
                f"{quoted(cells[differs])} may have the day or the month first. Write dates as "
                "2024-01-31, or ignore the column."
            )
    # pandas reads the years 00 to 68 as 2000 to 2068, which most dates of birth are not.
    if "%y" in form and (later := dates.dt.year > pd.Timestamp.now().year).any():
        raise DataError(
            f"{quoted(cells[later])} does not show its century. Write dates as 2024-01-31, or "
            "ignore the column."
        )
    return dates
