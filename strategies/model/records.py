"""Any app's reply as arrays and numbers to sum, and the sum as such a reply again."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from numpy.typing import NDArray

from ...crypto.common import InputError
from ..common import log, records_of, view
from .layout import EXACT_SIZE, Arrays

# Flower's legacy API keeps metrics in a ConfigRecord, and sends a status beside them.
_LEGACY_METRICS = ("fitres.metrics", "evaluateres.metrics")
_LEGACY_STATUS = ("fitres.status", "evaluateres.status", "getparametersres.status")
_LEGACY_EMPTY = "_empty"  # The array that stands for an empty list of parameters.


class Field(NamedTuple):
    """An array or a metric, named "record/key". A metric is a number or a list of them."""

    name: str
    shape: tuple[int, ...]
    dtype: str


def real_form(field: Field) -> Field:
    """The real numbers that stand for an array. Only small integer ones stay integers."""
    if field.dtype == "bfloat16":
        return field._replace(dtype="float32")
    dtype = np.dtype(field.dtype)
    if dtype.kind == "c":
        return Field(field.name, (*field.shape, 2), np.finfo(dtype).dtype.name)
    whole = dtype.kind != "f" and np.prod(field.shape) > EXACT_SIZE
    return field._replace(dtype="float64") if whole else field


def read_array(name: str, array: Array) -> tuple[Field, NDArray[Any]]:
    """The array's field, and its values in their real form."""
    try:
        values = view(array)
    except (TypeError, ValueError, EOFError):
        raise InputError(f"array {name!r} is not one of NumPy's, so it cannot be summed") from None
    if array.dtype == "bfloat16" and values.itemsize == 2:  # NumPy stores it as plain bytes.
        bits = values.view(np.uint16).astype(np.uint32) << np.uint32(16)
        return Field(name, values.shape, "bfloat16"), np.asarray(bits).view(np.float32)
    if values.dtype.kind not in "biufc" or np.real(values).itemsize > 8:
        raise InputError(f"array {name!r} has dtype {values.dtype}, so it cannot be summed")
    field = Field(name, values.shape, values.dtype.name)
    if values.dtype.kind == "c":
        values = np.stack([np.real(values), np.imag(values)], axis=-1)
    return field, values.astype(real_form(field).dtype, copy=False)


def write_array(field: Field, values: NDArray[Any]) -> Array:
    """The inverse of `read_array`. Integers whose mean is no integer come back as float64."""
    if field.dtype == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32).astype(np.uint64)
        nearest = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)
        np.save(data := io.BytesIO(), nearest.view("V2"))
        return Array("bfloat16", field.shape, Array(nearest).stype, data.getvalue())
    if np.dtype(field.dtype).kind == "c":
        return Array(np.asarray(values[..., 0] + 1j * values[..., 1], field.dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = np.asarray(values).astype(field.dtype)
    return Array(
        narrow if narrow.dtype.kind == "f" or (narrow == values).all() else np.asarray(values)
    )


def read_reply(content: RecordDict) -> tuple[list[Field], Arrays, dict[str, Any]]:
    """The arrays' fields and values, and the metrics. The log names all else, which is left out."""
    fields, arrays, numbers = [], {}, {}
    for title, record in content.items():
        if "/" in title:
            raise InputError(f"the record {title!r} needs a name without '/'")
        named: dict[str, Any] = {f"{title}/{key}": value for key, value in record.items()}
        if isinstance(record, ArrayRecord):
            named.pop(f"{title}/{_LEGACY_EMPTY}", None)
            for name, array in named.items():
                field, arrays[name] = read_array(name, array)
                fields.append(field)
        elif isinstance(record, MetricRecord):
            numbers |= named
        elif title in _LEGACY_STATUS:
            if record["code"]:
                raise InputError(f"the client answered with the status code {record['code']}")
        else:
            if title in _LEGACY_METRICS:
                numbers |= {k: v for k, v in named.items() if isinstance(v, int | float)}
            if left := [name for name in named if name not in numbers]:
                log.warning("%s cannot be summed, so the server does not get it.", ", ".join(left))
    return fields, arrays, numbers


def write_reply(arrays: Mapping[str, Array], numbers: Mapping[str, Any]) -> RecordDict:
    records: dict[str, Any] = {}
    for kind, values in ((ArrayRecord, arrays), (MetricRecord, numbers)):
        for name, value in values.items():
            title, _, key = name.partition("/")
            empty = ConfigRecord() if title in _LEGACY_METRICS else kind()
            records.setdefault(title, empty)[key] = value
    for result in {title.partition(".")[0] for title in records if "." in title}:
        if (status := f"{result}.status") in _LEGACY_STATUS:
            records.setdefault(f"{result}.metrics", ConfigRecord())
            records.setdefault(f"{result}.parameters", ArrayRecord())
            records[status] = ConfigRecord({"code": 0, "message": "Success"})
    return RecordDict(records)


def origins(request: RecordDict, fields: list[Field]) -> Arrays:
    """What each array of a reply is a change of: its namesake in the request, or else zeros.

    Changes are smaller than weights, so they are quantised more finely.
    """
    records, found = records_of(request, ArrayRecord), {}
    single = len(records) == len({field.name.partition("/")[0] for field in fields}) == 1
    for field in fields:
        title, _, key = field.name.partition("/")
        record, real = (
            next(iter(records.values())) if single else records.get(title),
            real_form(field),
        )
        sent = read_array(field.name, record[key])[1] if record and key in record else None
        fits = sent is not None and sent.shape == real.shape
        found[field.name] = np.asarray(sent if fits else np.zeros(real.shape)).astype(real.dtype)
    return found
