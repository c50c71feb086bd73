"""Fixed-point arithmetic on shares.

All of it starts by opening c = x + 2**62 + r, for a uniform r that the dealer knows. That one
opening serves to scale x, to truncate it, and to multiply the result by others like it, so a
chain of products takes one exchange for each link.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from . import wide
from .party import Opening, Program, ShareParty, Words, word

OFFSET = 1 << 62


@dataclass(frozen=True, repr=False)
class Masked:
    """The value `public - mask + gate * top`, of which `mask` and `top` are shared.

    `gate` is public and a multiple of 2**32, so whatever it multiplies matters modulo 2**32 only.
    """

    party: ShareParty
    public: Words
    mask: Words
    wrap: tuple[Words, Words] | None = None  # gate, top

    @cached_property
    def rest(self) -> Words:
        """A share of the value less its public part."""
        return -self.mask if self.wrap is None else self.wrap[0] * self.wrap[1] - self.mask

    def __mul__(self, other: "Masked") -> Words:
        return products((self, other))

    def _partial(self, other: "Masked") -> Words:
        """A share of the product, less that of the two masks."""
        product = self.public * (other.rest + self.party.public(other.public))
        product += other.public * self.rest
        if other is self:
            return product - np.uint64(2) * self._cross(other, product)
        # The two gates' product is a multiple of 2**64.
        return product - self._cross(other, product) - other._cross(self, product)

    def _cross(self, other: "Masked", like: Words) -> Words | np.uint64:
        if self.wrap is None:
            return np.uint64(0)
        gate, top = self.wrap
        return gate * self.party.dealt(like, lambda: top * other.mask, half=True)


def products(*pairs: tuple[Masked, Masked], blur_bits: int = 0) -> Words:
    """A share of the sum of these products, with no exchange. A length of 1 broadcasts.

    It is as fit to publish as `blur` would make it.
    """
    party, (total, *others) = pairs[0][0].party, (a._partial(b) for a, b in pairs)
    for other in others:
        total += other

    def masks() -> Words:
        return sum((a.mask * b.mask for a, b in pairs), _noise(party, total.size, blur_bits))

    total += party.dealt(total, masks)
    return total


@dataclass(frozen=True, repr=False)
class Blinded:
    """A secret x that was opened as `opened` = x + 2**62 + `mask`.

    Where |x| < 2**62, that sum wrapped exactly if the mask's top bit is set and the sum's is not.
    """

    party: ShareParty
    opened: Words
    mask: Words

    def exact(self) -> Masked:
        """x itself, whatever its size."""
        return Masked(self.party, self.opened - word(OFFSET), self.mask)

    def shifted(self, bits: int) -> Masked:
        """x / 2**bits for 1 to 32 bits, rounded up or down at random and without bias."""
        if not 1 <= bits <= 32:
            raise ValueError(f"A shift must be by 1 to 32 bits, not {bits}.")
        shift, mask = np.uint64(bits), self.mask
        high = self.party.dealt(mask, lambda: mask >> shift)
        top = self.party.dealt(mask, lambda: mask >> np.uint64(63), half=True)
        gate = (~self.opened >> np.uint64(63)) << np.uint64(64 - bits)
        return Masked(self.party, (self.opened >> shift) - word(OFFSET >> bits), high, (gate, top))

    def remainder(self, bits: int) -> Masked:
        """What `shifted` leaves out: x - 2**bits * shifted(bits)."""
        low = word((1 << bits) - 1)
        mask = self.party.dealt(self.mask, lambda: self.mask & low)
        return Masked(self.party, self.opened & low, mask)

    def scaled(self, factor: float) -> Words:
        """A share of x times a public factor from 0 to 1, rounded as by `shifted`."""
        if factor == 0:
            return np.zeros_like(self.mask)
        if factor == 1:
            exact = self.exact()
            return exact.rest + self.party.public(exact.public)
        fixed, mask = 4 * round(Fraction(factor) * OFFSET), self.mask
        high = self.party.dealt(mask, lambda: _high_product(mask, fixed))
        top = self.party.dealt(mask, lambda: mask >> np.uint64(63))
        share = (~self.opened >> np.uint64(63)) * word(fixed) * top - high
        if self.party.leader:
            share += _high_product(self.opened, fixed) - word(fixed // 4)
        return share


def _high_product(words: Words, factor: int) -> Words:
    """The upper 64 bits of a 128-bit product."""
    half, low = np.uint64(32), word(0xFFFFFFFF)
    a, b, c, d = words >> half, words & low, word(factor >> 32), word(factor & 0xFFFFFFFF)
    middle = a * d + (b * d >> half)
    return a * c + (middle >> half) + ((b * c + (middle & low)) >> half)


def blind(party: ShareParty, *shares: Words) -> Program[list[Blinded]]:
    """Open each value under a fresh mask, in one exchange."""
    masks, offset = [party.random(share) for share in shares], party.public(word(OFFSET))
    opened = yield [Opening(x + offset + r) for x, r in zip(shares, masks, strict=True)]
    return [Blinded(party, c, r) for c, r in zip(opened, masks, strict=True)]


def blind_numbers(
    party: ShareParty, share: wide.Numbers
) -> Program[tuple[wide.Numbers, wide.Numbers]]:
    """Open wide numbers under fresh masks. Returns what was opened, and shares of the masks."""
    masks = party.random_numbers(len(share))
    (opened,) = yield [Opening(wide.to_limbs(share + masks))]
    return wide.from_limbs(opened), masks


def _noise(party: ShareParty, count: int, bits: int) -> Words:
    if not bits:
        return np.zeros(count, np.uint64)
    return (party.noise(count) & word((1 << bits) - 1)) - word(1 << bits >> 1)


def blur(party: ShareParty, share: Words, bits: int) -> Words:
    """Make a share fit to publish: fresh, and with its lowest `bits` drowned in uniform noise.

    The low bits of a product would tell of its factors.
    """
    return share + party.dealt(share, lambda: _noise(party, share.size, bits))


def publish(party: ShareParty, share: Words) -> Program[Words]:
    """Open a value in the clear."""
    (opened,) = yield [Opening(blur(party, share, 0))]
    return opened
