"""What the simulator needs from a learning problem. It sees NumPy arrays, never torch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[Any]]


class DataError(ValueError):
    """A task's data or settings cannot be used. The message says why, and what to do."""


@dataclass(frozen=True)
class Federation:
    """The settings of a run that shape its task."""

    clients: int
    seed: int
    partition: Mapping[str, Any]
    device: str
    algorithm: Mapping[str, Any] = field(default_factory=lambda: {"name": "fedavg"})
    share: float = 1.0  # Of the clients, that a round samples.


class Trained(NamedTuple):
    arrays: Arrays
    weight: float
    metrics: dict[str, float]
    state: bytes = b""  # What the client keeps. If there is any, its next `train` is given it.


class Poison(NamedTuple):
    """Bad clients change a share of their rows: to a backdoor for `label`, or to other classes."""

    clients: Sequence[int]
    label: int | None
    share: float


class Task(ABC):
    parameters: int  # Trainable values.
    buffers: frozenset[str] = frozenset()  # Tensors that no optimiser may step.
    remark: str | None = None  # What every result must say, such as that the data is a subset.
    device: str = "cpu"

    @property
    def _data(self) -> object:
        """What must not change before a run is resumed, unless the settings fix it."""
        return None

    @abstractmethod
    def initial(self) -> Arrays:
        """The tensors that travel."""

    @abstractmethod
    def train(self, arrays: Arrays, client: int, round_: int, state: bytes = b"") -> Trained:
        """One client's round. The result depends only on the arguments and the run's seed."""

    def clipped_gradients(self, arrays: Arrays, client: int, config: Mapping[str, Any]) -> Trained:
        """One client's round under `privacy=row`. Its randomness is secret, and not the seed's."""
        raise NotImplementedError

    def check_rows(self) -> list[int]:
        """Raise `DataError` if a row's gradient cannot be clipped. Returns each client's rows."""
        raise DataError("privacy=row needs a task that trains a torch model by gradient.")

    def poison(self, poison: Poison) -> None:
        """Have some clients train on changed rows from now on."""
        raise DataError("The attack needs a task that trains a torch model. Use attack=scale.")

    def attack_scores(self, arrays: Arrays) -> dict[str, float]:
        """How well that has worked, where `score` does not show it."""
        return {}

    @abstractmethod
    def score(self, arrays: Arrays) -> dict[str, float]:
        """Scores on the test set, with "accuracy" among them where it has a meaning."""

    def export(self, arrays: Arrays) -> Arrays:
        """The whole model, with any tensors that do not travel."""
        return arrays

    def warm_up(self) -> None:  # noqa: B027
        """Pay for lazy imports and caches, so that no round is charged for them."""
