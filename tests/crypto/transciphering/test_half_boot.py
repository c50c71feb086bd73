"""The way into CKKS, on a small ring. BLINDSUM_SLOW=1 adds the real one, which takes 5 GB."""

import dataclasses
import itertools
import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval

from blindsum.crypto.common import ConfigError, InputError, MessageError
from blindsum.crypto.rlwe import Lattice, SecretKey, seal
from blindsum.crypto.transciphering import (
    ClientKey,
    Dealer,
    Flhhe,
    TranscipherServer,
    circuit,
    fourier,
    half_boot,
    key_switch,
    rubato,
)
from blindsum.crypto.transciphering.chebyshev import Chebyshev
from blindsum.crypto.transciphering.evaluator import Evaluator, evaluation_keys

Q = 33_292_289
SMALL = Flhhe(3, "ckks", 1024)
slow = pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")


@pytest.fixture(scope="module", params=[1024, pytest.param(None, marks=slow)])
def run(request):
    """Three clients upload a ciphertext and a bit. At some places one has the whole range."""
    params = Flhhe(3, "ckks", request.param)
    dealer, size = Dealer(params), params.values_per_ciphertext + 61
    keys, encrypted = zip(*map(dealer.enrol, range(3)), strict=True)
    server = TranscipherServer(params, dealer.evaluation_keys(), encrypted)
    nonces = {client: os.urandom(16) for client in range(3)}
    prepared = server.prepare(nonces, size)
    values = np.random.default_rng(0).integers(-params.limit // 3, params.limit // 3, (3, size))
    values[:, :301] = 0
    values[0, :301] = np.linspace(-params.limit, params.limit, 301)
    payloads, clean, exact = [], [], []
    for key, nonce, row in zip(keys, nonces.values(), values, strict=True):
        stream = key.keystream(nonce, size)
        words = rubato.noise_free_blocks(key._words, nonce, range(size // 60 + 1))
        clean.append(words.reshape(-1)[:size])
        exact.append(row + (stream.words - clean[-1] + 99) % Q - 99)
        payloads.append(key.encrypt(stream, row))

    def accumulated(clients):
        total = prepared.accumulator()
        for client in clients:
            total.add(payloads[client], sender=client)
        return total

    total = accumulated(range(3)).to_bytes()
    return SimpleNamespace(**locals())


def slots_of(words, params):
    return circuit.to_slots(
        circuit.spread(words[: params.values_per_ciphertext], params.ring), params.ring
    )


def test_slot_to_coeff_leaves_exactly_the_keystream_in_the_coefficients(run):
    params, decryptor, plaintext = run.params, run.dealer._key.decryptor, seal.Plaintext()
    stream = params.bfv.load(seal.Ciphertext, run.prepared.streams[1][0], "keystream")
    decryptor.decrypt(stream, plaintext)
    plaintext.resize(params.ring)
    found = [plaintext.data(k) for k in range(params.ring)]
    assert found == fourier.to_coefficients(slots_of(run.clean[1], params)).tolist()
    assert sorted(filter(None, found)) == sorted(
        filter(None, run.clean[1][: params.values_per_ciphertext])
    )
    assert decryptor.invariant_noise_budget(stream) >= 12


def test_a_sum_is_that_of_the_values_and_rubatos_noise(run):
    key = ClientKey.from_bytes(run.params, run.keys[2].to_bytes())
    assert np.abs(key.decrypt(run.total) - np.sum(run.exact, axis=0)).max() <= 2
    assert np.abs(key.decrypt(run.total) - run.values.sum(axis=0)).max() <= run.params.noise_bound


def test_a_client_that_drops_out_leaves_no_trace(run):
    total = run.accumulated([2]).to_bytes()
    assert np.abs(run.keys[0].decrypt(total) - run.exact[2]).max() <= 1
    assert run.params.summands(total) == 1


def test_each_update_is_a_ckks_ciphertext_that_seal_can_multiply(run):
    params, lattice = run.params, run.params.ckks.lattice
    key = key_switch.secret_key(lattice, run.dealer._secrets[1])
    encoder, evaluator = seal.CKKSEncoder(lattice.context), seal.Evaluator(lattice.context)

    def opened(ciphertext):
        key.decryptor.decrypt(ciphertext, plaintext := seal.Plaintext())
        return np.array(encoder.decode_complex(plaintext))

    updates, expected = run.accumulated([0, 1]).updates(0), []
    for update, exact in zip(updates, run.exact, strict=False):
        real, imaginary = slots_of(exact, params).reshape(2, -1) / half_boot.UNIT
        expected.append(real + 1j * imaginary)
        error = (opened(update) - expected[-1]).view(float) * half_boot.UNIT
        assert np.abs(error).max() < half_boot.ERROR / 2
    evaluator.multiply(*updates, product := seal.Ciphertext())
    evaluator.rescale_to_next_inplace(product)
    assert np.abs(opened(product) - expected[0] * expected[1]).max() < 2e-6


def test_another_dealers_key_opens_nothing(run):
    key, _ = Dealer(run.params).enrol(0)
    with pytest.raises(MessageError, match="key is wrong"):
        dataclasses.replace(key, key_id=run.server.key_id).decrypt(run.total)
    with pytest.raises(MessageError, match="other settings"):
        Dealer(Flhhe(3, "bfv", 1024)).enrol(0)[0].decrypt(run.total)


def test_a_value_that_the_sine_would_bend_is_refused(run):
    key = run.keys[0]
    with pytest.raises(InputError, match="magnitude"):
        key.encrypt(key.keystream(os.urandom(16), 1), [Q // 16])


def test_workers_give_the_same_sum():
    dealer, nonce = Dealer(SMALL), os.urandom(16)
    keys, encrypted = zip(*map(dealer.enrol, range(2)), strict=True)
    with TranscipherServer(SMALL, dealer.evaluation_keys(), encrypted, workers=2) as server:
        total = server.prepare({0: nonce, 1: nonce}, 2).accumulator()
        for key in keys:
            total.add(key.encrypt(key.keystream(nonce, 2), [500_000, -7000]))
        opened = keys[0].decrypt(total.to_bytes())
        assert server._worker is None
    assert np.abs(opened - [1_000_000, -14_000]).max() <= SMALL.noise_bound


@pytest.mark.parametrize("ring", [1024, 2048, 4096])
def test_the_factors_multiply_to_the_evaluation_of_a_polynomial_and_back(ring):
    def monomial(power):
        angles = np.pi * (key_switch.exponents(ring, -3) * power % (2 * ring)) / ring
        return np.exp(1j * angles)

    def applied(inverse, x):
        for steps, diagonals in fourier.factors(ring, monomial, inverse=inverse):
            x = sum(
                np.roll(
                    row * np.roll(x, -(k % steps.babies) * steps.stride),
                    -(k // steps.babies) * steps.giant,
                )
                for k, row in enumerate(diagonals)
            )
        return x

    rows = np.random.default_rng(ring).normal(size=(2, ring // 2))
    polynomial = fourier.to_coefficients(fourier.swap_odd(rows).reshape(-1))
    slots = applied(False, rows[0] + 1j * rows[1])
    np.testing.assert_allclose(slots, np.polyval(polynomial[::-1], monomial(1)), atol=1e-8)
    np.testing.assert_allclose(applied(True, slots) / (ring // 2), rows[0] + 1j * rows[1])


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_a_series_takes_the_least_depth_and_ends_at_the_given_scale(depth):
    lattice = Lattice(1024, (60, *[45] * 5, 60), insecure=True)
    key, rng = SecretKey.generate(lattice), np.random.default_rng(depth)
    evaluator = Evaluator(lattice, *evaluation_keys(key, [3]))
    x, series = np.linspace(-1, 1, 512), rng.uniform(-1, 1, 2**depth)
    evaluator.ckks_encoder.encode(x.tolist(), 2.0**45, plaintext := seal.Plaintext())
    key.encryptor.encrypt_symmetric(plaintext, ciphertext := seal.Ciphertext())
    result = Chebyshev(evaluator, ciphertext).series(series, 2.0**44)
    assert (result.coeff_modulus_size(), result.scale) == (6 - depth, 2.0**44)
    key.decryptor.decrypt(result, plaintext)
    found = evaluator.ckks_encoder.decode_double(plaintext)
    np.testing.assert_allclose(found, chebval(x, series), atol=1e-6)


def test_the_sine_and_arcsine_hold_for_every_multiple_in_range():
    multiples, values = np.arange(-23, 24)[:, None], np.linspace(-1, 1, 401)
    y = (multiples + values / 16 - 0.25) / half_boot._RANGE
    sine = chebval(chebval(2 * y * y - 1, half_boot._cosine()), [0, 0, 0, 0, 1])
    assert np.abs(chebval(sine, half_boot._arcsine()) - values).max() * half_boot.UNIT < 0.4
    assert 10 * np.sqrt((half_boot.WEIGHT + 1) / 12) + 0.25 < half_boot._RANGE


def test_secrets_are_ternary_and_fresh():
    dense, sparse = key_switch.dense_secret(32768), key_switch.sparse_secret(32768, 64)
    assert np.abs(np.bincount(dense + 1) - 32768 / 3).max() < 600
    assert np.count_nonzero(sparse) == 64 and set(sparse) == {-1, 0, 1}
    assert np.count_nonzero(sparse * key_switch.sparse_secret(32768, 64)) < 10
    assert np.count_nonzero(dense != key_switch.dense_secret(32768)) > 20_000


def test_the_real_moduli_are_within_the_published_bounds(monkeypatch):
    monkeypatch.setattr("blindsum.crypto.rlwe.seal_api._context", lambda lattice: None)
    params = Flhhe(3, "ckks")
    lattices = [params.bfv, params.ckks.lattice, params.ckks.wide, params.shared]
    assert all(x.ring == 32768 and sum(x.prime_bits) <= 868 and not x.insecure for x in lattices)
    # Lattigo's 128-bit set for this ring has a secret of weight 32 under 96 bits.
    assert sum(params.ckks.narrow.prime_bits[:-1]) <= 96 and half_boot.WEIGHT >= 32


@pytest.mark.parametrize(
    ("output", "ring"),
    [
        *itertools.product(["CKKS", None, ["ckks"]], [None]),
        ("bfv", 16384),
        *itertools.product(["ckks"], [0, 512, 1000, 32768, 1024.5, True, "1024"]),
    ],
)
def test_bad_settings_are_refused_by_name(output, ring):
    with pytest.raises(ConfigError, match="output" if ring is None else "small_ring"):
        Flhhe(3, output, ring)
