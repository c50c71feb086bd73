"""The stage from floats to integers under `privacy`: clip, rotate, round, and add noise.

It takes the place of `Codec`. Its scale is public, so no ranges are exchanged.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...crypto import privacy as mechanisms
from ...crypto.committee import Prg
from ...crypto.common import ConfigError, derive
from ...crypto.encoding import Floats, Pieces, join, split
from ..interface import PartyContext, PublicParameters, RoundId, Scheme
from ..privacy import Privacy

_MOST_OVERHEAD = 2.0


@lru_cache(maxsize=32)
def _fitted(
    privacy: Privacy, count: int, levels: int, clients: int
) -> "mechanisms.SkellamMechanism":
    mechanism = mechanisms.SkellamMechanism(count, privacy.multiplier, privacy.batch_size)
    return mechanism.fitted(levels, clients, privacy.noises(clients))


@dataclass(frozen=True)
class NoisyCodec:
    """Under `privacy`, from an update to noisy integers, and from their sum to the mean.

    The sum is of at most `clients`, and its magnitude stays within `levels`.
    """

    terms: PublicParameters
    clients: int
    levels: int

    @classmethod
    def of(cls, scheme: Scheme, terms: PublicParameters, clients: int) -> "NoisyCodec":
        """With the scheme's `privacy_levels`."""
        return cls(terms, clients, scheme.privacy_levels(clients))

    @cached_property
    def _privacy(self) -> Privacy:
        assert self.terms.privacy
        return self.terms.privacy

    @cached_property
    def mechanism(self) -> "mechanisms.SkellamMechanism":
        return self._fitted(self.levels)

    def _fitted(self, levels: int) -> "mechanisms.SkellamMechanism":
        return _fitted(self._privacy, self.terms.layout.count, levels, self.clients)

    def warnings(self) -> list[str]:
        """What to say before training."""
        self.check()
        layout = self.terms.layout
        count = sum(tensor.size for tensor in layout.flat if not tensor.buffer)
        found = self._privacy.warnings(count, self.clients, self.mechanism.overhead)
        if any(tensor.variance for tensor in layout.tensors):
            found.append(
                "privacy withholds buffers, so BatchNorm's statistics stay as they start and the "
                "model will score badly. Use GroupNorm or LayerNorm."
            )
        return found

    def check(self) -> None:
        if self.mechanism.overhead <= _MOST_OVERHEAD:
            return
        enough = (n for n in range(1, 41) if self._fitted(self.levels << n).overhead < 1.1)
        more = next(enough, None)
        raise ConfigError(
            f"The sum of {self.clients} clients has too few bits for this noise on "
            f"{self.terms.layout.count:,} values. "
            + (f"Raise scheme.bits by {more}." if more else "Raise privacy.epsilon.")
        )

    def _rotation(self, turn: RoundId) -> "mechanisms.Rotation":
        public = hashlib.sha256(b"rotation %d %d" % (self.terms.seed, turn.round)).digest()
        return mechanisms.Rotation(self.terms.layout.count, public)

    def encode(self, values: Floats, turn: RoundId, dtype: np.dtype) -> Pieces:
        """A client's integers, with its share of the noise."""
        privacy = self._privacy
        self.check()
        integers = self.mechanism.encode(values, privacy.clip, self._rotation(turn))
        if privacy.noise != "central":
            self.mechanism.add_noise(integers, privacy.shares, Prg.fresh())
        return split(integers.astype(dtype, copy=False))

    def decode(self, sums: Pieces, summed: int, turn: RoundId, seat: PartyContext | None) -> Floats:
        """The mean of so many clients, or under `row` the step. A server has no `seat`."""
        privacy, integers = self._privacy, join(sums)
        if privacy.noise == "central":  # Clients that open a sum must all add the same.
            key = seat and derive(seat.group_key, b"central noise" + turn.nonce())
            self.mechanism.add_noise(integers, 1, Prg(key) if key else Prg.fresh())
        unit = privacy.clip / summed
        if privacy.lr and privacy.batch_size:
            unit *= -privacy.lr / privacy.batch_size
        values = self.mechanism.decode(integers, unit, self._rotation(turn))
        if any(tensor.buffer for tensor in self.terms.layout.flat):
            values[self.terms.layout.buffer_mask()] = 0  # It is only noise.
        return values.astype(self.terms.layout.dtype, copy=False)
