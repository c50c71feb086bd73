"""A client's metrics as a row of numbers. Only their names travel in the clear."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from flwr.app import MetricRecord

from ..crypto._errors import InputError, MessageError
from ._wire import Packet, take

# Each metric's name, with its length if it is a list.
Names: TypeAlias = list[tuple[str, int | None]]
MOST_METRICS = 10_000
_LIGHTEST, _HEAVIEST = 1e-30, 1e30


def flatten(metrics: MetricRecord, weight_key: str) -> tuple[float, Names, list[Fraction]]:
    """The weight, and the other metrics in order of name."""
    weight = metrics.get(weight_key)
    if not isinstance(weight, int | float):
        raise InputError(f"the reply's MetricRecord needs a number under {weight_key!r}")
    if not _LIGHTEST <= weight <= _HEAVIEST:
        raise InputError(f"{weight_key!r} must be positive, from {_LIGHTEST} to {_HEAVIEST}")
    names: Names = []
    numbers: list[Fraction] = []
    for name in sorted(set(metrics) - {weight_key}):
        value = metrics[name]
        row = value if isinstance(value, list) else [value]
        if not all(map(math.isfinite, row)):
            raise InputError(f"metric {name!r} holds NaN or infinity")
        names.append((name, len(row) if isinstance(value, list) else None))
        numbers += map(Fraction, row)
    if len(numbers) > MOST_METRICS:
        raise InputError(f"the metrics hold {len(numbers)} numbers, and {MOST_METRICS} is the most")
    return float(weight), names, numbers


def read_names(packet: Packet) -> Names:
    names: Names = []
    for entry in take(packet, "names", list):
        match entry:
            case [str(name), None | int() as length] if (length or 0) >= 0:
                names.append((name, length))
            case _:
                raise MessageError("malformed message: a metric has no valid name")
    if count(names) > MOST_METRICS:
        raise MessageError(f"oversized message: more than {MOST_METRICS} metrics")
    return names


def count(names: Names) -> int:
    return sum(1 if length is None else length for _, length in names)


def restore(names: Names, numbers: Sequence[Any]) -> MetricRecord:
    if len(numbers) != count(names) or not all(isinstance(x, float | Fraction) for x in numbers):
        raise MessageError("malformed message: the report does not match the metrics' names")
    row: Iterator[float] = map(float, numbers)
    return MetricRecord(
        {
            name: next(row) if length is None else [next(row) for _ in range(length)]
            for name, length in names
        }
    )
