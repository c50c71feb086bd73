"""Runs a round's transforms, and names what they count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...crypto.common import ConfigError
from ..interface import Mean, PartyContext, PublicParameters, RoundId, Transform, Update
from ..model import Layout


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Transform]

    @property
    def reports(self) -> list[str]:
        return [name for stage in self.stages for name in stage.reports]

    def forward(self, update: Update, seat: PartyContext, turn: RoundId) -> Update:
        for stage in self.stages:
            counts, update = len(update.counts), stage.forward(update, seat, turn)
            update = _checked(update, counts + len(stage.reports), seat.terms.layout, stage)
        return update

    def commit(self, seat: PartyContext) -> None:
        for stage in self.stages:
            stage.commit(seat)

    def inverse(self, mean: Mean, terms: PublicParameters, turn: RoundId, clients: int) -> Mean:
        if mean.counts and (names := self.reports):
            totals = dict(zip(names, map(float, mean.counts[-len(names) :]), strict=True))
            mean = replace(mean, notes=mean.notes | totals, counts=mean.counts[: -len(names)])
        adaptive = self.stages and mean.stepped and terms.optimizer.name != "fedavg"
        step = mean.values.copy() if adaptive else None
        for stage in reversed(self.stages):
            mean = stage.inverse(mean, terms, turn, clients)
            if step is not None and not np.array_equal(step, mean.values):
                raise ConfigError(
                    f"{type(stage).__name__}'s inverse changes the mean, and this scheme opens "
                    f"only the step of {terms.optimizer.name}. Take FedAvg, or a scheme that opens "
                    "the sum, as falkor does with scheme.open_sum=true."
                )
        return replace(mean, values=mean.values.astype(terms.layout.dtype, copy=False))


def _checked(update: Update, counts: int, layout: Layout, stage: Transform) -> Update:
    name, length = (
        type(stage).__name__,
        layout.count if update.places is None else len(update.places),
    )
    if update.values.shape != (length,):
        raise ConfigError(f"{name} gave values of shape {update.values.shape}, not ({length},)")
    if len(update.counts) != counts or not all(0 <= x == int(x) < 2**25 for x in update.counts):
        raise ConfigError(f"{name} must append a whole number under 2**25 for each of its reports")
    values = update.values.astype(layout.dtype, "C", copy=False)
    if values.size and not float("-inf") < values.min() <= values.max() < float("inf"):
        raise ConfigError(f"{name} gave NaN or infinity")
    return replace(update, values=values, counts=[int(x) for x in update.counts])
