"""A client's update, the clients' mean, and the transforms between them and a scheme."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ...crypto.encoding import Floats, Places, magnitudes
from .parameters import PublicParameters, RoundId
from .party import PartyContext


@dataclass(frozen=True, repr=False)
class Update:
    """One client's part in a round.

    Attributes:
        values: The change in the layout's flat vector. Its mean by `weight` is wanted.
        extras: Integer tensors, then metrics: few, and of any size. So is theirs.
        counts: Whole numbers of 0 or more, whose plain sums are wanted and stay under 2**45. A
            scheme that leaves them out loses only the transforms' reports.
        places: In a sparse update, where in the flat vector the values are, in rising order.
    """

    values: Floats
    extras: list[Fraction]
    weight: float
    counts: Sequence[int] = ()
    places: Places | None = None
    # `replace` does not copy it, so it cannot outlast the values that it is of.
    _largest: NDArray[np.float64] | None = field(default=None, init=False, compare=False)

    def _with_magnitudes(self, largest: NDArray[np.float64] | None) -> Self:
        object.__setattr__(self, "_largest", largest)
        return self

    def _magnitudes(self, sizes: Sequence[int]) -> NDArray[np.float64]:
        """The largest absolute value in each tensor. The values are read once at most."""
        largest = magnitudes(self.values, sizes) if self._largest is None else self._largest
        self._with_magnitudes(largest)
        return largest.copy()


@dataclass(frozen=True, repr=False)
class Mean:
    """What a round opens.

    Attributes:
        notes: Totals to report, such as "clipped".
        stepped: `values` is already the optimiser's step.
        counts: The sums of `Update.counts`, or none.
        contributors: After sparse updates, how many clients are in each value's sum.
    """

    values: Floats
    extras: list[Fraction]
    notes: dict[str, float] = field(default_factory=dict)
    stepped: bool = False
    counts: Sequence[int] = ()
    contributors: NDArray[np.int32] | None = None


class Transform:
    """A stage between training and the scheme: a frozen dataclass of public settings.

    Clients run the stages' `forward` in order, and whoever opens the mean runs their `inverse` in
    reverse. An evaluation passes through none.

    Attributes:
        reports: A name for each number that `forward` appends to `Update.counts`. Their secure
            sums appear among the round's training metrics, as `blindsum-NAME`.
    """

    reports: ClassVar[tuple[str, ...]] = ()

    def forward(self, update: Update, seat: PartyContext, turn: RoundId) -> Update:
        """The update that the next stage gets, with values of the same length and dtype."""
        return update

    def commit(self, seat: PartyContext) -> None:
        """Called once the upload has left, and after each later exchange of the round."""

    def inverse(self, mean: Mean, terms: PublicParameters, turn: RoundId, clients: int) -> Mean:
        """The mean as it would be without this stage, as far as that is wanted."""
        return mean
