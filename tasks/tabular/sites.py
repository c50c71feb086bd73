"""A study's files as one frame, with every problem in them found at once."""

import difflib
import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ..interface import DataError
from .cells import DATES, MOST_CATEGORIES
from .columns import Columns
from .read import MOST_CELLS, SUFFIXES, Cells, read_cells

DAY_ZERO = pd.Timestamp("1899-12-30")  # Spreadsheets count from it, so either form will do.
Frames = dict[Path, Any]
_log = logging.getLogger("blindsum")


class SiteFile:
    """One file of a study. It is read once, however its columns are then typed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._cells: Cells | None = None
        self._frames: dict[object, Any] = {}

    def cells(self, columns: Columns) -> Cells:
        if self._cells is None:
            expect = [*columns.keys.values(), *columns.categorical]
            self._cells = read_cells(self.path, expect, columns.encoding, columns.names)
        return self._cells

    def rows(self, columns: Columns, text: Iterable[str] = ()) -> Any:
        """The rows that have a label, as `plain` gives them. The columns `text` stay text.

        `attrs` also has "unlabelled", the number of the others, and "labels": for each class,
        its most common spelling in the file.
        """
        key = (columns.numeric_label, *sorted(text))
        if key not in self._frames:
            self._frames[key] = self._typed(columns, text)
        return self._frames[key]

    def _typed(self, columns: Columns, text: Iterable[str]) -> Any:
        keys, label = {*columns.keys.values()}, columns.label
        words = {*keys, *columns.categorical, *text} - ({label} if columns.numeric_label else set())
        ignore = set(columns.ignore) - keys
        frame: Any = self.cells(columns).typed(words, ignore, columns.decimal, columns.spellings)
        attrs, gaps, labels = frame.attrs, [], {}
        if label in frame:
            gaps = frame.index[frame[label].isna()]
            frame = frame.drop(index=gaps)
            if not columns.numeric_label:
                labels = common_spellings(frame[label])
        if len(gaps) > max((f.attrs["unlabelled"] for f in self._frames.values()), default=0):
            left = "%s: %d row(s) have no %r, and are left out. The first is row %d."
            _log.warning(left, self.path, len(gaps), label, gaps[0])
        frame = plain(frame)
        frame.attrs = {**attrs, "unlabelled": len(gaps), "labels": labels}
        return frame


def common_spellings(labels: Any) -> dict[str, str]:
    """For each class in lower case, the letter case that most of its rows have."""
    counts = labels.value_counts().head(10 * MOST_CATEGORIES)
    return {spelling.lower(): spelling for spelling in counts.index[::-1]}


def site_files(path: Path) -> list[SiteFile]:
    if not path.is_dir():
        return [SiteFile(path)]
    tables = [file for file in path.iterdir() if file.name.lower().endswith(SUFFIXES)]
    # Office and macOS leave hidden companions beside a file.
    tables = [file for file in tables if not file.name.startswith((".", "~$"))]
    if not tables:
        raise DataError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}.")
    return [SiteFile(file) for file in sorted(tables, key=lambda file: file.name.lower())]


def gather(path: Path, columns: Columns, files: list[SiteFile] | None = None) -> tuple[Any, Any]:
    """All rows, as `plain` gives them, and each row's site if there are sites."""
    frames: Frames = {}
    problems: list[str] = []
    sources = {file.path: file for file in files or site_files(path)}
    for file, source in sources.items():
        try:
            frames[file] = source.rows(columns)
        except DataError as error:
            problems.append(str(error))
        if sum(frame.size for frame in frames.values()) > MOST_CELLS:
            raise DataError(f"The files in {path} hold more than {MOST_CELLS:,} cells in all.")
    for file in [file for file, frame in frames.items() if not len(frame)]:
        labelled = " with a label" * bool(frames.pop(file).attrs["unlabelled"])
        problems.append(f"{file} has no rows{labelled}. Fill it, or take it away.")
    words = {name for f in frames.values() for name in f if f[name].dtype == object}
    for file, frame in frames.items():
        frames[file] = sources[file].rows(columns, words.intersection(undecided(frame)))
    if frames:
        problems += [*_absent(frames, columns), *unlike(frames)]
        problems += [f"{file}: {x}" for file in frames for x in unfilled(frames[file], columns)]
        rows = pd.concat(frames.values(), ignore_index=True)
        rows.attrs = {}  # pandas copies them at every step.
        problems += _unusable(rows, columns)
        if not problems:
            if columns.site:
                return rows, rows[columns.site].to_numpy()
            sites = pd.Series(range(len(frames))).repeat([len(f) for f in frames.values()])
            return rows, sites.to_numpy() if path.is_dir() else None
    raise DataError("\n".join(problems))


def undecided(frame: Any) -> list[str]:
    """Where a column has only "none" or "-", another site shows whether those are categories."""
    return [name for name in frame if frame[name].dtype != object and frame[name].isna().all()]


def plain(frame: Any) -> Any:
    """With text in lower case, and dates as days."""
    done = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            column = (column - DAY_ZERO) / pd.Timedelta(days=1)
        elif column.dtype == object:
            column = column.map(str.lower, na_action="ignore").astype(object)
        done[name] = column
    return pd.DataFrame(done, frame.index)


def hint(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, known := sorted(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known[:30])}."


def _absent(frames: Frames, columns: Columns) -> Iterable[str]:
    known = {name for f in frames.values() for name in [*f.columns, *f.attrs["ignored"]]}
    asked = [
        *columns.keys.items(),
        *(("ignore", name) for name in columns.ignore),
        *(("categorical", name) for name in columns.categorical),
        *(("spellings", name) for name in columns.spellings),
    ]
    for role, name in asked:
        if name not in known:
            yield f"task.{role} names {name!r}, and there is no such column. {hint(name, known)}"


def _kind(frame: Any, name: str) -> str:
    unit = frame.attrs["units"].get(name)
    if frame[name].dtype == object:
        return "text"
    return f"numbers in {unit}" if unit not in (None, DATES) else "numbers"


def unlike(frames: Frames) -> Iterable[str]:
    def names(files: Iterable[Path]) -> str:
        return ", ".join(file.name for file in files)

    for name in sorted({name for frame in frames.values() for name in frame}):
        kinds = {file: _kind(frame, name) for file, frame in frames.items() if name in frame}
        if lacking := [file for file in frames if file not in kinds]:
            yield (
                f"Column {name!r} is in {names(kinds)} and not in {names(lacking)}. Add or rename "
                "it, or list it in task.ignore."
            )
        if len(found := Counter(kinds.values())) > 1 and (
            "text" in found or len(found.keys() - {"numbers"}) > 1
        ):
            held = (f"{k} in {names(f for f in kinds if kinds[f] == k)}" for k in found)
            yield (
                f"Column {name!r} holds {' and '.join(held)}. Make them alike, as with "
                "task.spellings, or list it in task.ignore, or in task.categorical if it has at "
                f"most {MOST_CATEGORIES} values."
            )


def unfilled(frame: Any, columns: Columns) -> Iterable[str]:
    for role, name in columns.keys.items():
        if name in frame and len(gaps := frame.index[frame[name].isna()]):
            more = f" (and {len(gaps) - 1} more)" * (len(gaps) > 1)
            yield (
                f"row {gaps[0]}{more}, column {name!r}: every row needs a {role}. Fill it in, or "
                "delete the row."
            )


def identifying(name: str, texts: int, rows: int, columns: Columns, share: float) -> Iterable[str]:
    """Category names are shared between sites, so they must not be patients' own."""
    few = texts <= MOST_CATEGORIES
    if not few or (texts > max(10, share * rows) and name not in columns.categorical):
        yield (
            f"Column {name!r} has {texts:,} different texts in {rows:,} rows, like an identifier "
            "or free text. List it in task.ignore, or merge its categories with task.spellings."
            + " If they are categories, list it in task.categorical."
            * few
        )


def oversized(name: str, numbers: Any) -> Iterable[str]:
    if numbers.abs().max() > 1e18:
        yield f"Column {name!r} has a number beyond 1e18. Rescale it or list it in task.ignore."


def _unusable(rows: Any, columns: Columns) -> Iterable[str]:
    features = rows.drop(columns=[*columns.keys.values()], errors="ignore")
    if not len(features.columns):
        yield "No column is left to learn from. Shorten task.ignore."
    yield from unencodable(features, columns, 0.5)


def unencodable(frame: Any, columns: Columns, share: float) -> Iterable[str]:
    """The columns that are `identifying` at this share, or `oversized`."""
    for name, column in frame.items():
        values = column.dropna()
        if column.dtype == object and all(isinstance(value, str) for value in values.unique()):
            yield from identifying(name, values.nunique(), len(values), columns, share)
        elif column.dtype.kind == "f":
            yield from oversized(name, values)
