"""A stored model of a table, applied to new rows."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy

from ..interface import Arrays, DataError
from ..tabular import (
    DATES,
    Cells,
    ColumnEncoding,
    column_name,
    decimal_mark,
    hint,
    is_number,
    naming,
    oversized,
    plain,
    read_cells,
)
from .regression import log_chances

MODEL = "model.safetensors"
_BATCH = 1 << 22  # Inputs in memory at a time.
_log = logging.getLogger("blindsum")
File = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Predictions:
    frame: pd.DataFrame
    separator: str  # Those of the file that was read.
    decimal: str
    warnings: list[str]


def _load(model: File) -> tuple[ColumnEncoding, Arrays]:
    path = Path(model).expanduser()
    path = path / MODEL if path.is_dir() else path
    if not path.is_file():
        raise DataError(f"There is no model at {path}. Give the folder of a study that has ended.")
    try:
        arrays = safetensors.numpy.load_file(path)
        if "guest.names" in arrays:
            raise DataError(f"{path} is a vertical model. Give the host's rows too, as host=FILE.")
        if "encoding" not in arrays:
            raise DataError(f"{path} is not a model of a table, as task=csv trains.")
        encoding = msgspec.convert(json.loads(arrays.pop("encoding").tobytes()), ColumnEncoding)
        if _outputs(arrays, np.zeros((1, encoding.width))).size != (len(encoding.classes) or 1):
            raise ValueError("its outputs do not fit its classes")
    except DataError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    return encoding, arrays


def _outputs(arrays: Arrays, inputs: Any) -> Any:
    if "weight" in arrays:
        return inputs @ arrays["weight"].T + arrays["bias"]
    hidden = np.maximum(inputs @ arrays["1.weight"].T + arrays["1.bias"], 0)
    return hidden @ arrays["3.weight"].T + arrays["3.bias"]


def _misfits(encoding: ColumnEncoding, rows: Any, units: dict[str, str]) -> Iterator[str]:
    for name in dict.fromkeys([*encoding.scales, *encoding.flagged]):
        column, ours, theirs = rows[name], encoding.units.get(name), units.get(name, "")
        if column.dtype == object:
            odd = column[(~is_number(column)).loc[lambda x: x].index].dropna()
            yield (
                f"row {odd.index[0]}, column {name!r}: {odd.iloc[0][:40]!r} is not a "
                f"{'date' if ours == DATES else 'number'}. Correct it or leave it empty."
            )
            continue
        yield from oversized(name, column)
        unlike = (ours and theirs) or "%" in (ours, theirs) or theirs == DATES
        if ours not in (None, theirs) and unlike and column.count():
            yield (
                f"column {name!r} is in {theirs or 'plain numbers'}, and the study's was in "
                f"{ours or 'plain numbers'}. Make them alike."
            )


def _doubts(encoding: ColumnEncoding, rows: Any) -> Iterator[str]:
    if encoding.warning:
        yield encoding.warning
    for name, known in encoding.categories.items():
        texts = rows[name].astype(object).fillna("")
        if len(unseen := texts[~texts.isin(known)]):
            counts = unseen.value_counts()
            listed = ", ".join(f"{x or '(missing)'!r:.40} ({n})" for x, n in counts[:10].items())
            yield (
                f"Column {name!r} has unseen categories in {len(unseen):,} row(s), first in row "
                f"{unseen.index[0]}: {listed}{' and others' * (len(counts) > 10)}. The model has "
                "no coefficient for them."
            )
    for name, (mean, spread) in encoding.scales.items():
        if name not in encoding.flagged and len(gaps := rows.index[rows[name].isna()]):
            yield (
                f"Column {name!r} is empty in {len(gaps):,} row(s), first in row {gaps[0]}. They "
                "take the study's mean."
            )
        if len(far := rows.index[(rows[name] - mean).abs() > 20 * spread]):
            yield (
                f"Column {name!r} is over 20 deviations from the study's mean in {len(far):,} "
                f"row(s), first in row {far[0]}. Check its unit and its decimal mark."
            )


def _labels(names: list[str]) -> Any:
    """Classes that are whole numbers or flags come back as such."""
    if all(x.removeprefix("-").isdecimal() and len(x) < 19 and str(int(x)) == x for x in names):
        return np.array([int(name) for name in names])
    flags = {*names} == {"False", "True"}
    return np.array(names) == "True" if flags else np.array(names, object)


def predictions(
    model: File,
    table: File | pd.DataFrame,
    decimal: str | None,
    encoding: str,
    columns: Sequence[str],
) -> Predictions:
    known, arrays = _load(model)
    needed = [*dict.fromkeys([*known.scales, *known.flagged, *known.categories])]
    if isinstance(table, pd.DataFrame):
        cells = Cells("The frame", table.set_axis(pd.RangeIndex(1, len(table) + 1)))
    else:
        cells = read_cells(table, needed, encoding, columns)
    names = [column_name(name) for name in cells.frame.columns]
    classes = known.class_names or known.classes
    added = ["prediction", *(f"probability_{name}" for name in classes)]
    problems = [
        *(f"the model needs a column {x!r}. {hint(x, names)}" for x in needed if x not in names),
        *(f"it has a column {x!r} already. Rename it." for x in added if column_name(x) in names),
    ]
    with naming(cells.source):
        if problems:
            raise DataError("\n".join(problems))
    used = Cells(cells.source, cells.frame.loc[:, np.isin(names, needed)], cells.separator)
    typed = used.typed(known.categories, (), decimal_mark(decimal), known.spellings)
    rows = plain(typed)
    with naming(cells.source):
        if problems := list(_misfits(known, rows, typed.attrs["units"])):
            raise DataError("\n".join(problems))
    size = max(_BATCH // known.width, 1)
    batches = (rows[start : start + size] for start in range(0, max(len(rows), 1), size))
    outputs = np.concatenate([_outputs(arrays, known.apply(x, np.float64)) for x in batches])
    values = [outputs[:, 0]]
    if classes:
        values = [_labels(classes)[outputs.argmax(axis=1)], *np.exp(log_chances(outputs)).T]
    frame = table if isinstance(table, pd.DataFrame) else cells.frame
    frame = frame.assign(**dict(zip(added, values, strict=True)))
    mark = typed.attrs["decimal"] or "."
    return Predictions(frame, cells.separator, mark, list(_doubts(known, rows)))


def predict(
    model: File,
    table: File | pd.DataFrame,
    *,
    decimal: str | None = None,
    encoding: str = "cp1252",
    columns: Sequence[str] = (),
) -> pd.DataFrame:
    """Apply a study's model to new rows, as `blindsum predict` does.

    Args:
        model: The folder of a run of `task=csv` or of a deployed study, or its model.safetensors.
        table: A CSV or Parquet file, or a pandas frame.
        decimal: "point" or "comma", for numbers that can be read either way.
        encoding: For a file that is not Unicode.
        columns: The names of all the columns, for a file that has no header.

    Returns:
        The table's rows in their order and unchanged, so a CSV file's cells are text. The new
        columns are `prediction` and, for each class, `probability_CLASS`. `attrs["warnings"]`
        lists unseen categories and other doubts, which are also logged.

    Raises:
        ValueError: The table lacks one of the model's columns, or a cell cannot be read.
    """
    made = predictions(model, table, decimal, encoding, columns)
    for warning in made.warnings:
        _log.warning("%s", warning)
    made.frame.attrs["warnings"] = made.warnings
    return made.frame
