import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.encoding.codec import EncodedUpdate, QuantizationGrid, magnitudes, tensors
from blindsum.crypto.encoding.packing import PIECE, join, split


def encode(values, seed=(0,), sizes=None, limit=np.inf):
    """With a step of 1."""
    sizes = sizes or [len(values)]
    quantization, limits = QuantizationGrid(sizes, np.ones(len(sizes))), np.full(len(sizes), limit)
    return EncodedUpdate(values, 1.0, limits, quantization, seed, np.dtype(np.int32))


@pytest.mark.parametrize("value", [0.001, 0.3, 0.5, -0.25, -7.9])
def test_rounding_is_unbiased_over_positions_and_over_seeds(value):
    spread = np.sqrt(value % 1 * (1 - value % 1))
    along = join(encode(np.full(200_000, value)))
    assert set(along.tolist()) == {np.floor(value), np.ceil(value)}
    assert abs(along.mean() - value) < 4.5 * spread / np.sqrt(len(along))
    across = np.array([join(encode(np.full(4, value), [seed])) for seed in range(1000)])
    assert np.abs(across.mean(axis=0) - value).max() < 4.5 * spread / np.sqrt(len(across))


def test_rounding_errors_of_clients_and_of_neighbours_are_uncorrelated():
    count = 100_000
    first, second = (join(encode(np.full(count, 0.5), [0, 1, client])) for client in (0, 1))
    for other in (second, np.roll(first, 1), np.roll(first, 2), np.roll(first, PIECE)):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4.5 / np.sqrt(count)


def test_whole_numbers_are_not_rounded():
    values = np.arange(-50_000.0, 50_000.0)
    np.testing.assert_array_equal(join(encode(values)), values)


def test_tied_tensors_round_alike_across_the_edge_of_a_piece():
    tied = np.random.default_rng(0).standard_normal(PIECE - 5)
    sizes = [len(tied), 3, len(tied)]
    first, _, last = tensors(join(encode(np.r_[tied, 0, 0, 0, tied], sizes=sizes)), sizes)
    np.testing.assert_array_equal(first, last)


def test_clipped_values_are_counted_once_however_often_they_are_read():
    values = np.tile(np.float32([0, 9, 100, -8, 8, -8.5]), PIECE // 2)
    encoding = encode(values, limit=8.0)
    for _ in range(2):
        np.testing.assert_array_equal(join(encoding), np.clip(values, -8, 8))
        assert encoding.clipped == len(values) // 2


@given(
    st.lists(st.sampled_from([0, 1, 5, PIECE - 1, PIECE + 1]), min_size=1, max_size=4),
    st.sampled_from([np.float32, np.float64]),
    st.floats(1e-30, 1e30),
    st.floats(1e-3, 1e6),
    st.sampled_from([1, 127, 2**15 - 1, 2**40]),
)
def test_a_round_trip_stays_within_one_step_and_within_the_levels(
    sizes, dtype, scale, weight, levels
):
    values = (np.random.default_rng(0).standard_normal(sum(sizes)) * scale).astype(dtype)
    limits = magnitudes(values, sizes)
    quantization = QuantizationGrid.spanning(sizes, weight * limits, levels)
    whole = join(EncodedUpdate(values, weight, limits, quantization, [0], np.dtype(np.int64)))
    assert np.abs(whole).max(initial=0) <= levels
    error = np.abs(quantization.decode(split(whole), weight, np.dtype(np.float64)) - values)
    assert (error <= 1.001 * np.repeat(quantization.steps, sizes) / weight).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_magnitudes_show_the_largest_value_and_any_nan_or_infinity(dtype):
    values = np.array([1, -3, 2, -0.0, np.inf, -np.nan, 1, -np.inf, 5], dtype)
    np.testing.assert_array_equal(magnitudes(values, [3, 0, 1, 3, 2]), [3, 0, 0, np.nan, np.inf])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("limit", [np.inf, 1e300, 5.0, 5 - 1e-9, 1.0])
def test_the_integers_are_those_of_the_formula_whether_or_not_any_is_clipped(source, dtype, limit):
    values = np.random.default_rng(0).standard_normal(70_000).astype(source)
    values[40_000] = -5
    grid = QuantizationGrid([len(values)], np.array([1e-4]))
    encoded = EncodedUpdate(values, 3.0, np.array([limit]), grid, [7], np.dtype(dtype))
    counter, key = np.random.SeedSequence([7]).generate_state(2)
    noise = (np.arange(len(values), dtype=np.uint32) + counter) * 0x9E3779B1
    noise = (noise ^ noise >> 16 ^ key) * 0x7FEB352D
    noise = (noise ^ noise >> 15) * 0x846CA68B >> 8
    kept = np.clip(values.astype(np.float64), -limit, limit)
    assert np.array_equal(join(encoded), np.floor(kept * (3.0 / 1e-4) + noise / 2**24))
    assert encoded.clipped == np.count_nonzero(kept != values)
