"""A table in the terminal, and as Markdown, LaTeX and CSV. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..common import printable
from .table import Cell, Column, Table, Value
from .units import in_one_unit

_NAME = 24  # Characters, to which a terminal may narrow a column of text.
_PROSE = 40  # Characters, above which a column wraps in LaTeX.
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, [ and * would be read as its options.
    "*": "{*}",
    '"': r"\texttt{\char34}",  # Some of babel's languages make it a command.
    "`": r"\textasciigrave{}",
    "•": r"\textbullet{}",
    "±": r"$\pm$",
}


def line(text: object) -> str:
    return printable(text).replace("\n", " ")


def _grid(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> rich.table.Table:
    headed = any(column.title for column in columns)
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD,
        padding=(0, 1, 0, 0),
        pad_edge=False,
        show_edge=False,
        show_header=headed,
    )
    for column in columns:
        justify = "right" if column.style else "left"
        grid.add_column(Text(printable(column.title)), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    return grid


def _distinct(rows: Sequence[Sequence[str]], columns: int) -> int:
    return len({tuple(row[:columns]) for row in rows})


def _parts(table: Table, width: int) -> Iterator[rich.table.Table]:
    """As many tables as it takes, each with the columns that name a row. No figure is broken."""
    columns, rows = table.shown, table.text()
    widths = []
    for place, column in enumerate(columns):
        longest = max((cell_len(printable(row[place])) for row in rows), default=0)
        title = max(map(cell_len, column.title.split() or [""]))
        widths.append(max(title, longest if column.style else min(longest, _NAME)))
    figures = [place for place, column in enumerate(columns) if column.style]
    names = list(range(min(figures[0] if figures else 1, 2) or 1))
    while figures and len(names) < figures[0] and len(rows) > _distinct(rows, len(names)):
        names.append(len(names))
    parts = [names.copy()]
    for place in range(len(names), len(columns)):
        if parts[-1] != names and sum(widths[x] + 2 for x in [*parts[-1], place]) - 2 > width:
            parts.append(names.copy())
        parts[-1].append(place)
    for part in parts:
        grid = _grid([columns[x] for x in part], [[row[x] for x in part] for row in rows])
        whole = sum(
            max([cell_len(columns[x].title), *(cell_len(row[x]) for row in rows)]) + 2 for x in part
        )
        for place, column in zip(part, grid.columns, strict=True) if whole - 2 > width else ():
            column.width = widths[place] if columns[place].style else None
        yield grid


def show(table: Table) -> None:
    """Within the terminal's width, or 80 columns. Text wraps, and a wide table is cut in parts."""
    console = Console(highlight=False)
    console.print()
    console.print(Text(printable(table.title), "bold"))
    for place, part in enumerate(_parts(table, console.width)):
        console.print(*[""] * bool(place), part, sep="\n")
    for note in table.notes:
        console.print(Text(printable(note), "dim"))


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", line(text))

    rule = ["---:" if column.style else "---" for column in table.shown]
    head, *body = [map(escape, r) for r in [[c.title for c in table.shown], *table.text()]]
    lines = [f"| {' | '.join(row)} |" for row in [head, rule, *body]]
    return "\n".join([f"### {escape(table.title)}", "", *lines, "", *map(escape, table.notes), ""])


def _units_in_header(table: Table) -> Table:
    columns = []
    for place, column in enumerate(table.columns):
        cells = [row[place] for row in table.rows]
        numbers = [
            x.number if isinstance(x, Value) else x
            for x in cells
            if isinstance(x, Value | float | int)
        ]
        if found := in_one_unit(column.style, numbers):
            column = replace(column, title=f"{column.title} ({found[0]})", style=found[1])
        columns.append(column)
    return replace(table, columns=columns)


def latex(table: Table, label: str) -> str:
    """Columns of prose wrap, and a table that is still wider than the text is scaled to it."""

    def escape(text: str) -> str:
        escaped = "".join(_LATEX.get(c, c) for c in " ".join(line(text).split()))
        return re.sub("-(?=-)", "-{}", escaped)

    table = _units_in_header(table)
    rows = [[column.title for column in table.shown], *table.text()]
    longest = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    wraps = [not c.style and n > _PROSE for c, n in zip(table.shown, longest, strict=True)]
    align = "".join(
        "r" if column.style else f"p{{{min(9 + length // 30, 20)}em}}" if wrap else "l"
        for column, length, wrap in zip(table.shown, longest, wraps, strict=True)
    )
    head, *body = [
        " & ".join(
            r"\raggedright " * wrap + escape(cell) for cell, wrap in zip(row, wraps, strict=True)
        )
        + r" \tabularnewline"
        for row in rows
    ]
    notes = " ".join(map(escape, table.notes))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escape(table.title)}}}",
            rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', label)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{align}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            *[rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}"] * bool(notes),
            r"\end{table}",
            "",
        ]
    )


def comma_separated(table: Table) -> str:
    """Unrounded numbers, each with its interval's half-width in the next column."""

    def names(column: Column) -> list[str]:
        name = line(column.name)
        return [name, f"{name}_ci95"] if column.style else [name]

    def fields(cell: Cell, column: Column) -> Sequence[object]:
        value, margin = (cell.number, cell.margin) if isinstance(cell, Value) else (cell, None)
        if isinstance(value, str):
            # A spreadsheet would run text that starts like a formula.
            value = re.sub(r"^(?=\s*[-=+@])", "'", line(value))
        return (value, margin) if column.style else (value,)

    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(name for column in table.columns if column.in_csv for name in names(column))
    for row in table.rows:
        pairs = zip(row, table.columns, strict=True)
        writer.writerow(x for cell, column in pairs if column.in_csv for x in fields(cell, column))
    return out.getvalue()
