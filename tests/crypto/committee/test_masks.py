import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from blindsum.crypto.committee import RowMask, Secret, VectorMask, secret_sharing
from blindsum.crypto.common import ConfigError, InputError, MessageError
from blindsum.crypto.encoding import PIECE, RingSum, join, split

pytestmark = pytest.mark.filterwarnings("error")
SEED = b"run, round and attempt"


def summed(mask, inputs):
    total, secret = RingSum(mask.ring), np.zeros(2048, np.int64)
    for values in inputs:
        own = Secret()
        total.add(mask.mask(split(values) if isinstance(mask, VectorMask) else values, own, SEED))
        secret += own.coefficients
    return total.to_bytes(), secret


def opened(mask, inputs):
    return list(mask.unmask(*summed(mask, inputs), SEED, len(inputs)))


def vectors(bits, clients, count, seed=0):
    """Random values, after the least, the largest and zero."""
    half = 1 << bits - 1
    values = np.random.default_rng(seed).integers(-half, half, (clients, count))
    values[:, :3] = [-half, half - 1, 0][:count]
    return values


@given(
    st.integers(1, 60),
    st.sampled_from([1, 2, 3, 4, 5, 8, 9, 15, 16]),
    st.sampled_from([0, 1, 33, 2049, PIECE // 2, PIECE - 1, PIECE, PIECE + 1]),
    st.data(),
)
def test_the_opened_vector_is_the_clear_sum_of_those_that_arrived(bits, clients, count, data):
    mask = VectorMask(bits + (clients - 1).bit_length(), clients, count)
    values = vectors(bits, clients - data.draw(st.integers(0, clients - 1)), count)
    pieces = opened(mask, values)
    assert [len(piece) for piece in pieces] == [len(piece) for piece in split(values[0])]
    assert np.array_equal(join(pieces), values.sum(0))


@pytest.mark.parametrize("width", range(3, 65))
def test_sums_reach_both_ends_of_every_width(width):
    values = vectors(width - 2, 4, 600)
    values[:, 3:200], values[:, 200:400] = values[:, :1], values[:, 1:2]
    values[0, 200:400] += 3
    assert np.array_equal(join(opened(VectorMask(width, 4, 600), values)), values.sum(0))


@pytest.mark.parametrize(("bits", "clients"), [(16, 121), (32, 100), (48, 100), (16, 2048)])
def test_many_clients_sum_exactly(bits, clients):
    mask = VectorMask(bits + (clients - 1).bit_length(), clients, 3000)
    values = vectors(bits, clients, 3000)
    assert np.array_equal(join(opened(mask, values)), values.sum(0))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", ">i4", "u8"])
def test_any_integer_array_can_be_masked(dtype):
    values = (np.arange(2 * PIECE + 10) % 100).astype(dtype)[::2]
    values.flags.writeable = False
    assert np.array_equal(join(opened(VectorMask(9, 2, len(values)), [values] * 2)), values * 2.0)


@given(st.sampled_from([1, 31, 32, 64, 299, 320, 4096]), st.integers(1, 9), st.data())
def test_the_opened_row_is_the_clear_sum(bits, clients, data):
    count = data.draw(st.integers(0, 3))
    row = st.lists(st.integers(0, 2**bits - 1), min_size=count, max_size=count)
    rows = [[2**bits - 1, 0, *data.draw(row)] for _ in range(clients)]
    mask = RowMask(bits, data.draw(st.sampled_from([clients, 1000, 1 << 20])), count + 2)
    assert opened(mask, rows) == [sum(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(("clients", "count"), [(3, 20_000), (300, 1)])
def test_long_rows_and_many_rows_sum_exactly(clients, count):
    rng = np.random.default_rng(0)
    rows = [[int.from_bytes(rng.bytes(40)) for _ in range(count)] for _ in range(clients)]
    sums = [sum(column) for column in zip(*rows, strict=True)]
    assert opened(RowMask(320, clients, count), rows) == sums


def test_a_committee_opens_a_vector_and_a_row_under_one_secret_when_some_are_absent():
    vector, row, sharing = VectorMask(20, 10, 5000), RowMask(299, 10, 1), secret_sharing(10, 7)
    values, shares = vectors(16, 8, 5000), []
    vector_sum, row_sum = RingSum(vector.ring), RingSum(row.ring)
    for client, own in enumerate(values):
        secret = Secret()
        vector_sum.add(vector.mask(split(own), secret, b"vector"))
        row_sum.add(row.mask([client << 290], secret, b"row"))
        shares.append(sharing.split(secret.coefficients, range(10)))
    answers = {m: sharing.add(sent[m] for sent in shares) for m in (0, 2, 3, 5, 6, 8, 9)}
    secret = sharing.combine(answers)
    pieces = vector.unmask(vector_sum.to_bytes(), secret, b"vector", 8)
    assert np.array_equal(join(pieces), values.sum(0))
    assert row.unmask(row_sum.to_bytes(), secret, b"row", 8) == [28 << 290]

    answers[0] = sharing.add(sent[0] for sent in shares[1:])  # It was given another list.
    with pytest.raises(MessageError, match="does not open"):
        next(vector.unmask(vector_sum.to_bytes(), sharing.combine(answers), b"vector", 8))


@pytest.mark.parametrize(("clients", "members", "most"), [(10, 10, 3.2), (100, 30, 3.9)])
def test_a_million_16_bit_values_and_their_shares_stay_small(clients, members, most):
    mask, secret = VectorMask(16 + (clients - 1).bit_length(), clients, 10**6), Secret()
    upload = mask.mask(split(np.zeros(10**6, np.int32)), secret, SEED)
    shares = secret_sharing(clients, 7).split(secret.coefficients, range(members))
    assert len(upload) + sum(map(len, shares.values())) <= most * 10**6
    assert chisquare(np.bincount(np.frombuffer(upload[:-200], np.uint8))).pvalue > 1e-9


@pytest.mark.parametrize(
    "mask",
    [
        VectorMask(1, 3, 1),
        VectorMask(20, 3, 0),
        VectorMask(32, 3, 10**6),
        VectorMask(64, 3, PIECE - 1),
        RowMask(1, 3, 1),
        RowMask(320, 3, 0),
    ],
    ids=repr,
)
def test_a_wrong_secret_seed_or_number_of_summands_is_refused(mask):
    total, secret = summed(mask, np.zeros((2, mask.count), np.int64))
    for wrong in [
        (total, secret + np.eye(1, 2048, 77, dtype=int)[0], SEED, 2),
        (total, secret + Secret().coefficients, SEED, 2),
        (total, secret * 0, SEED, 2),
        (total, secret << 55, SEED, 2),
        (total, secret[1:], SEED, 2),
        (total, secret * 1.0, SEED, 2),
        (total, secret, SEED + b"\0", 2),
        *[(total, secret, SEED, summands) for summands in (0, 1, 3, 4)],
        (total[:-1], secret, SEED, 2),
        (bytes(len(total)), secret * 0, SEED, 2),
    ]:
        with pytest.raises(MessageError):
            list(mask.unmask(*wrong))


def test_a_secret_masks_once_under_a_seed_and_stays_in_memory():
    secret, row = Secret(), RowMask(8, 3, 1)
    row.mask([1], secret, SEED)
    with pytest.raises(InputError, match="under this seed already"):
        row.mask([2], secret, SEED)
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(TypeError, match="stays in the memory"):
            duplicate(secret)


def test_secrets_are_fresh_gaussians():
    first, second = Secret().coefficients, Secret().coefficients
    assert first.std() == pytest.approx(6.4, abs=0.7)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


@pytest.mark.parametrize("clients", [1, 3, 100, 5000, 1 << 20])
def test_the_field_holds_ten_deviations_of_the_summed_secret_and_a_point_for_each_client(clients):
    prime = secret_sharing(clients, 1).prime
    assert prime // 2 >= 10 * 6.4 * clients**0.5
    assert prime > clients


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([np.array([0, 128])], "does not fit 8 bits"),
        ([np.array([-129, 0])], "does not fit 8 bits"),
        ([np.array([0, 2**64 - 1], np.uint64)], "does not fit 8 bits"),
        ([np.zeros(2)], "float64"),
        ([np.zeros(3, int)], "piece of 2"),
        ([np.zeros(2, int)] * 2, "piece of 0"),
        ([], "Expected 2 values"),
    ],
)
def test_bad_vectors_are_refused_by_name(pieces, cause):
    with pytest.raises(InputError, match=cause):
        VectorMask(8, 3, 2).mask(pieces, Secret(), SEED)


@pytest.mark.parametrize("row", [[256], [-1], [1.0], [], [1, 2]])
def test_bad_rows_are_refused(row):
    with pytest.raises(InputError, match="value"):
        RowMask(8, 3, 1).mask(row, Secret(), SEED)


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (VectorMask, (65, 3, 1), "width .* to 64"),
        (VectorMask, (0, 3, 1), "width"),
        (VectorMask, (20, 0, 1), "clients"),
        (VectorMask, (20, float("nan"), 1), "clients"),
        (VectorMask, (20, 3, -1), "count"),
        (VectorMask, (64, 1 << 20, 1), "63 bits wide at most"),
        (RowMask, (0, 3, 1), "bits"),
        (RowMask, (8, (1 << 20) + 1, 1), "clients"),
    ],
)
def test_bad_parameters_are_refused_by_name(kind, arguments, cause):
    with pytest.raises(ConfigError, match=cause):
        kind(*arguments)
