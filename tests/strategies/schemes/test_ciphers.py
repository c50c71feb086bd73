"""The public-key and lattice schemes, through the whole protocol."""

import math

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam
from numpy.testing import assert_allclose

from blindsum.crypto.common.errors import ConfigError
from blindsum.crypto.encoding import slots
from blindsum.sim import secure_mean
from blindsum.strategies.interface.parameters import PublicParameters
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.protocol import registry
from blindsum.strategies.schemes import batchcrypt
from support import Federation


def test_exact_schemes_train_the_same_bits_as_the_bare_codec():
    models = {}
    for name in ("quantized", "flashe", "paillier", "bfv"):
        federation = Federation(6, name)
        federation.loses = lambda party, round_, request: bool(
            request.get("upload") and party == round_
        )
        federation.run(4, FedAdam(fraction_train=0.7, fraction_evaluate=0.0))
        assert federation.model().any()
        models[name] = federation.model().tobytes()
    assert len(set(models.values())) == 1


def test_batchcrypt_sums_two_clients():
    updates = np.random.default_rng(0).normal(size=(2, 300))
    result = secure_mean(list(updates), "batchcrypt", [1, 3], min_clients=2)
    assert_allclose(result.value, np.average(updates, axis=0, weights=[1, 3]), atol=5e-4)
    assert (result.clipped, result.insecure) == (0, [])


def test_batchcrypt_without_advance_scaling_saturates_and_counts():
    update = np.append(np.linspace(-0.1, 0.1, 50), [1, -1])
    result = secure_mean([update] * 4, "batchcrypt", advance_scaling=False)
    assert_allclose(result.value[:50], update[:50], atol=1e-4)
    assert 0.2 < result.value[50] == -result.value[51] < 0.9
    assert result.clipped == 2


def test_batchcrypt_counts_the_values_beyond_its_threshold():
    update = np.zeros(1000)
    update[:3] = 1, -1, 1
    result = secure_mean([update] * 3, "batchcrypt", bits=6)
    assert result.clipped == 9
    assert (np.abs(result.value[:3]) < 0.95).all()
    assert not result.value[3:].any()


@pytest.mark.parametrize(
    ("ring", "primes", "scale_bits", "works"),
    [
        (8192, [60, 40, 40, 60], 40, True),
        (4096, [50, 50], 35, True),
        (8192, [40, 20, 40], 40, None),
        (8192, [30, 30], 29, None),
        (8192, [60, 60], 10, None),
        (8192, [30, 30], 40, False),
        (2048, [60, 40, 60], 40, False),
    ],
)
def test_ckks_with_custom_primes_is_right_or_refused(ring, primes, scale_bits, works):
    spec = {"name": "ckks", "ring": ring, "primes": primes, "scale_bits": scale_bits}
    update = np.resize([100, -100, 0.5, 9], 200)
    try:
        value = secure_mean([update] * 5, spec).value
    except ConfigError:
        assert not works
    else:
        assert works is not False
        bound = registry.build(spec).error_bound(PublicParameters(Layout.of({"w": update}), 5))
        assert np.abs(value - update).max() <= 100 * bound.relative < 0.1


@pytest.mark.parametrize("name", ["paillier", "batchcrypt"])
def test_a_short_key_needs_the_flag_and_is_marked(name):
    updates = [np.array([1.0, -2.0])] * 3
    with pytest.raises(ConfigError, match="insecure=true"):
        secure_mean(updates, name, key_bits=1024)
    result = secure_mean(updates, name, key_bits=1024, insecure=True)
    assert_allclose(result.value, updates[0], atol=1e-3)
    assert result.insecure == ["rule 9: a 1024-bit modulus, below 2048"]


def test_batchcrypts_ranges_do_not_have_the_sample_count_as_a_factor(monkeypatch):
    range_reports, report = [], batchcrypt._ClearRanges.report

    def spy(*arguments):
        range_reports.append((bounds := report(*arguments)).values)
        return bounds

    monkeypatch.setattr(batchcrypt._ClearRanges, "report", spy)
    rng, weights = np.random.default_rng(0), [1237, 4821, 359]
    updates = [{name: rng.standard_normal(9, np.float32) for name in "abcd"} for _ in weights]
    secure_mean(updates, "batchcrypt", weights)
    numerators = [[x.as_integer_ratio()[0] for x in np.frombuffer(data)] for data in range_reports]
    assert [
        math.gcd(*row) % weight > 0 for row, weight in zip(numerators, weights, strict=True)
    ] == [True] * 3


@pytest.mark.parametrize("scaling", [True, False])
def test_batchcrypt_declares_the_signs_wherever_its_padding_counts_them(scaling):
    scheme = batchcrypt.BatchCrypt(advance_scaling=scaling)
    batcher = scheme.batcher(3)
    # Each column sums to 3, with 0, 1 and 2 negative values.
    rows = np.array([[1, 2, 5], [1, 2, -1], [1, -1, -1]])
    total = sum(batcher.batch(row)[0] for row in rows)
    padding = slots.unpack([total], batcher.width, batcher.slots, 3) >> np.uint64(scheme.bits + 2)
    assert padding.tolist() == ([0, 1, 2] if scaling else [0, 0, 0])
    assert any("negative" in leak for leak in scheme.threat_model().leaks) == scaling
