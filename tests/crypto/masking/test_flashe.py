import copy
import itertools
import pickle

import numpy as np
import pytest
from Crypto.Cipher import AES
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.encoding.packing import PIECE, Ring, RingSum, join, split
from blindsum.crypto.encoding.sparse import Picks, ScatteredRingSum
from blindsum.crypto.masking.flashe import Census, Masks, Pad, terms

KEY, NONCE = bytes(range(32)), b"round 01"
both = pytest.mark.parametrize("double", [True, False])


def prf(index, ring):
    aes = AES.new(KEY, AES.MODE_CTR, nonce=NONCE + index.to_bytes(4))
    return np.frombuffer(aes.encrypt(bytes(ring.count * ring.word.itemsize)), ring.word)


def equation_1(values, slot, ring, double):
    masked = values.astype(np.uint64) + prf(slot, ring) - prf(slot + 1, ring) * double
    return masked & np.uint64(2**ring.width - 1)


def words(payload, ring):
    return np.concatenate(list(ring.unpack(payload))) & ring.word.type(2**ring.width - 1)


def encrypt(masks, values, slot, ring, pad=None):
    return masks.encrypt(split(values.copy()), slot, ring, pad)


def summed(masks, rows, ring):
    total = RingSum(ring)
    for slot, row in rows.items():
        total.add(encrypt(masks, row, slot, ring))
    return join(masks.decrypt(total.to_bytes(), rows, ring))


@both
@pytest.mark.parametrize("width", [5, 20, 32, 33, 64])
def test_ciphertexts_equal_the_papers_equation_under_another_aes(width, double):
    ring, rng = Ring(width, 2 * PIECE + 3), np.random.default_rng(0)
    masks, values = Masks(KEY, NONCE, double), rng.integers(-15, 16, ring.count)
    expected = equation_1(values, 7, ring, double)
    np.testing.assert_array_equal(words(encrypt(masks, values, 7, ring), ring), expected)
    places = np.flatnonzero(rng.random(ring.count) < 0.6)
    part = Ring(width, len(places))
    payload = masks.encrypt_at(split(values[places]), 7, places, part)
    np.testing.assert_array_equal(words(payload, part), expected[places])


@given(st.sets(st.integers(0, 11), min_size=1), st.booleans(), st.sampled_from([12, 40]))
def test_sum_survives_any_set_of_dropouts(slots, double, width):
    rows = {slot: np.random.default_rng(slot).integers(-127, 128, 50) for slot in slots}
    total = summed(Masks(KEY, NONCE, double), rows, Ring(width, 50))
    np.testing.assert_array_equal(total, sum(rows.values()))


@given(
    st.dictionaries(st.integers(0, 7), st.sets(st.integers(0, 19)), min_size=1),
    st.booleans(),
    st.sampled_from([12, 40]),
)
def test_sparse_sums_are_exact_and_take_the_masks_that_the_census_counts(sets, double, width):
    drawn = []

    class Counting(Masks):
        def at(self, index, places, word):
            drawn.append(len(places))
            return super().at(index, places, word)

    picks = Picks({slot: np.array(sorted(x), np.int64) for slot, x in sets.items()}, 20)
    masks, total = Counting(KEY, NONCE, double), ScatteredRingSum(Ring(width, 20))
    expected = np.zeros(20, int)
    for slot, places in picks.sets.items():
        values = np.random.default_rng(slot).integers(-127, 128, len(places))
        expected[places] += values
        total.add(masks.encrypt_at(split(values), slot, places, Ring(width, len(places))), places)
    each = sum(drawn) / len(sets)
    drawn.clear()
    sums = masks.decrypt_at(total.to_bytes(picks.union), picks, Ring(width, len(picks.union)))
    np.testing.assert_array_equal(join(sums), expected[picks.union])
    assert each + sum(drawn) == pytest.approx(Census.sparse(picks).masks(double))


@both
@pytest.mark.parametrize("clients", [2, 3, 4, 5, 8, 9])
@pytest.mark.parametrize("bits", [2, 16, 29, 48])
def test_extreme_values_side_by_side_do_not_carry(bits, clients, double):
    top = 2 ** (bits - 1) - 1
    row = np.array(list(itertools.product([top, 0, -top, -1], repeat=3))).ravel()
    ring = Ring(bits + (clients - 1).bit_length(), len(row))
    total = summed(Masks(KEY, NONCE, double), dict.fromkeys(range(clients), row), ring)
    np.testing.assert_array_equal(total, clients * row)


@pytest.mark.parametrize(
    ("key", "nonce", "slot"),
    [
        (KEY[4:8] + KEY[:4] + KEY[8:], NONCE, 0),
        (KEY[16:] + KEY[:16], NONCE, 0),
        (KEY, b"round 02", 0),
        (KEY, NONCE, 1),
    ],
    ids=["two words swapped", "halves swapped", "nonce", "client"],
)
def test_another_order_of_key_words_nonce_or_client_gives_unrelated_masks(key, nonce, slot):
    ring, zeros = Ring(32, 4096), np.zeros(4096, int)
    first = words(encrypt(Masks(KEY, NONCE, False), zeros, 0, ring), ring)
    second = words(encrypt(Masks(key, nonce, False), zeros, slot, ring), ring)
    assert len(np.intersect1d(first, second)) <= 1
    assert np.unpackbits((first ^ second).view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)


def test_no_combination_of_uploads_cancels_even_if_the_kinds_of_masking_are_mixed():
    for kinds in itertools.product([False, True], repeat=5):
        matrix = np.zeros((5, 6))
        for slot, double in enumerate(kinds):
            for index, sign in terms([slot], double):
                matrix[slot, index] = sign
        # An odd determinant makes the rows independent modulo any power of two.
        assert round(np.linalg.det(matrix[:, :5])) % 2 == 1


def theorem_2(clients, rate, double):
    if double:
        return 2 * (-clients * rate**2 + (clients - 1) * rate + 2)
    return -clients * rate + clients + 1


@both
def test_the_mean_count_over_all_sets_of_survivors_is_exactly_theorem_2(double):
    for left in range(1, 11):
        sets = list(itertools.combinations(range(10), left))
        counts = [Census.dense(slots, 1).masks(double) for slots in sets]
        assert counts == [len(terms([0], double) + terms(slots, double)) for slots in sets]
        assert np.mean(counts) == pytest.approx(theorem_2(10, 1 - left / 10, double))


@pytest.mark.parametrize("clients", [20, 40, 80])
def test_counts_match_theorem_2_and_the_adaptive_choice_is_never_beaten(clients):
    rng = np.random.default_rng(0)
    for rate in np.arange(10) / 10:
        counts = []
        for _ in range(200):
            slots = rng.choice(clients, round(clients * (1 - rate)), replace=False).tolist()
            counts.append([len(terms([0], kind) + terms(slots, kind)) for kind in (False, True)])
            assert counts[-1][Census.dense(slots, 3).prefers_double()] == min(counts[-1])
        expected = [theorem_2(clients, rate, kind) for kind in (False, True)]
        assert np.mean(counts, axis=0) == pytest.approx(expected, rel=0.04)


@both
def test_the_expected_count_is_the_mean_over_who_may_drop_out(double):
    invited, mean = [0, 1, 2, 4, 5, 7], 0
    for stays in itertools.product([False, True], repeat=6):
        left = list(itertools.compress(invited, stays))
        chance = 0.3 ** len(left) * 0.7 ** (6 - len(left))
        mean += chance * len(terms([0], double) + terms(left, double))
    assert Census.dense(invited, 1).masks(double, 0.3) == pytest.approx(mean)


@pytest.mark.parametrize(
    ("ahead", "double", "online"),
    [(True, True, []), (False, False, []), (False, True, [4]), (True, False, [3])],
)
def test_a_pad_saves_the_masks_that_it_holds_and_only_once(ahead, double, online):
    streams = []

    class Counting(Masks):
        def _seed(self, index):
            streams.append(index)
            return super()._seed(index)

    ring = Ring(20, PIECE + 9)
    values, masks = np.arange(ring.count), Counting(KEY, NONCE, double)
    pad = Pad(Masks(KEY, NONCE, ahead), 3, ring)
    for expected in (online, [3, 4] if double else [3]):
        streams.clear()
        payload = encrypt(masks, values, 3, ring, pad)
        np.testing.assert_array_equal(words(payload, ring), equation_1(values, 3, ring, double))
        assert streams == expected


@pytest.mark.parametrize(
    ("key", "nonce", "slot", "ring"),
    [
        (bytes(32), NONCE, 3, Ring(20, 40)),
        (KEY, b"round 02", 3, Ring(20, 40)),
        (KEY, NONCE, 2, Ring(20, 40)),
        (KEY, NONCE, 3, Ring(33, 40)),
        (KEY, NONCE, 3, Ring(20, 41)),
    ],
)
def test_a_pad_for_another_message_is_not_used(key, nonce, slot, ring):
    own, values = Ring(20, 40), np.arange(40)
    payload = encrypt(Masks(KEY, NONCE), values, 3, own, Pad(Masks(key, nonce), slot, ring))
    np.testing.assert_array_equal(words(payload, own), equation_1(values, 3, own, True))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_pad_cannot_be_copied_or_saved(duplicate):
    with pytest.raises(TypeError, match="stay in the memory"):
        duplicate(Pad(Masks(KEY, NONCE), 0, Ring(20, 4)))


def test_the_key_is_checked_and_never_printed():
    assert "key" not in repr(Masks(KEY, NONCE))
    with pytest.raises(ValueError, match="32-byte key"):
        Masks(KEY[:16], NONCE)


def test_a_vector_that_would_run_into_the_next_mask_is_refused():
    with pytest.raises(ValueError, match="64 GiB"):
        Masks(KEY, NONCE).encrypt([], 0, Ring(20, 2**34 + 1))
