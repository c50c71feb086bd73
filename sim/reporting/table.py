"""The one kind of table. `formats` prints it, and writes it as Markdown, LaTeX and CSV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

MEASURED, PROJECTED, PAPER = "measured", "projected", "paper"


class Value(NamedTuple):
    """A figure in a table or a chart."""

    number: float
    source: str = MEASURED
    margin: float | None = None  # The half-width of its 95% confidence interval.


Cell = str | float | Value | None
Style = str | Callable[[float], str]  # A template such as "{:.2f}", or a function.


@dataclass(frozen=True)
class Column:
    title: str
    style: Style | None = None  # How its figures read. A column of text has none.
    key: str = ""  # The figure's name in the records, where the title is not that.
    shown: bool = True  # False for a column that only CSV has.
    in_csv: bool = True

    @property
    def name(self) -> str:
        return self.key or self.title.replace(" ", "_")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    @property
    def shown(self) -> list[Column]:
        return [column for column in self.columns if column.shown]

    def text(self) -> list[list[str]]:
        """The cells of the columns that are shown."""
        rows = (zip(row, self.columns, strict=True) for row in self.rows)
        return [[cell_text(cell, c.style) for cell, c in row if c.shown] for row in rows]


def cell_text(cell: Cell, style: Style | None) -> str:
    """A figure with its interval, and with a mark unless it was measured."""
    if cell is None or isinstance(cell, str):
        return "-" if cell is None else cell
    number, source, margin = cell if isinstance(cell, Value) else Value(cell)
    write = style.format if isinstance(style, str) else style or str
    if (text := write(number)) == "-":
        return text
    if margin and margin > abs(number) * 1e-3:  # A smaller one is below the last digit.
        text += f" ± {write(margin)}"
    return {PROJECTED: f"~{text}", PAPER: f"{text} (paper)"}.get(source, text)
