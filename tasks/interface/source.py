"""What the simulator needs from a user's data before it has settled the federation."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol

from .task import Federation, Task

# Takes a row of numbers from each client, and returns their sums and nothing else.
Total = Callable[[Sequence[Sequence[Fraction]]], list[Fraction]]
# The settings of local training, which every task has.
TRAINING = (
    *("optimizer", "lr", "momentum", "weight_decay"),
    *("batch_size", "epochs", "steps", "threads"),
)


class Source(Protocol):
    @property
    def _sites(self) -> int | None:
        """The number of clients, if the data comes already divided."""
        ...

    @property
    def _data(self) -> object:
        """What must not change before a run is resumed."""
        ...

    def _build(self, federation: Federation, training: Mapping[str, Any], total: Total) -> Task: ...
