"""One table as Markdown, CSV and LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .._progress import printable
from ._groups import Interval

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, [ and * would be read as its options.
    "*": "{*}",
    "•": r"\textbullet{}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Column:
    title: str
    key: str  # Its name in CSV, with the unit.
    style: Callable[[float], str] | None = None  # None for a column of text.


Cell = str | Interval | None


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = field(default_factory=tuple)

    def text(self) -> list[list[str]]:
        return [[_text(*pair) for pair in zip(row, self.columns, strict=True)] for row in self.rows]


def _text(cell: Cell, column: Column) -> str:
    if not isinstance(cell, Interval) or column.style is None:
        return "-" if cell is None else printable(cell).replace("\n", " ")
    shows = cell.margin and cell.margin > abs(cell.mean) * 1e-4  # Smaller is below the last digit.
    margin = f" ± {column.style(cell.margin or 0)}" if shows else ""
    return column.style(cell.mean) + margin


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", text).replace("\n", " ")

    rule = ["---:" if column.style else "---" for column in table.columns]
    head, *body = [map(escape, r) for r in [[c.title for c in table.columns], *table.text()]]
    lines = [f"| {' | '.join(row)} |" for row in [head, rule, *body]]
    return "\n".join([f"### {escape(table.title)}", "", *lines, "", *map(escape, table.notes), ""])


def latex(table: Table) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    head, *body = [
        " & ".join(map(escape, row)) + r" \\"
        for row in [[column.title for column in table.columns], *table.text()]
    ]
    align = "".join("r" if column.style else "l" for column in table.columns)
    caption = escape(" ".join([f"{table.title}.", *table.notes]))
    lines = [
        r"\begin{table}",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{align}}}",
        r"\hline",
    ]
    return "\n".join(
        [*lines, head, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
    )


def comma_separated(table: Table) -> str:
    """Unrounded numbers, each with its interval's half-width in the next column."""

    def fields(cell: Cell, column: Column) -> Sequence[object]:
        if column.style:
            return cell if isinstance(cell, Interval) else (None, None)
        text = _text(cell or "", column)
        # A spreadsheet would run text that starts like a formula.
        return [f"'{text}" if re.match(r"\s*[-=+@]", text) else text]

    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(k for c in table.columns for k in [c.key, *[f"{c.key}_ci95"] * bool(c.style)])
    for row in table.rows:
        writer.writerow(x for pair in zip(row, table.columns, strict=True) for x in fields(*pair))
    return out.getvalue()
