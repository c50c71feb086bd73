"""Rounds in which the server sends an app's own records, and learns their replies' shape first."""

import math
from collections.abc import Sequence
from typing import Annotated

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from msgspec import Meta

from ..common import RECORD, Record, digest
from ..model import Field, Layout, Names, Tensor, real_form

INITIAL = "get_parameters"  # The type of the legacy API's request for an initial model.
LEGACY_WEIGHTS = ("fitres.num_examples/num_examples", "evaluateres.num_examples/num_examples")


class Shape(Record):
    """What a reply holds. A query's arrays and metrics are summed, and others' are averaged."""

    arrays: list[Field]
    metrics: Annotated[list[Field], Meta(max_length=10_000)]
    query: bool
    weight: str | None = None  # The metric by which the others are weighted.
    signed: bool = False  # An array that is named as a variance is negative, so it is no variance.
    as_is: bool | None = None  # The arrays are no training's, so they skip the run's transforms.

    @property
    def essentials(self) -> tuple[object, ...]:
        """What the replies of one sum must have in common."""
        return self.arrays, self.query, self.weight, self.as_is

    @property
    def layout(self) -> Layout:
        fields = () if self.query else map(real_form, self.arrays)
        return Layout(tuple(Tensor.of(*field) for field in fields))

    @property
    def numbers(self) -> Sequence[Field]:
        """The fields that are summed one exact number at a time."""
        return [*map(real_form, self.arrays), *self.metrics] if self.query else self.metrics

    @property
    def names(self) -> Names:
        return [(x.name, math.prod(x.shape) if x.shape else None) for x in self.numbers]


def riding(content: RecordDict) -> RecordDict:
    """The records that travel beside a packet."""
    return RecordDict({title: record for title, record in content.items() if title != RECORD})


def records_digest(content: RecordDict | None) -> bytes | None:
    """The packet holds this of the records beside it."""

    def items(record: ArrayRecord | ConfigRecord | MetricRecord) -> list[object]:
        if isinstance(record, ArrayRecord):
            return [(key, x.dtype, list(x.shape), x.stype, x.data) for key, x in record.items()]
        return [*sorted(record.items())]

    return (
        digest([(title, items(content[title])) for title in sorted(content)]) if content else None
    )
