from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto import _tally
from blindsum.crypto._errors import InputError, MessageError
from blindsum.crypto._flashe import Masks

MASKS = Masks(bytes(range(32)), bytes(8))
floats = st.floats(width=32, allow_nan=False, allow_infinity=False).map(Fraction)


def total(rows):
    halves = _tally.TallySum(), _tally.TallySum()
    for slot, row in rows.items():
        halves[slot % 2].add(_tally.encrypt(row, MASKS, slot))
    halves[0].merge(halves[1])
    return halves[0].to_bytes()


@given(st.dictionaries(st.integers(0, 9), st.lists(floats, min_size=3, max_size=3), min_size=1))
def test_any_float32_values_of_any_clients_sum_exactly(rows):
    expected = [sum(column) for column in zip(*rows.values(), strict=True)]
    assert _tally.decrypt(total(rows), 3, MASKS, list(rows)) == expected


@pytest.mark.parametrize("clients", [2, 3, 4, 5, 8, 9, 1000])
def test_extreme_numbers_side_by_side_do_not_carry(clients):
    top = Fraction(_tally.LIMIT - 1)
    row = [top, Fraction(0), -top, top, top, -top, Fraction(-1, 2**160)]
    sums = _tally.decrypt(total(dict.fromkeys(range(clients), row)), 7, MASKS, range(clients))
    assert sums == [clients * x for x in row]


def test_a_range_is_never_rounded_down():
    (third,) = _tally.decrypt(total({0: [Fraction(1, 3)]}), 1, MASKS, [0])
    assert 0 < third - Fraction(1, 3) < Fraction(1, 2**160)


def test_a_row_of_zeros_looks_random():
    bits = np.unpackbits(np.frombuffer(total({0: [Fraction(0)] * 100}), np.uint8))
    assert bits.mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("masks", "slots"),
    [
        (Masks(bytes(32), bytes(8)), [0, 1, 2]),
        (Masks(MASKS.key, b"next one"), [0, 1, 2]),
        (MASKS, [0, 1]),
        (MASKS, [0, 1, 3]),
    ],
)
def test_a_sum_opens_only_under_its_key_round_and_clients(masks, slots):
    with pytest.raises(MessageError, match="does not open"):
        _tally.decrypt(total({slot: [Fraction(5)] for slot in range(3)}), 1, masks, slots)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_that_could_overflow_is_refused(sign):
    with pytest.raises(InputError, match="or more"):
        _tally.encrypt([Fraction(sign * _tally.LIMIT)], MASKS, 0)


@pytest.mark.parametrize("length", [0, 39, 41])
def test_a_row_of_no_possible_length_is_rejected_and_changes_nothing(length):
    tally, row = _tally.TallySum(), _tally.encrypt([Fraction(5)], MASKS, 0)
    with pytest.raises(MessageError, match="tally"):
        tally.add(b"\1" * length)
    tally.add(row)
    assert tally.to_bytes() == row
