"""The sampler, the rotation and the mechanism, against SciPy and against their own bounds."""

import math

import numpy as np
import pytest
from scipy import linalg, special, stats

from blindsum.crypto.committee import Prg
from blindsum.crypto.privacy import Rotation, SkellamMechanism, sampler, skellam, skellam_rdp
from blindsum.strategies.privacy import accountant

KEY = bytes(32)


@pytest.mark.parametrize("variance", [0.01, 3.0, 2.0**14 - 1, 2.0**14, 3e8, 1e20])
def test_samples_follow_the_skellam_distribution(variance):
    samples, deviation = skellam(Prg(KEY), variance, 400_000), math.sqrt(variance)
    edges = np.unique(np.floor(np.linspace(-3.5, 3.5, 240) * deviation))
    law = stats.skellam(variance / 2, variance / 2) if variance < 1e6 else None
    below = law.cdf(edges) if law else stats.norm.cdf((edges + 0.5) / deviation)
    expected = np.diff([0, *below, 1]) * len(samples)
    found = np.bincount(np.searchsorted(edges, samples), minlength=len(expected))
    assert stats.chisquare(found, expected).pvalue > 1e-3
    if deviation > 100:  # Bits that no step of the staircase decides.
        assert stats.chisquare(np.bincount(samples & 15)).pvalue > 1e-3


@pytest.mark.parametrize("variance", [2.0**14, 1e6])
def test_the_expansion_agrees_with_bessels_function_far_into_the_tail(variance):
    for k in np.floor(np.linspace(0, 14, 29) * math.sqrt(variance)):
        chance = math.exp(sampler._log_chance(k, variance))
        assert chance == pytest.approx(special.ive(k, variance), rel=1e-11, abs=0)


def test_within_a_step_samples_follow_the_curve_and_not_the_staircase():
    samples = np.abs(skellam(Prg(KEY), 2.0**14, 2_000_000))
    offsets = np.bincount(samples[samples >= 4] % 4)
    chances = special.ive(np.arange(4, 2000), 2.0**14).reshape(-1, 4).sum(0)
    assert stats.chisquare(offsets, chances / chances.sum() * offsets.sum()).pvalue > 1e-3
    assert stats.chisquare(offsets).pvalue < 1e-9


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 100, 4096, 20_001])
def test_a_rotation_keeps_lengths_spreads_a_spike_and_can_be_undone(count):
    rotation = Rotation(count, KEY)
    for given in (np.random.default_rng(0).normal(size=count), np.eye(1, count, count // 2)[0]):
        values, norm = given.copy(), np.linalg.norm(given)
        rotation.apply(values)
        assert np.linalg.norm(values) == pytest.approx(norm, rel=1e-12)
        assert np.abs(values).max() < 6 * norm / math.sqrt(Rotation.block(count))
        rotation.undo(values)
        assert values == pytest.approx(given, abs=1e-12)


def test_a_rotation_of_a_power_of_two_is_hadamards_matrix_up_to_signs():
    matrix = np.eye(64)
    for row in matrix:
        Rotation(64, KEY).apply(row)
    assert matrix * np.sign(matrix[:, :1]) * 8 == pytest.approx(linalg.hadamard(64))


@pytest.mark.parametrize("size", [0, 1e-300, 0.5, 1, 1e300])
def test_no_update_leaves_the_sensitivity(size):
    # So coarse that plain rounding would often pass the bound.
    mechanism, rotation = SkellamMechanism(16, 1.0, scale=2.0), Rotation(16, KEY)
    for seed in range(200):
        values = np.random.default_rng(seed).normal(size=16) * size
        assert np.linalg.norm(mechanism.encode(values, 1.0, rotation)) <= mechanism.l2


@pytest.mark.parametrize("norm", [3, 50, 1e6])
def test_one_row_moves_a_sites_integers_by_at_most_the_sensitivity(norm, monkeypatch):
    monkeypatch.setattr(Prg, "fresh", lambda: Prg(KEY))
    mechanism, rotation = SkellamMechanism(300, 1.0, 50, 20.0), Rotation(300, KEY)
    for seed in range(20):
        rest, row = (
            x / np.linalg.norm(x) for x in np.random.default_rng(seed).normal(size=(2, 300))
        )
        without, within = (mechanism.encode(norm * rest + x, 1.0, rotation) for x in (0, row))
        assert np.linalg.norm(within - without) <= mechanism.l2


@pytest.mark.parametrize(("multiplier", "scale"), [(0.3, 1.0), (1.0, 3.0), (2.0, 1e4)])
def test_the_noise_is_as_private_as_the_gaussian_noise_that_is_accounted(multiplier, scale):
    mechanism, orders = SkellamMechanism(1, multiplier, scale=scale), np.arange(2, 257)
    gaussian, l2, variance = orders / (2 * multiplier**2), mechanism.l2, mechanism.variance
    ratios = skellam_rdp(orders, l2, l2, variance) / gaussian
    assert 0.999 < ratios.max() <= 1
    if variance < 100:  # The divergence itself, for the longest whole shift.
        logs, shift = np.log(special.ive(np.arange(-80, 81), variance)), int(l2)
        for order in (2, 3, 8):
            terms = order * logs[shift:] + (1 - order) * logs[:-shift]
            assert special.logsumexp(terms) / (order - 1) <= gaussian[order - 2]


@pytest.mark.parametrize("sampling", [0.02, 0.5])
def test_a_sampled_row_is_within_the_sampled_gaussians_account_in_both_directions(sampling):
    mechanism = SkellamMechanism(1, 1.0, rows=1, scale=2.0)
    logs, shift = np.log(special.ive(np.arange(-150, 151), mechanism.variance)), int(mechanism.l2)
    without = logs[shift:]
    within = np.logaddexp(math.log1p(-sampling) + without, math.log(sampling) + logs[:-shift])
    for order, accounted in zip(range(2, 9), accountant.round_rdp(1.0, sampling), strict=False):
        for one, other in ((within, without), (without, within)):
            assert special.logsumexp(order * one + (1 - order) * other) / (order - 1) <= accounted


@pytest.mark.parametrize("multiplier", [1e-3, 5.0])
def test_a_sum_of_equal_updates_stays_in_range_and_uses_most_of_it(multiplier):
    mechanism = SkellamMechanism(5000, multiplier).fitted(2**18, 10, 10 / 7)
    total = np.zeros(5000, np.int64)
    for _ in range(10):
        total += mechanism.encode(np.ones(5000), 1.0, Rotation(5000, KEY))
        mechanism.add_noise(total, 7, Prg.fresh())
    assert 2**18 / 4 < np.abs(total).max() < 2**18
