"""Rényi accounting by Google's dp-accounting, which is slow to import and so is imported late.

The orders are whole, since only those bound the Skellam mechanism by the Gaussian one.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ...crypto.common import ConfigError

ORDERS = (*range(2, 33), 40, 48, 64, 96, 128, 192, 256)
LEAST_MULTIPLIER, MOST_MULTIPLIER = 1e-4, 1e6


@lru_cache(maxsize=16)
def round_rdp(multiplier: float, sampling: float = 1.0) -> NDArray[np.float64]:
    """One round's Rényi divergence at each order. `sampling` is a secret Poisson sample's rate."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, rdp

    event = PoissonSampledDpEvent(sampling, GaussianDpEvent(multiplier))
    return rdp.RdpAccountant(ORDERS).compose(event).rdp


def epsilon_of(divergences: NDArray[np.float64], delta: float) -> float:
    from dp_accounting import rdp

    return float(rdp.compute_epsilon(ORDERS, divergences.tolist(), delta)[0])


@lru_cache(maxsize=16)
def least_multiplier(epsilon: float, delta: float, rounds: int, sampling: float = 1.0) -> float:
    """The least noise, to 6 digits, with which so many rounds stay within epsilon."""

    def enough(multiplier: float) -> bool:
        # The margin lets an account that adds the rounds one by one reach the last.
        spent = rounds * round_rdp(multiplier, sampling) * (1 + 1e-9)
        return epsilon_of(spent, delta) <= epsilon

    low, high = LEAST_MULTIPLIER, MOST_MULTIPLIER
    if not enough(high):
        raise ConfigError(
            f"No noise gives privacy.epsilon={epsilon:g} at privacy.delta={delta:g} over "
            f"{rounds} round(s). Raise one of the two."
        )
    while high > low * (1 + 1e-6):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
