"""Between NumPy's arrays, bytes and Flower's Arrays, without a copy where none is needed."""

import io
import math
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict
from numpy.lib import format as npy
from numpy.typing import NDArray

_R = TypeVar("_R")
_NUMPY = "numpy.ndarray"  # Flower's `stype` of an Array in NumPy's format.


class ArrayView(Array):
    """An Array that refers to a NumPy array, and is serialised only if somebody reads its `data`.

    It stays inside its party. Flower's messages name each object's class, so none can hold one.
    """

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values
        vars(self).update(dtype=str(values.dtype), shape=values.shape, stype=_NUMPY)

    @cached_property
    def data(self) -> bytes:  # pyright: ignore[reportIncompatibleVariableOverride]
        return Array(self.values).data

    def numpy(self) -> NDArray[Any]:
        # Whoever has had the bytes may have replaced them.
        return super().numpy() if "data" in vars(self) else self.values.copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Array) and _fields(self) == _fields(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, _fields(self)


def _fields(array: Array) -> tuple[str, tuple[int, ...], str, bytes]:
    return array.dtype, tuple(array.shape), array.stype, array.data


def new_array(dtype: str, shape: tuple[int, ...], stype: str, data: bytes) -> Array:
    """As `Array(...)`, which takes ten times as long to find out which of its forms is meant."""
    array = Array.__new__(Array)
    vars(array).update(dtype=dtype, shape=shape, stype=stype, data=data)
    return array


def array_record(arrays: dict[str, Array]) -> ArrayRecord:
    """As `ArrayRecord(...)`, which would serialise each `ArrayView`."""
    record = ArrayRecord()
    vars(record)["_data"].update(arrays)  # Its checks of each item cost more than a message's JSON.
    return record


def records_of(content: RecordDict, kind: type[_R]) -> dict[str, _R]:
    """As `content.array_records` and its like, whose circle of references keeps it in memory."""
    return {title: record for title, record in content.items() if isinstance(record, kind)}


def view_record(arrays: dict[str, NDArray[Any]]) -> ArrayRecord:
    """A record that refers to these arrays. They must not change while it is in use."""
    return array_record({name: ArrayView(values) for name, values in arrays.items()})


def view(array: Array) -> NDArray[Any]:
    """As `array.numpy()`, but read-only and without a copy."""
    if isinstance(array, ArrayView) and "data" not in vars(array):
        values = array.values.view()
        values.flags.writeable = False
        return values
    stream = io.BytesIO(array.data)
    if array.stype != _NUMPY or npy.read_magic(stream) != (1, 0):
        return array.numpy()
    shape, by_column, dtype = npy.read_array_header_1_0(stream)
    values = np.frombuffer(array.data, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if by_column else "C")


def as_bytes(values: NDArray[Any]) -> bytes:
    """As `values.tobytes()`. An array that is a view of whole bytes gives those very bytes."""
    owner: Any = values
    while isinstance(owner, np.ndarray):
        owner = owner.base
    whole = isinstance(owner, bytes) and len(owner) == values.nbytes and values.flags.c_contiguous
    return owner if whole else values.tobytes()
