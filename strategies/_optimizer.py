"""The step that follows from a mean update, by the formulas of Flower's own strategies."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.serverapp.strategy import FedAdagrad, FedAdam, FedAvg, FedProx, FedYogi, Strategy

from ..crypto._codec import Floats
from ..crypto._errors import ConfigError
from ._settings import check_choice, check_number

_NAMES: dict[type, str] = {
    FedAdam: "fedadam",
    FedYogi: "fedyogi",
    FedAdagrad: "fedadagrad",
    FedProx: "fedavg",
    FedAvg: "fedavg",
}
_HOOKS = ("start", "configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")


@dataclass(frozen=True)
class Optimizer:
    name: str = "fedavg"
    eta: float = 1.0
    beta_1: float = 0.0
    beta_2: float = 0.0
    tau: float = 1e-3

    def __post_init__(self) -> None:
        check_choice("optimizer", self.name, set(_NAMES.values()))
        check_number("optimizer.eta", self.eta)
        check_number("optimizer.beta_1", self.beta_1, "[0, 1)")
        check_number("optimizer.beta_2", self.beta_2, "[0, 1)")
        check_number("optimizer.tau", self.tau)

    @classmethod
    def of(cls, strategy: Strategy) -> "Optimizer":
        """The optimiser in a Flower strategy. Any logic that would be ignored is refused."""
        kind = type(strategy)
        base = next((known for known in _NAMES if isinstance(strategy, known)), None)
        if base is None or any(getattr(kind, hook) != getattr(base, hook) for hook in _HOOKS):
            raise ConfigError(
                f"{kind.__name__} cannot run on secure sums: it has its own way to configure or "
                f"aggregate a round. Use one of {', '.join(known.__name__ for known in _NAMES)}."
            )
        if _NAMES[base] == "fedavg":
            return cls()
        source: Any = strategy
        return cls(_NAMES[base], source.eta, source.beta_1, source.beta_2, source.tau)

    def rate(self, round_: int) -> float:
        if self.name != "fedadam":
            return self.eta
        return (
            self.eta
            * math.sqrt(1 - self.beta_2 ** (round_ + 1))
            / (1 - self.beta_1 ** (round_ + 1))
        )

    def step(self, mean: Floats, moments: list[Floats], round_: int) -> tuple[Floats, list[Floats]]:
        """The step and the new moments. They start as an empty list."""
        if self.name == "fedavg":
            return mean, []
        first, second = moments or (np.zeros_like(mean), np.zeros_like(mean))
        first = self.beta_1 * first + (1 - self.beta_1) * mean
        square = mean * mean
        if self.name == "fedadam":
            second = self.beta_2 * second + (1 - self.beta_2) * square
        elif self.name == "fedyogi":
            second = second - (1 - self.beta_2) * square * np.sign(second - square)
        else:
            second = second + square
        return self.rate(round_) * first / (np.sqrt(second) + self.tau), [first, second]
