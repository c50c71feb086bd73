"""The stage by which a simulation's bad clients multiply their updates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..interface import PartyContext, RoundId, Transform, Update


@dataclass(frozen=True)
class ScaleUpdate(Transform):
    clients: Sequence[int]
    factor: float

    def forward(self, update: Update, seat: PartyContext, turn: RoundId) -> Update:
        if seat.party not in self.clients:
            return update
        with np.errstate(over="ignore"):  # The pipeline refuses infinity by name.
            return replace(update, values=update.values * self.factor)
