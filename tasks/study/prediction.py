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
    Cells,
    ColumnEncoding,
    decimal_mark,
    doubts,
    misnamed,
    mistyped,
    oversized,
    plain,
    prediction_columns,
    read_cells,
    refuse,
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


def _misfits(encoding: ColumnEncoding, typed: Any) -> Iterator[str]:
    for name in dict.fromkeys([*encoding.scales, *encoding.flagged]):
        yield from mistyped(typed, name, encoding.units.get(name), lenient=True)
        if typed[name].dtype.kind == "f":
            yield from oversized(name, typed[name])


def _later_studies(model: File) -> Iterator[str]:
    """A deployed study does not overwrite an earlier one's files."""
    if later := sorted(Path(model).expanduser().glob(f"run-*/{MODEL}")):
        yield (
            f"This is the model of the first study in {model}. For a later one, give its folder: "
            f"{', '.join(str(path.parent) for path in later)}"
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
    classes = known.class_names or known.classes
    added = prediction_columns(classes)
    refuse(misnamed(cells.names, needed, added), cells.source)
    typed = cells.only(needed).typed(known.categories, (), decimal_mark(decimal), known.spellings)
    refuse(_misfits(known, typed), cells.source)
    rows = plain(typed)
    size = max(_BATCH // known.width, 1)
    batches = (rows[start : start + size] for start in range(0, max(len(rows), 1), size))
    outputs = np.concatenate([_outputs(arrays, known.apply(x, np.float64)) for x in batches])
    values = [outputs[:, 0]]
    if classes:
        values = [_labels(classes)[outputs.argmax(axis=1)], *np.exp(log_chances(outputs)).T]
    frame = table if isinstance(table, pd.DataFrame) else cells.frame
    frame = frame.assign(**dict(zip(added, values, strict=True)))
    mark = typed.attrs["decimal"] or "."
    warnings = [*_later_studies(model), known.warning, *doubts(known, rows, "the study")]
    return Predictions(frame, cells.separator, mark, [*filter(None, warnings)])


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
