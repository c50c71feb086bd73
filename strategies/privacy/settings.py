"""A run's privacy: the user's settings, and the noise that they need."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import ConfigError
from ..common import check_choice, check_number, check_whole, unknown
from . import accountant

UNITS = ("client", "row")
_DROWNED = 2  # Noise in directions that the model ignores does no harm, so a ratio of 1 is borne.
_COMMON = ("unit", "epsilon", "delta", "clip", "honest", "noise")
_OF_ROWS = ("sampling", "batch_size", "lr")


@dataclass(frozen=True)
class Privacy:
    """docs/privacy.md describes the settings. The last two follow from them, in `calibrated`."""

    unit: str
    epsilon: float
    delta: float = 1e-5
    clip: float = 1.0
    honest: int | None = None
    noise: str = "distributed"
    sampling: float = 1.0
    batch_size: int | None = None
    lr: float | None = None
    rounds: int = 1
    multiplier: float = accountant.MOST_MULTIPLIER  # The noise's deviation, over `clip`.

    def __post_init__(self) -> None:
        check_choice("privacy.unit", self.unit, UNITS)
        check_number("privacy.epsilon", self.epsilon, "(0, 1e6]")
        check_number("privacy.delta", self.delta, "[1e-15, 1)")
        check_number("privacy.clip", self.clip, "[1e-12, 1e12]")
        check_choice("privacy.noise", self.noise, ("distributed", "local", "central"))
        check_whole("rounds", self.rounds, 1)
        check_number("the noise multiplier", self.multiplier, "[1e-4, 1e6]")
        if self.honest is not None:
            check_whole("privacy.honest", self.honest, 1)
        if self.unit == "row":
            check_number("privacy.sampling", self.sampling, "[1e-6, 1]")
            check_whole("privacy.batch_size", self.batch_size, 1, 2**20)
            check_number("privacy.lr", self.lr)
        elif (self.sampling, self.batch_size, self.lr) != (1, None, None):
            raise ConfigError(f"privacy=client has none of {', '.join(_OF_ROWS)}.")
        # One type for each, whatever the user wrote, since keys are bound to their bytes.
        for name, value in vars(self).items():
            if value is not None and not isinstance(value, str):
                whole = name in ("honest", "batch_size", "rounds")
                object.__setattr__(self, name, int(value) if whole else float(value))

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> Self | None:
        """From a user's `privacy=`."""
        if given is None:
            return None
        if not isinstance(given, Mapping) or not {"unit", "epsilon"} <= given.keys():
            raise ConfigError(
                'privacy must be a mapping with a unit and an epsilon, such as {"unit": "client", '
                f'"epsilon": 8, "delta": 1e-5, "clip": 1.0}}, not {given!r:.60}.'
            )
        check_choice("privacy.unit", given["unit"], UNITS)
        own = _OF_ROWS if given["unit"] == "row" else ()
        for name in given.keys() - {*_COMMON, *own}:
            raise unknown(f"privacy={given['unit']} setting", name, {*_COMMON, *own})
        if lacking := [name for name in own if given.get(name) is None]:
            raise ConfigError(f"privacy=row needs privacy.{' and privacy.'.join(lacking)}.")
        return cls(**given)

    def calibrated(self, rounds: int, honest: int | None = None) -> Self:
        """With the noise for so many rounds. `honest` counts where the user has named none."""
        multiplier = accountant.least_multiplier(self.epsilon, self.delta, rounds, self.sampling)
        return replace(self, honest=self.honest or honest, rounds=rounds, multiplier=multiplier)

    @property
    def shares(self) -> int:
        """How many parties' noise makes up the variance that a sum needs."""
        return self.honest or 1 if self.noise == "distributed" else 1

    @property
    def row_settings(self) -> dict[str, float]:
        """The mod puts these in a train function's config, and it repeats them in its metrics.

        A function that knows nothing of rows is thereby refused.
        """
        settings = {"privacy-clip": self.clip, "privacy-sampling": self.sampling}
        return settings if self.unit == "row" else {}

    def noises(self, clients: int) -> float:
        """How many times that variance a sum of so many clients has."""
        return 1.0 if self.noise == "central" else clients / self.shares

    @property
    def rdp(self) -> NDArray[np.float64]:
        """What one round spends."""
        return accountant.round_rdp(self.multiplier, self.sampling)

    def spent(self, rounds: int) -> float:
        return accountant.epsilon_of(rounds * self.rdp, self.delta)

    def spent_if_sampled(self, rounds: int, participation: float) -> float:
        """The epsilon that papers quote, for clients drawn in secret by Poisson sampling."""
        return accountant.epsilon_of(
            rounds * accountant.round_rdp(self.multiplier, participation), self.delta
        )

    def warnings(self, count: int, clients: int, overhead: float) -> list[str]:
        """What to say before training `count` values with so many clients a round.

        The signal is at its largest if all that is clipped points the same way in every round.
        """
        signal = clients * (self.batch_size or 1) * math.sqrt(self.rounds)
        excess = math.sqrt(self.noises(clients))
        ratio = self.multiplier * overhead * excess * math.sqrt(count) / signal
        cures, found = [], []
        if self.noise == "local":
            cures.append("privacy.noise=distributed")
        elif excess > 1.1:
            cures.append(f"privacy.honest nearer {clients}")
        if ratio > _DROWNED:
            more = (
                "privacy=row, more clients a round"
                if self.unit == "client"
                else "a greater privacy.sampling and batch size, more rows"
            )
            found.append(
                f"The noise will drown the signal: over {self.rounds} round(s) its norm is "
                f"{ratio:.2g} times the most that the clipped updates can add up to. What would "
                f"help: {', '.join([*cures, more])}, fewer than {count:,} trained values, or a "
                "greater privacy.epsilon."
            )
        elif cures and self.noise == "distributed" and excess > 1.4:
            found.append(
                f"With {clients} clients and privacy.honest={self.honest}, the noise is "
                f"{excess:.2g} times what epsilon needs. Set {cures[0]} if few drop out."
            )
        if overhead > 1.1:
            found.append(f"Rounding raises the noise by {overhead - 1:.0%}. Raise scheme.bits.")
        return found
