"""From the shapes of the clients' replies to the round's, and from the mean to one reply."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from flwr.app import RecordDict
from msgspec.structs import replace

from ..common import digest, log
from ..interface import Mean
from ..model import Field, metrics, real_form, records
from ..protocol import Description, Shape

_COARSE = 64  # A change that is so many times its array's own size costs six bits of precision.


def common_shape(replies: Mapping[int, Description], least: int) -> tuple[Shape, dict[int, str]]:
    """The arrays that most replies have, with their metrics, and why the others do not fit."""
    kinds = {
        slot: digest(reply.inputs, reply.shape.essentials)
        for slot, reply in sorted(replies.items())
    }
    usual = Counter(kinds.values()).most_common(1)[0][0]
    shapes = [replies[slot].shape for slot, kind in kinds.items() if kind == usual]
    signed = any(shape.signed for shape in shapes)
    common = replace(shapes[0], metrics=_common_metrics(shapes, least), signed=signed)
    odd = {slot: _difference(replies[slot].shape, common) for slot in kinds if kinds[slot] != usual}
    return common, odd


def _common_metrics(shapes: list[Shape], least: int) -> list[Field]:
    """A metric that fewer than `least` clients have would be opened over those few."""
    found, common = defaultdict[str, list[Field]](list), []
    for shape in shapes:
        for field in shape.metrics:
            found[field.name].append(field)
    for name, fields in sorted(found.items()):
        if len({field.shape for field in fields}) > 1:
            log.warning("The metric %r is left out: its length differs between clients.", name)
        elif len(fields) < least:
            log.warning("The metric %r is left out: fewer than min_clients have it.", name)
        else:
            common.append(fields[0]._replace(dtype="float64") if len({*fields}) > 1 else fields[0])
    return common


def _difference(own: Shape, common: Shape) -> str:
    if odd := sorted(set(own.arrays) ^ set(common.arrays)):
        return f"its array {odd[0].name!r} is missing, extra or unlike the others'"
    return "it had other records, or names its weight differently, than the others"


def single_reply(
    request: RecordDict, shape: Shape, mean: Mean, clients: int, spare: int
) -> RecordDict:
    """A reply like each client's, with the weighted mean and a weight of 1, or a query's sums.

    A number that over `spare` of the clients lack is NaN, as is a query's that is NaN at one.
    """
    layout = shape.layout
    extras, values = mean.extras[layout.counters :], {}
    row = metrics.decode(extras, mean.counts, spare)
    if shape.query:  # Every weight was 1, and a missing number was sent as 0.
        row = [
            math.nan if math.isnan(x) or spoiled * clients > 0.5 else total * clients
            for x, total, spoiled in zip(row, extras, extras[len(row) :], strict=False)
        ]
    numbers = iter(row)
    for field in shape.numbers:
        own = [next(numbers) for _ in range(math.prod(field.shape))]
        whole = shape.query and "float" not in field.dtype and not any(map(math.isnan, own))
        values[field.name] = [round(x) if whole else float(x) for x in own]
    if shape.query:
        arrays = {f.name: _summed(f, values.pop(f.name)) for f in shape.arrays}
    else:
        arrays = _means(request, shape, mean)
    for field in shape.metrics:  # A flag stays one if the clients agree on it.
        if field.dtype == "bool" and not shape.query and values[field.name][0] in (0, 1):
            values[field.name] = [bool(values[field.name][0])]
    scores: dict[str, Any] = {
        f.name: values[f.name] if f.shape else values[f.name][0] for f in shape.metrics
    }
    return records.write_reply(arrays, scores | ({shape.weight: 1} if shape.weight else {}))


def cautions(shape: Shape, reply: RecordDict, mean: Mean) -> Iterator[str]:
    """What the app may not expect of its one reply."""

    def value(name: str) -> Any:
        title, _, key = name.partition("/")
        return reply[title][key]

    for name in (x.name for x in shape.metrics if x.dtype == "bool" and not shape.query):
        if not isinstance(value(name), bool):
            yield f"The clients differ in the flag {name!r}, so it holds their weighted share."
    layout = shape.layout
    changes = zip(layout.flat, np.split(mean.values, np.cumsum(layout.sizes)[:-1]), strict=False)
    # The largest array speaks for the rest, since a small one may well pass through zero.
    tensor, change = max(changes, key=lambda pair: pair[0].size, default=(None, None))
    if tensor and change is not None and tensor.size > 1:
        values = records.read_array(tensor.name, value(tensor.name))[1]
        if max(change.max(), -change.min()) > _COARSE * max(values.max(), -values.min()):
            yield (
                f"{tensor.name!r} is far smaller than the request's array of that name, as a "
                "gradient would be. It is encoded as a change from that array, and so coarsely. "
                "Give it another name, or raise the scheme's bits."
            )


def _summed(field: Field, values: list[Any]) -> Any:
    """Sums outgrow a narrow dtype, so they come in the widest of their kind."""
    kind = "f" if field.dtype == "bfloat16" else np.dtype(field.dtype).kind
    wide = field._replace(dtype={"f": "float64", "c": "complex128"}.get(kind, "int64"))
    if kind in "biu" and real_form(field).dtype == "float64":
        values = [x if math.isnan(x) else round(x) for x in values]
    return records.write_array(wide, np.array(values).reshape(real_form(field).shape))


def _means(request: RecordDict, shape: Shape, mean: Mean) -> dict[str, Any]:
    layout, before = shape.layout, records.origins(request, shape.arrays)
    counters = mean.extras[: layout.counters]
    after, remaining = layout.add(before, mean.values, counters, shape.signed), iter(counters)
    for tensor in layout.exact:
        exact: list[Fraction] = [x + next(remaining) for x in before[tensor.name].ravel().tolist()]
        if any(x.denominator > 1 for x in exact):
            after[tensor.name] = np.array([float(x) for x in exact]).reshape(tensor.shape)
    return {field.name: records.write_array(field, after[field.name]) for field in shape.arrays}
