"""The sign and the magnitude of a shared value, from XOR shares of the bits of its mask."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations, pairwise

import numpy as np

from . import wide
from .arithmetic import Blinded, Masked, blind_numbers
from .party import Opening, Program, ShareParty, Words, word

_ONE = np.uint64(1)
_SUBSETS = [subset for size in range(1, 5) for subset in combinations(range(4), size)]


def _open_bits(party: ShareParty, share: Words) -> Program[tuple[Words, Words]]:
    mask = party.random(share, xor=True)
    (opened,) = yield [Opening(share ^ mask, xor=True)]
    return opened, mask


def _or_of_four(party: ShareParty, share: Words, stride: int) -> Program[Words]:
    """x | x >> stride | x >> 2 stride | x >> 3 stride."""
    opened, mask = yield from _open_bits(party, share)
    shifts = [np.uint64(stride * k) for k in range(4)]
    # ~(x >> s) = ~(opened >> s) ^ (mask >> s), and the AND of four such terms expands over the
    # subsets of shifts. A subset's product is a shift of that of a subset which starts at 0.
    products: dict[tuple[int, ...], Words] = {(0,): mask}
    for subset in _SUBSETS[4:]:
        if subset[0] == 0:
            products[subset] = party.dealt(
                mask,
                lambda s=subset: reduce(np.bitwise_and, (mask >> shifts[k] for k in s)),
                xor=True,
            )
    if party.dealer:
        return share
    clear = [~(opened >> shift) for shift in shifts]
    result = np.zeros_like(share) ^ party.public(~reduce(np.bitwise_and, clear))
    for subset in _SUBSETS:
        term = products[tuple(k - subset[0] for k in subset)] >> shifts[subset[0]]
        for k in range(4):
            if k not in subset:
                term &= clear[k]
        result ^= term
    return result


def _smear(party: ShareParty, share: Words, strides: Sequence[int] = (1, 4, 16)) -> Program[Words]:
    """Set every bit below the highest that is set. Three exchanges cover 64 bits, and two 16."""
    for stride in strides:
        share = yield from _or_of_four(party, share, stride)
    return share


def _highest_among(smeared: Words, places: Words | np.uint64) -> Words:
    """An XOR share of whether the highest bit that is set lies in one of these public places."""
    return np.bitwise_count((smeared ^ smeared >> _ONE) & places) & _ONE


def _bit(party: ShareParty, mask: Words, position: int) -> Words:
    """An additive share of one bit of an XOR-shared mask."""
    return party.dealt(mask, lambda: mask >> np.uint64(position) & _ONE)


def lookup(x: Blinded, edges: Sequence[int], rows: Sequence[Sequence[int]]) -> Program[list[Words]]:
    """Shares of the row that belongs to the magnitude of x >= 0, in four exchanges.

    The magnitude is an i with 2**(i - 1) < x < 2**(i + 1), and the mask decides which where two
    fit. Row k is for edges[k - 1] <= i < edges[k]. Zero takes row 0.
    """
    party, public = x.party, x.exact().public
    # Leading-zero anticipation needs no adder: x = public - mask has its first digit where the
    # two differ and the next position down does not borrow.
    bits = party.dealt(x.mask, lambda: x.mask, xor=True)
    pairs = party.dealt(x.mask, lambda: x.mask & x.mask << _ONE, xor=True)
    borrows = ~public << _ONE & (public & bits << _ONE ^ pairs)
    smeared = yield from _smear(party, party.public(public) ^ bits ^ borrows)
    opened, mask = yield from _open_bits(party, smeared)
    columns = [np.full_like(mask, party.public(word(value))) for value in rows[0]]
    for edge, (below, above) in zip(edges, pairwise(rows), strict=True):
        bit = _bit(party, mask, edge)
        if not party.dealer:
            flip = opened >> np.uint64(edge) & _ONE
            reached = (_ONE - flip - flip) * bit + party.public(flip)
            for column, low, high in zip(columns, below, above, strict=True):
                if high != low:
                    column += reached * word(high - low)
    return columns


def is_negative(x: Blinded) -> Program[tuple[Words, Masked]]:
    """The top bit of x as flip XOR bit, with flip public and bit shared, in four exchanges."""
    party, public = x.party, x.exact().public
    bits = party.dealt(x.mask, lambda: x.mask, xor=True)
    differ = party.public(public) ^ bits
    smeared = yield from _smear(party, differ << _ONE)
    # The lower 63 bits borrow if the public word has a 0 at the first place where they differ.
    borrow = _highest_among(smeared, ~(public << _ONE))
    opened, mask = yield from _open_bits(party, differ >> np.uint64(63) ^ borrow)
    return opened & _ONE, Masked(party, np.zeros_like(mask), -_bit(party, mask, 0))


def any_negative(party: ShareParty, *shares: wide.Numbers) -> Program[Words]:
    """For each place in up to four rows of wide numbers, whether any is negative.

    It takes seven exchanges, and gives the answer as an XOR share.
    """
    opened, masks = yield from blind_numbers(party, np.concatenate(shares))
    places = range(0, wide.BITS, 64)

    def lower(numbers: wide.Numbers) -> Words:
        return np.concatenate([wide.window(numbers << 1, place) for place in places])

    public, top = lower(opened), wide.window(opened, wide.BITS - 1)
    bits = party.dealt(public, lambda: lower(masks), xor=True)
    sign = party.public(top) ^ party.dealt(top, lambda: wide.window(masks, wide.BITS - 1), xor=True)
    # As in `is_negative`, for each word. Two bits say which of the two is greater there, and the
    # highest of all those bits decides.
    smeared = yield from _smear(party, party.public(public) ^ bits)
    verdicts = _highest_among(smeared, ~public) << _ONE | _highest_among(smeared, public)
    smeared = yield from _smear(party, _side_by_side(verdicts, len(places), 2), (1, 4))
    sign ^= _highest_among(smeared, word(0xAAAA))
    return (yield from _or_of_four(party, _side_by_side(sign & _ONE, len(shares), 1), 1)) & _ONE


def _side_by_side(fields: Words, rows: int, width: int) -> Words:
    """The rows' fields of `width` bits in one word for each column, the first row's lowest."""
    shifts = np.arange(0, rows * width, width, dtype=np.uint64)[:, None]
    return np.bitwise_or.reduce(fields.reshape(rows, -1) << shifts)
