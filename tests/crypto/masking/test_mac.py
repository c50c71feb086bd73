import gmpy2
import numpy as np
import pytest
from Crypto.Cipher import AES
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.encoding.packing import PIECE, split
from blindsum.crypto.masking.mac import ROW_PRIME, VECTOR_PRIME, VectorTag

COUNT = 2 * PIECE + 5


def tag(values, key=bytes(32)):
    return VectorTag(key, len(values)).of(split(values))


def test_the_moduli_are_prime():
    assert gmpy2.is_prime(ROW_PRIME)
    assert gmpy2.is_prime(VECTOR_PRIME)


@pytest.mark.parametrize(("dtype", "bits"), [(np.int32, 31), (np.int64, 31), (np.int64, 61)])
def test_tags_add_up_to_the_tag_of_the_sum(dtype, bits):
    rows = np.random.default_rng(0).integers(-(2**bits), 2**bits, (3, COUNT), dtype)
    rows[:, :PIECE] = -(2**bits)
    assert sum(map(tag, rows)) % VECTOR_PRIME == tag(rows.sum(axis=0, dtype=np.int64))


@given(st.integers(0, COUNT - 1), st.integers(0, 63))
def test_any_changed_bit_changes_the_tag(place, bit):
    values = np.zeros(COUNT, np.uint64)
    values[place] = 1 << bit
    assert tag(values.view(np.int64)) != 0


def test_pieces_cannot_change_places_and_keys_matter():
    values = np.arange(2 * PIECE, dtype=np.int32)
    assert len({tag(values), tag(np.roll(values, PIECE)), tag(values, bytes(range(32)))}) == 3


@pytest.mark.parametrize("bits", [15, 22, 23, 31, 63])
def test_a_tag_is_the_dot_product_with_its_secret_factors(bits):
    values = np.random.default_rng(bits).integers(-(2**bits), 2**bits, 1500)
    values[:700], values[700] = -(2**bits), 2**bits - 1
    stream = AES.new(bytes(32), AES.MODE_CTR, nonce=b"", initial_value=0).encrypt(bytes(12_024))
    halves = np.frombuffer(stream, "<i4", offset=24).astype(object)
    expected = values.astype(object) @ (halves[::2] + (halves[1::2] << 32))
    assert tag(values) == expected % VECTOR_PRIME
