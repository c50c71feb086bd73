import numpy as np
import pytest

from blindsum.crypto.common.errors import ConfigError, MessageError
from blindsum.crypto.encoding.packing import PIECE, Ring, RingSum, join, split


def signed(width, count, seed=0):
    top = 2 ** (width - 1)
    values = np.random.default_rng(seed).integers(-top, top - 1, count, endpoint=True)
    values[:3] = [-top, top - 1, -1][:count]
    return values


def pack(ring, values):
    return ring.pack(map(ring.words, split(values)))


def unpack(ring, payload):
    return join(map(ring.centre, ring.unpack(payload)))


@pytest.mark.parametrize("width", range(1, 65))
def test_every_width_round_trips_at_lengths_around_a_piece(width):
    for count in (0, 1, 31, 32, 33, 64, 65, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE + 7):
        ring, values = Ring(width, count), signed(width, count)
        payload = pack(ring, values)
        assert count * width <= 8 * len(payload) < (count + 64) * width
        np.testing.assert_array_equal(unpack(ring, payload), values)


@pytest.mark.parametrize("width", [1, 7, 20, 32, 33, 50, 64])
def test_bytes_are_each_column_packed_as_one_long_integer(width):
    bits, columns = 32 if width <= 32 else 64, 3
    values = signed(width, bits * columns)
    longs = [
        sum(x % 2**width << row * width for row, x in enumerate(values[column::columns].tolist()))
        for column in range(columns)
    ]
    lines = [long >> line * bits & 2**bits - 1 for line in range(width) for long in longs]
    expected = b"".join(line.to_bytes(bits // 8, "little") for line in lines)
    assert pack(Ring(width, len(values)), values) == expected


@pytest.mark.parametrize("width", [3, 20, 32, 33, 64])
def test_merged_sums_equal_the_sum_modulo_the_ring(width):
    ring, rows = Ring(width, 70), [signed(width, 70, seed) for seed in range(5)]
    left, right = RingSum(ring), RingSum(ring)
    for index, row in enumerate(rows):
        (left if index % 2 else right).add(pack(ring, row))
    left.merge(right)
    half = 2 ** (width - 1)
    expected = (np.sum(np.array(rows, object), axis=0) + half) % 2**width - half
    assert unpack(ring, left.to_bytes()).tolist() == expected.tolist()


@pytest.mark.parametrize("width", range(1, 65))
def test_packed_sums_carry_within_a_value_and_never_beyond_it(width):
    ring = Ring(width, PIECE + 130)
    rows = [np.full(ring.count, -1), signed(width, ring.count) & 1, signed(width, ring.count, 1)]
    total, first = RingSum(ring), pack(ring, rows[0].copy())
    total.add(first)
    early = total.to_bytes()
    for row in rows[1:]:
        total.add(pack(ring, row.copy()))
    assert (early, total.to_bytes()) == (first, pack(ring, sum(rows)))


@pytest.mark.parametrize(("change", "word"), [(-1, "short"), (4, "oversized")])
def test_a_payload_of_the_wrong_length_leaves_the_sum_as_it_was(change, word):
    ring = Ring(20, 100)
    total, payload = RingSum(ring), pack(ring, signed(20, 100))
    total.add(payload)
    with pytest.raises(MessageError, match=word):
        total.add(b"\1" * (ring.size + change))
    assert total.to_bytes() == payload


@pytest.mark.parametrize("width", [0, -1, 65])
def test_impossible_widths_are_refused(width):
    with pytest.raises(ConfigError, match="1 to 64"):
        Ring(width, 1)


@pytest.mark.parametrize("count", [PIECE, PIECE + 2])
def test_a_vector_of_another_length_is_not_packed(count):
    with pytest.raises(ValueError, match=r"shorter|Expected a piece"):
        pack(Ring(20, PIECE + 1), signed(20, count))
