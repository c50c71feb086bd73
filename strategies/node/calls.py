"""A client's side of a round in which the server sends the app's own records."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from flwr.app import RecordDict

from ...crypto.common import InputError, MessageError
from ..common import Record, read
from ..interface import Update
from ..model import MOST_METRICS, Field, metrics, records
from ..protocol import LEGACY_WEIGHTS, Shape
from .state_store import NodeStateStore

# The server's own arrays can make a change as large as it likes. A scalar sum's limit is on the
# change times the weight, so a refusal there would let it search for the weight.
_LARGEST_CHANGE = 2.0**100


class Result(Record):
    """The app's reply, from the call until it is encrypted. `inputs` digests what it was given."""

    inputs: bytes
    shape: Shape
    values: np.ndarray
    magnitudes: np.ndarray
    counters: list[tuple[int, int]]
    numbers: dict[str, list[Any]]
    weight: float
    turn: list[Any] | None = None  # None while it waits for a call with the same inputs.


def describe(
    request: RecordDict, reply: RecordDict, query: bool, weight_key: str, inputs: bytes
) -> Result:
    fields, arrays, found = records.read_reply(reply)
    weights = [x for x in found if x in LEGACY_WEIGHTS or x.partition("/")[2] == weight_key]
    name = None if query else next(iter(weights), None)
    weight = metrics.checked_weight(found.pop(name), weight_key) if name else 1.0
    scores, numbers = [], {}
    for key, value in sorted(found.items()):
        numbers[key] = value if isinstance(value, list) else [value]
        whole = all(isinstance(number, int) for number in numbers[key])
        dtype = "bool" if isinstance(value, bool) else "int64" if whole else "float64"
        scores.append(Field(key, np.shape(value), dtype))
    shape = Shape(fields, scores, query, name)
    if not (fields or scores or name):
        raise InputError("the reply has no array or metric to sum")
    if (count := metrics.count(shape.names)) > MOST_METRICS:
        raise InputError(f"the reply has {count:,} exact numbers, and {MOST_METRICS:,} is the most")
    if query:
        numbers |= {key: array.ravel().tolist() for key, array in arrays.items()}
    before = {} if query else records.origins(request, fields)
    values, counters, largest = shape.layout.difference({} if query else arrays, before)
    if largest.max(initial=0) > _LARGEST_CHANGE:
        raise InputError("an array of the reply is over 2^100 from its namesake in the request")
    shape.signed = any(x.variance and (arrays[x.name] < 0).any() for x in shape.layout.tensors)
    ratios = [x.as_integer_ratio() for x in counters]
    return Result(inputs, shape, values, largest, ratios, numbers, weight)


def stored_result(store: NodeStateStore) -> Result | None:
    return read(saved, Result) if (saved := store.get("result")) else None


def as_update(result: Result, shape: Shape, dither: bool) -> Update:
    """In the shape that the round has, with any metric that this client lacks as missing."""
    if result.shape.essentials != shape.essentials:
        raise MessageError("foreign message: the round has other arrays than this client's reply")
    if len(dict(shape.names)) < len(shape.names) or metrics.count(shape.names) > MOST_METRICS:
        raise MessageError("malformed message: too many metrics, or one named twice")
    if any(length < 0 for field in shape.metrics for length in field.shape):
        raise MessageError("malformed message: a metric has a negative length")
    numbers: list[float] = []
    missing: list[int] = []
    for field in shape.numbers:
        row, size = result.numbers.get(field.name), math.prod(field.shape)
        if row is not None and len(row) == size:
            numbers += row
            missing += [int(not math.isfinite(x)) for x in row]
        else:  # In a query, a count that a client lacks is 0, and only its NaN spoils the sum.
            numbers += [0 if shape.query else math.nan] * size
            missing += [1] * size
    extras = [Fraction(*pair) for pair in result.counters]
    extras += metrics.encode(numbers, result.weight, dither and not shape.query)
    return Update(result.values, extras, result.weight, missing)._with_magnitudes(result.magnitudes)
