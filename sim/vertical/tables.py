"""From one party's file to its table, for training or for a model that is already there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...strategies.cross_silo import PartyTable
from ...tasks.interface import DataError
from ...tasks.tabular import (
    DATES,
    MOST_CATEGORIES,
    Cells,
    column_name,
    csv_text,
    decimal_mark,
    hint,
    is_number,
    plain,
    read_table,
)

_MOST_INPUTS, _MOST_MAGNITUDE = 100_000_000, 1e18


@dataclass(frozen=True)
class Side:
    table: PartyTable
    classes: list[str]  # The labels 0 and 1. The host has none.
    units: dict[str, str]  # By column.
    names: set[str]  # All the columns of the file.


def column_names(given: Any) -> list[str]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [column_name(name) for name in listed]


def _filled(frame: Any, where: object, setting: str, name: str) -> Any:
    if name not in frame:
        raise DataError(f"{where} has no column {name!r}. Set {setting} to its name.")
    if (empty := frame[name].isna()).any():
        raise DataError(f"{where}: row {empty.idxmax()} has no {name!r}. Fill it or delete it.")
    return frame[name]


def _check_distinct(identifiers: Any, where: object) -> None:
    if (again := identifiers.duplicated()).any():
        first = (identifiers == identifiers[again.idxmax()]).idxmax()
        raise DataError(
            f"{where}: rows {first} and {again.idxmax()} have the same {identifiers.name!r}, so it "
            "is unclear which to join. Keep one row for each."
        )


def binary_labels(column: Any, where: object) -> tuple[Any, list[str]]:
    classes, labels = np.unique(column.str.lower().to_numpy(), return_inverse=True)
    if len(classes) != 2:
        raise DataError(
            f"{where}: column {column.name!r} has {len(classes)} different value(s), and a label "
            "needs two. Check task.label."
        )
    return labels.astype(np.int64), classes.tolist()


def features_of(frame: Any, where: object) -> tuple[list[str], Any]:
    """Numbers as they are, dates as days since 1970, and a column of 0 and 1 for each category."""
    columns = {}
    for name, column in plain(frame).items():
        if column.dtype.kind == "f":
            if (huge := column.abs() > _MOST_MAGNITUDE).any():
                raise DataError(f"{where}: row {huge.idxmax()}, column {name!r} is beyond 1e18.")
            columns[name] = column
        elif column.nunique() > MOST_CATEGORIES:
            raise DataError(
                f"{where}: column {name!r} has over {MOST_CATEGORIES} categories. Add it to "
                "task.ignore."
            )
        else:
            columns |= {f"{name}={v}": column == v for v in sorted(column.dropna().unique())}
        if len(columns) * len(frame) > _MOST_INPUTS:
            raise DataError(f"{where} gives over {_MOST_INPUTS:,} inputs. Add to task.ignore.")
    return list(columns), pd.DataFrame(columns, frame.index).to_numpy(np.float64)


def read_side(task: Mapping[str, Any], role: str, where: object, frame: Any = None) -> Side:
    """From the file `where`, unless its `frame` is given."""
    key, ignore = column_name(task["id"]), column_names(task.get("ignore"))
    label = column_name(task.get("label"))
    kept = [key, label] if role == "guest" else [key]
    if frame is None:
        frame = read_table(
            str(where),
            text=[*kept, *column_names(task.get("categorical"))],
            ignore=set(ignore) - set(kept),
            decimal=decimal_mark(task.get("decimal")),
            encoding=str(task["encoding"]),
        )
    names = {*frame, *frame.attrs.get("ignored", ())}
    frame = frame.drop(columns=[name for name in ignore if name in frame and name not in kept])
    identifiers, labels, classes = _filled(frame, where, "task.id", key), np.empty(0, np.int64), []
    if task["name"] == "psi":
        table = PartyTable(identifiers.tolist(), [], np.empty((len(frame), 0)), labels)
        return Side(table, classes, {}, names)
    _check_distinct(identifiers, where)
    if role == "guest":
        labels, classes = binary_labels(_filled(frame, where, "task.label", label), where)
    elif label in frame:
        raise DataError(f"{where} has the label's column, {label!r}. Add it to task.ignore.")
    columns, features = features_of(frame.drop(columns=list(set(kept))), where)
    if role == "host" and not columns:
        raise DataError(f"{where} has no column to learn from.")
    units = frame.attrs.get("units", {})
    units = {name: units.get(name, "") for name in frame if name in columns}
    return Side(PartyTable(identifiers.tolist(), columns, features, labels), classes, units, names)


def new_rows(
    cells: Cells, key: str, columns: Sequence[str], units: Mapping[str, str], decimal: str | None
) -> tuple[PartyTable, list[str], str]:
    """A table with a model's `columns`, the doubts about it, and the file's decimal mark."""
    where, names = cells.source, [column_name(name) for name in cells.frame.columns]
    sources = {}  # For each of the model's columns, the file's.
    for column in columns:
        found = [x for x in names if column == x] or [
            x for x in names if column.startswith(f"{x}=")
        ]
        if not found:
            name = column.partition("=")[0]
            raise DataError(f"{where}: the model needs a column {name!r}. {hint(name, names)}")
        sources[column] = max(found, key=len)
    text = sorted({name for column, name in sources.items() if name != column})
    used = Cells(
        where, cells.frame.loc[:, np.isin(names, [key, *sources.values()])], cells.separator
    )
    typed = used.typed([key, *text], (), decimal_mark(decimal), {})
    _check_distinct(identifiers := _filled(typed, where, "id", key), where)
    for name in (name for name in columns if sources[name] == name):
        _check_numbers(typed, name, units.get(name), where)
    found, features = features_of(typed.drop(columns=key), where)
    frame, rows, doubts = pd.DataFrame(features, typed.index, found), plain(typed), []
    for name in text:
        known = [column[len(name) + 1 :] for column in columns if sources[column] == name]
        if len(unseen := rows[name][~rows[name].isin(known)].dropna()):
            doubts.append(
                f"{where}: column {name!r} has unseen categories in {len(unseen):,} row(s), first "
                f"{unseen.iloc[0][:40]!r} in row {unseen.index[0]}. The model has no "
                "weight for them."
            )
    features = frame.reindex(columns=columns, fill_value=0.0).to_numpy()
    table = PartyTable(identifiers.tolist(), columns, features, np.empty(0, np.int64))
    return table, doubts, typed.attrs["decimal"] or "."


def _check_numbers(frame: Any, name: str, ours: str | None, where: object) -> None:
    """`ours` is the model's unit. Release 0.1 did not record it."""
    column, theirs = frame[name], frame.attrs["units"].get(name, "")
    if column.dtype == object:
        if ours == DATES:
            raise DataError(f"{where}: column {name!r} must hold only dates, such as 2024-01-31.")
        odd = column[~is_number(column).reindex(column.index, fill_value=True)]
        raise DataError(
            f"{where}: row {odd.index[0]}, column {name!r}: {odd.iloc[0][:40]!r} is not a "
            "number. Correct it or leave it empty."
        )
    if ours not in (None, theirs) and column.count():
        raise DataError(
            f"{where}: column {name!r} is in {theirs or 'plain numbers'}, and the model's was in "
            f"{ours or 'plain numbers'}. Make them alike."
        )


def intersection_file(table: PartyTable, rows: Any, key: str) -> bytes:
    common = pd.DataFrame({key: [table.identifiers[row] for row in rows]})
    return csv_text(common).replace("\r\n", "\n").encode()
