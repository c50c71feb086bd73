"""Sums of the sites' statistics before training, under the run's own scheme."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from ...crypto.common import ConfigError
from ...strategies.interface import PublicParameters, Scheme
from ...strategies.model import Layout, Optimizer
from ..cost import Figures
from .single_round import one_round

# Fixed point, in digits small enough that a float64 holds the sum of a million exactly.
_DIGIT, _DIGITS, _POINT = 32, 10, 160
_PIECE = 100  # Numbers in a tensor: schemes average integer tensors of up to 1,024 values exactly.
# An error in a high digit would be huge, so a sum with a known answer goes along.
_PROBE = Fraction(-(3**180), 2**_POINT)


def clear_total(rows: Sequence[Sequence[Fraction]]) -> list[Fraction]:
    return [sum(column, Fraction()) for column in zip(*rows, strict=True)]


def _digits(number: Fraction) -> list[int]:
    """Only the top digit has a sign."""
    rest, digits = round(number * 2**_POINT), []
    for _ in range(_DIGITS - 1):
        rest, digit = divmod(rest, 2**_DIGIT)
        digits.append(digit)
    return [*digits, rest]


def secure_total(
    scheme: Scheme,
    terms: PublicParameters,
    spent: list[Figures],
    rows: Sequence[Sequence[Fraction]],
) -> list[Fraction]:
    """The sums of numbers below 2**159, each rounded to a multiple of 2**-160.

    All parties' seconds and bytes, those for keys included, are appended to `spent`.
    """
    if terms.privacy:
        raise ConfigError(
            "privacy does not cover a study's statistics, which scale its columns and are exact. "
            "Set task.public to a table of public or invented rows with the same columns."
        )
    updates = []
    for client, own in enumerate(rows):
        row = [*own, _PROBE * (client + 1)]
        # Times the number of clients, so that the mean is the sum and needs no rounding.
        digits = np.array([_digits(number) for number in row], np.int64) * len(rows)
        updates.append({str(at): digits[at : at + _PIECE] for at in range(0, len(row), _PIECE)})
    layout = Layout.of(updates[0])
    terms = replace(terms, layout=layout, optimizer=Optimizer(), sparsity=0.0)
    sums, _, figures = one_round(scheme, terms, updates, [1.0] * len(rows))
    spent.append(figures["overall"])
    *totals, probe = [
        Fraction(sum(digit << _DIGIT * place for place, digit in enumerate(digits)), 2**_POINT)
        for tensor in layout.tensors
        for digits in sums.arrays[tensor.name].tolist()
    ]
    if probe != _PROBE * sum(range(len(rows) + 1)):
        raise ConfigError(
            f"{scheme.name} does not average integer tensors exactly, which the scaling of "
            "columns needs. Choose another scheme, or scale them yourself for a TorchTask."
        )
    return totals
