"""From one party's file to its table, for training or for a model that is already there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...strategies.cross_silo import PartyTable
from ...tasks.interface import DataError
from ...tasks.tabular import (
    MOST_CATEGORIES,
    Cells,
    column_name,
    column_names,
    common_spellings,
    csv_text,
    decimal_mark,
    misnamed,
    mistyped,
    plain,
    read_cells,
    refuse,
    unseen,
)

_MOST_INPUTS, _MOST_MAGNITUDE = 100_000_000, 1e18


@dataclass(frozen=True)
class Side:
    table: PartyTable
    classes: list[str]  # The labels 0 and 1. The host has none.
    units: dict[str, str]  # By column.
    names: set[str]  # All the columns of the file.
    class_names: Sequence[str] = ()  # In the letter case of the file.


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
    """Numbers as they are, dates as days, and a column of 0 and 1 for each category."""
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
        text = [*kept, *column_names(task.get("categorical"))]
        cells = read_cells(str(where), text, str(task["encoding"]), ())
        ignore = cells.names if task["name"] == "psi" else ignore  # It needs only the ids.
        frame = cells.typed(text, {*ignore} - {*kept}, decimal_mark(task.get("decimal")), {})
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
    table = PartyTable(identifiers.tolist(), columns, features, labels)
    spelt = common_spellings(frame[label]) if classes else {}
    return Side(table, classes, units, names, [spelt[name] for name in classes])


def new_rows(
    cells: Cells,
    key: str,
    columns: Sequence[str],
    units: Mapping[str, str],
    added: Sequence[str],
    decimal: str | None,
) -> tuple[PartyTable, list[str], str]:
    """A table with a model's `columns`, the doubts about it, and the file's decimal mark."""
    where, names = cells.source, cells.names
    sources = {column: _source(column, names) for column in columns}
    refuse(misnamed(names, dict.fromkeys(sources.values()), added), where)
    numbers = [name for name in columns if sources[name] == name]
    text = sorted({*sources.values()} - {*numbers})
    typed = cells.only([key, *numbers, *text]).typed([key, *text], (), decimal_mark(decimal), {})
    _check_distinct(identifiers := _filled(typed, where, "id", key), where)
    refuse((x for n in numbers for x in mistyped(typed, n, units.get(n), lenient=False)), where)
    found, features = features_of(typed.drop(columns=key), where)
    frame, rows, doubts = pd.DataFrame(features, typed.index, found), plain(typed), []
    for name in text:
        known = [column[len(name) + 1 :] for column in columns if sources[column] == name]
        doubts += [f"{where}: {doubt}" for doubt in unseen(rows[name].dropna(), known)]
    features = frame.reindex(columns=columns, fill_value=0.0).to_numpy()
    table = PartyTable(identifiers.tolist(), columns, features, np.empty(0, np.int64))
    return table, doubts, typed.attrs["decimal"] or "."


def _source(column: str, names: Sequence[str]) -> str:
    """The name in a file from which a model's column comes. A category's is NAME=VALUE."""
    found = (name for name in names if f"{column}=".startswith(f"{name}="))
    return max(found, key=len, default=column.partition("=")[0])


def intersection_file(table: PartyTable, rows: Any, key: str) -> bytes:
    common = pd.DataFrame({key: [table.identifiers[row] for row in rows]})
    return csv_text(common).replace("\r\n", "\n").encode()
