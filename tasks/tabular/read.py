"""From a CSV or Parquet file to a clean frame with typed columns."""

import csv
import gzip
import io
import itertools
import logging
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import chardet
import pandas as pd

from ..interface import DataError
from .cells import Spellings, is_number, typed

MOST_BYTES, MOST_CELLS = 100_000_000, 10_000_000
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq")
_SAMPLE = 200  # Rows from which the separator and the header are found.
_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|gesamt):?", re.IGNORECASE)
_UTF_8 = ("ascii", "utf-8", "utf-8-sig")
_UNICODE = (*_UTF_8, "utf-16")
_log = logging.getLogger("blindsum")


def column_name(name: object) -> str:
    """A name as `read_table` spells it: in lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).lower().split())


def read_table(
    path: str | os.PathLike[str],
    *,
    text: Collection[str] = (),
    ignore: Collection[str] = (),
    expect: Collection[str] = (),
    decimal: str | None = None,
    encoding: str = "cp1252",
    columns: Sequence[str] = (),
    spellings: Spellings | None = None,
) -> pd.DataFrame:
    """Read a CSV file, which may be gzipped, or a Parquet file.

    Args:
        text: Columns that stay text whatever they look like, such as identifiers.
        ignore: Columns to leave out unread.
        expect: Columns that tell the header from the titles above it.
        decimal: "." or ",", for a file whose numbers can be read either way.
        encoding: For a file that is not Unicode.
        columns: The names of all the columns, for a file that has no header.
        spellings: By column, texts and what to read in their place: `{"sex": {"m": "male"}}`.
            None stands for a missing value.

    Returns:
        Columns of float64, datetime64 or text, named by `column_name`, with NaN where a value is
        missing. The index holds the file's row numbers. `attrs` has "units", a map from columns
        to the unit typed beside their numbers, and "ignored", the columns that were left out.

    Raises:
        DataError: With a line for each problem, which names the file, the row and the column.
    """
    cells = read_cells(path, [*expect, *text], encoding, columns)
    return cells.typed(text, ignore, decimal, spellings or {})


@contextmanager
def _naming(source: object) -> Iterator[None]:
    """Put the file's name before each line of an error."""
    try:
        yield
    except DataError as error:
        raise DataError("\n".join(f"{source}: {line}" for line in str(error).split("\n"))) from None


def refuse(problems: Iterable[str], source: object = None) -> None:
    """Raise a DataError with a line for each problem, if there is any."""
    if found := list(problems):
        with nullcontext() if source is None else _naming(source):
            raise DataError("\n".join(found))


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """A table's names and cells as its file has them. The index holds the row numbers."""

    source: object
    frame: pd.DataFrame
    separator: str = ","

    @property
    def names(self) -> list[str]:
        return [column_name(name) for name in self.frame.columns]

    def only(self, names: Collection[str]) -> "Cells":
        return replace(self, frame=self.frame.loc[:, [name in names for name in self.names]])

    def typed(
        self,
        text: Collection[str],
        ignore: Collection[str],
        decimal: str | None,
        spellings: Spellings,
    ) -> pd.DataFrame:
        text, ignore = ({column_name(name) for name in names} for names in (text, ignore))
        frame = self.frame.rename(columns=column_name)
        spellings = {
            column_name(name): {column_name(old): new for old, new in own.items()}
            for name, own in spellings.items()
        }
        ignored = [name for name in frame.columns if name in ignore]
        with _naming(self.source):
            if twice := list(frame.columns[frame.columns.duplicated()]):
                raise DataError(f"two columns are named {twice[0]!r}. Rename one.")
            frame = typed(frame.drop(columns=ignored), text, decimal, self.separator, spellings)
        frame.attrs["ignored"] = ignored
        return frame


def read_cells(
    path: str | os.PathLike[str], expect: Collection[str], encoding: str, columns: Sequence[str]
) -> Cells:
    path = Path(path).expanduser()
    with _naming(path):
        data = _bytes(path)
        if data.startswith(b"PAR1"):
            return Cells(path, _parquet(data))
        wanted = {column_name(name) for name in [*expect, *columns]}
        return Cells(path, *_csv(path, _decode(path, data, encoding), wanted, columns))


def _too_large() -> DataError:
    return DataError(
        f"a table may hold {MOST_BYTES // 10**6} MB, uncompressed, and {MOST_CELLS:,} cells. Use "
        "fewer rows or columns, or load it yourself into a blindsum.tasks.TorchTask."
    )


def _bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _too_large()
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            data = (gzip.GzipFile(fileobj=file) if zipped else file).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > MOST_BYTES:
        raise _too_large()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError("this is a workbook or a zip archive. Save the table as CSV.")
    return data


def _parquet(data: bytes) -> pd.DataFrame:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:  # A site's install leaves it out.
        raise DataError("Parquet needs pyarrow. Install it, or save the table as CSV.") from None
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        if about.num_rows * about.num_columns > MOST_CELLS or size > MOST_BYTES:
            raise _too_large()
        frame = file.read().to_pandas(ignore_metadata=True, date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"damaged Parquet: {' '.join(str(error).split())}") from None
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame.drop(columns="__index_level_0__", errors="ignore")


def _decode(path: Path, data: bytes, encoding: str) -> str:
    # Offered a second code page, chardet takes short Western tables for Cyrillic. So it says
    # only whether a file is Unicode, and `encoding` names the code page.
    found = chardet.detect(
        data, max_bytes=MOST_BYTES, include_encodings=[*_UNICODE, "cp1252"], compat_names=False
    )["encoding"]
    used = found if found in _UNICODE else encoding
    try:
        content = data.decode(used)
    except LookupError:
        raise DataError(f"{used!r} is no encoding. Set the encoding option.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"line {line} is not text in {used}. Correct it, or set the encoding option."
        ) from None
    if found not in _UTF_8:
        # Single characters show a wrong code page, and give no row away.
        letters = sorted(c for c in set(content) if not c.isascii() and c.isprintable())
        _log.warning(
            "%s is not UTF-8, and is read as %s.%s",
            path,
            used,
            f" It then holds {' '.join(letters[:20])}. If those are wrong, set the encoding "
            "option, or save it as UTF-8." * bool(letters and found not in _UNICODE),
        )
    return content


def _separator(content: str) -> str:
    """The one that splits the most rows alike. A comma loses ties: it may be a decimal mark."""

    def agreement(separator: str) -> int:
        start = io.StringIO(content[: csv.field_size_limit() - 1], newline=None)
        rows = itertools.islice(csv.reader(start, delimiter=separator), _SAMPLE)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max("\t;|,", key=agreement)


def _filled(row: Sequence[str]) -> set[int]:
    return {place for place, cell in enumerate(row) if cell.strip()}


def _header(rows: Sequence[Sequence[str]], expect: set[str]) -> int:
    """The row with the most expected names, or else the first that spans the columns in use."""
    counts = Counter(place for row in rows for place in _filled(row))
    used = {place for place, count in counts.items() if 4 * count > len(rows)}
    used -= {0} if len(used) > 2 else set()  # pandas and R leave their row numbers unnamed.

    def fitness(at: int) -> tuple[bool, int, bool]:
        names = [column_name(cell) for cell in rows[at] if cell.strip()]
        spans = used <= _filled(rows[at])
        named = len(expect.intersection(names))
        return spans and named > 0, named, spans

    return max(range(len(rows)), key=fitness)


def _is_data(names: Sequence[str], others: Sequence[Sequence[str]], expect: set[str]) -> bool:
    """Whether a row that would be the header is like the other rows."""
    numbers, recurring = [], []
    for place in sorted(_filled(names)):
        cells = pd.Series([names[place], *(row[place] for row in others if place < len(row))])
        numeric = is_number(cells)
        if 2 * numeric.drop(0, errors="ignore").sum() <= len(numeric) - (0 in numeric):
            recurring.append(bool((cells[1:] == names[place]).any()))
            if not recurring[-1] and column_name(names[place]) in expect:
                return False
        elif 0 in numeric:
            if not numeric[0]:
                return False
            numbers.append(names[place].strip())
    # Years, or the numbers that pandas gives to columns, may be names.
    whole = [int(name) for name in numbers if name.isdecimal() and len(name) < 10]
    counting = len(whole) == len(numbers) > 1 and {b - a for a, b in itertools.pairwise(whole)} == {
        1
    }
    return bool(numbers and not counting) or 2 * sum(recurring) > len(recurring) > 1 - counting


def _names(
    rows: dict[int, list[str]], expect: set[str], columns: Sequence[str]
) -> tuple[int, list[str]]:
    """The header's row, which is 0 if the file has none, and the names of the columns."""
    numbers = list(itertools.islice(rows, _SAMPLE))
    sample = [rows[number] for number in numbers]
    at = _header(sample, expect)
    names, others = sample[at], sample[:at] + sample[at + 1 :]
    if columns:
        known = {*map(column_name, names)} & {*map(column_name, columns)}
        if 2 * len(known) > len(columns):
            return numbers[at], names
        if not known or _is_data(names, others, expect):
            return 0, list(columns)
    numeric = all(re.fullmatch(r"[-+\d.,eE ]*", name) for name in names)
    if (numeric and not expect & set(names)) or _is_data(names, others, expect):
        raise DataError(
            f"row {numbers[at]} holds {'numbers' if numeric else 'values'} like the other rows', "
            "so the file seems to have no header. Add a row of column names above it, or list "
            "the names in the columns option."
        )
    return numbers[at], names


def _csv(
    path: Path, content: str, expect: set[str], columns: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    separator = _separator(content)
    if content.count(separator) + content.count("\n") > MOST_CELLS + _SAMPLE:
        raise _too_large()
    source = io.StringIO(content, newline=None)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    number = 0
    try:
        for number, row in enumerate(reader, 1):
            if "".join(row).strip() and not _is_marker(row):
                rows[number] = row
        # An open quote would swallow the rows after it.
        if content.count('"') % 2 and any("\n" in cell for cell in rows.get(number, ())):
            raise DataError(f"row {number} opens a quote that is never closed.")
    except csv.Error:
        raise DataError(f"row {number + 1} has an endless cell. Is a quote left open?") from None
    if not rows:
        raise DataError("the file is empty.")
    head, names = _names(rows, expect, columns)
    header = f"the header in row {head}" if head else "the columns option"
    body = [n for n in rows if n > head and rows[n] != names]  # Joined files repeat their header.
    while body and _is_footer(rows[body[-1]], [rows[n] for n in body[:-1]], len(names)):
        _log.warning(
            "%s: row %d looks like a total or a note, and is left out. If it is data, move it up.",
            path,
            body.pop(),
        )
    named = sorted(_filled(names))
    unnamed = set(range(1, len(names))) - set(named)
    for n in body:
        row = rows[n]
        if len(row) <= named[-1] or "".join(row[len(names) :]).strip():
            raise DataError(
                f"row {n} has {len(row)} cells, and {header} has {len(names)}. Complete the row, "
                f"or quote any value that holds {separator!r}."
            )
        for place in unnamed:
            if place < len(row) and row[place].strip():
                raise DataError(
                    f"row {n} has a value in column {place + 1}, which has no name in {header}. "
                    "Name the column or delete it."
                )
    cells = [[rows[n][place] for place in named] for n in body]
    index = pd.Index(body, dtype="int64", name="row")
    return pd.DataFrame(cells, index, [names[place] for place in named], object), separator


def _is_marker(row: Sequence[str]) -> bool:
    """Excel's line that names the separator, or the fence of a pasted block."""
    return row[0].startswith(("sep=", "```")) and len(_filled(row)) == 1


def _is_footer(row: Sequence[str], above: Sequence[Sequence[str]], width: int) -> bool:
    place = min(_filled(row))
    if len(row) == 1 < width:
        return " " in row[0].strip()
    # "total" may be a category, and then other rows have it too.
    word = row[place].strip().lower()
    others = (other[place].strip().lower() for other in above if place < len(other))
    return bool(_TOTAL.fullmatch(word)) and word not in others
