import math
import operator
import pickle
import sys
from pathlib import Path

import numpy as np
import phe
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from blindsum.crypto.bigint import SquareRing, montgomery_gpu
from blindsum.crypto.common.errors import ConfigError, InputError, MessageError
from blindsum.crypto.paillier import EncryptedArray, PrivateKey, PublicKey, core, generate_keypair


@pytest.fixture(scope="module")
def private():
    return generate_keypair(512, insecure=True, workers=3)[1]


@pytest.fixture(scope="module")
def public(private):
    return private.public


def draw(shape, seed=0):
    return np.asarray(np.random.default_rng(seed).integers(-1000, 1000, shape))


def assert_same(result, expected):
    np.testing.assert_array_equal(result, np.asarray(expected), strict=True)


def ciphertext(array):
    return array.to_phe().ciphertext(be_secure=False)


@pytest.mark.parametrize("randomness", ["fast", "textbook"])
def test_a_linear_layer_under_a_full_size_key_equals_the_clear_one(randomness):
    public, private = generate_keypair(randomness=randomness)
    rng = np.random.default_rng(0)
    x, w, b = rng.normal(size=(3, 5)), rng.normal(size=(5, 2)), rng.normal(size=2)
    assert public.bits == 2048
    result = private.decrypt(public.encrypt(x) @ w + public.encrypt(b))
    np.testing.assert_allclose(result, x @ w + b, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    "values",
    [
        np.int64(-7),
        0,
        [True, False],
        np.array([-(2**63), 2**63 - 1, 0, -1]),
        np.array([2**64 - 1], np.uint64),
        np.array([-128, 127], np.int8),
        np.array([65504, -65504, 6e-8, 0.1, -0.0], np.float16),
        np.float32(-1.5),
        [1, 0.25],
        np.zeros((2, 0, 3)),
    ],
)
def test_numpy_types_zeros_and_negatives_round_trip(public, private, values):
    data = public.encrypt(values).to_bytes()
    assert private.decrypt(EncryptedArray.from_bytes(public, data)).tolist() == (
        np.asarray(values).tolist()
    )


@given(st.lists(st.integers(1 - 2**510, 2**510 - 1), max_size=12))
def test_python_integers_round_trip_up_to_the_keys_room(public, private, values):
    values = [*values, 2**63 + 1, -1]
    assert private.decrypt(public.encrypt(values, bits=510)).tolist() == values
    assert private.decrypt(public.encrypt(values[-2:])).tolist() == values[-2:]


@given(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3))
def test_arithmetic_broadcasts_like_numpys(public, private, shapes):
    x, y = (draw(shape, seed) for seed, shape in enumerate(shapes.input_shapes))
    hidden = public.encrypt(x)
    for operation in (operator.add, operator.sub, operator.mul):
        assert_same(private.decrypt(operation(hidden, y)), operation(x, y))
        assert_same(private.decrypt(operation(y / 8, hidden)), operation(y / 8, x))
    assert_same(private.decrypt(hidden - public.encrypt(y / 4)), x - y / 4)
    assert_same(private.decrypt(public.encrypt(x / 4) + y), x / 4 + y)


@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0))
def test_matrix_products_on_either_side_equal_numpys(public, private, shapes):
    x, y = (draw(shape, seed) for seed, shape in enumerate(shapes.input_shapes))
    assert_same(private.decrypt(public.encrypt(x) @ y), x @ y)
    assert_same(private.decrypt(x / 2 @ public.encrypt(y)), x / 2 @ y)


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("shape", [(1025,), (1025, 2), (1025, 11)])
def test_long_products_are_exact_on_any_number_of_workers(public, private, workers, shape):
    x, w = draw(1025), draw(shape, 1) << 22
    assert_same(private.decrypt(public.configure(workers=workers).encrypt(x) @ w), x @ w)


@given(st.data(), arrays.array_shapes(min_dims=0, min_side=0))
def test_slices_and_sums_equal_numpys(public, private, data, shape):
    x = draw(shape)
    hidden, index = public.encrypt(x), data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    axis = data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    assert_same(private.decrypt(hidden[index]), x[index])
    assert_same(private.decrypt(hidden.sum(axis)), x.sum(axis))
    assert_same(private.decrypt(hidden.T.reshape(-1)), x.T.reshape(-1))


def test_masks_index_lists_and_iteration_select_rows(public, private):
    x = draw((5, 2))
    hidden = public.encrypt(x)
    assert_same(private.decrypt(hidden[x > 0]), x[x > 0])
    assert_same(private.decrypt(hidden[[4, 0, 0]].sum(-1)), x[[4, 0, 0]].sum(-1))
    assert_same(private.decrypt(sum(hidden)), x.sum(0))
    assert_same(private.decrypt(np.int64(3) * hidden[0, 1]), 3 * x[0, 1])


def test_floats_are_rounded_at_the_keys_scale(public, private):
    coarse = public.configure(fraction_bits=2).encrypt([0.3, -0.4])
    assert (coarse.scale, (coarse * 0.5).scale, (coarse * 2).scale) == (2, 4, 2)
    assert private.decrypt(coarse).tolist() == [0.25, -0.5]


def test_whatever_could_wrap_is_refused_before_it_does(public, private):
    full = public.encrypt([2**510 - 1] * 2, bits=510)
    for operation in (
        lambda: full + full,
        lambda: full + 1,
        lambda: full * 2,
        lambda: full @ [1, 1],
        lambda: full + 0.0,
        full.sum,
        lambda: public.encrypt(1) * public.n,
        lambda: public.encrypt(1) + public.n,
        lambda: public.encrypt(1, bits=511),
        lambda: EncryptedArray.from_bytes(public, full.to_bytes()) * 2,
    ):
        with pytest.raises(InputError, match="overflow"):
            operation()
    assert private.decrypt(full * -1).tolist() == [1 - 2**510] * 2


@pytest.mark.parametrize(
    "values", [math.nan, [1, math.inf], 2**64, 1e30, 1e308, "1", 1j, None, [[1], [1, 2]]]
)
def test_values_that_cannot_be_encrypted_are_refused(public, values):
    with pytest.raises(InputError):
        public.encrypt(values)


def test_operands_that_do_not_fit_are_refused(public, private):
    hidden, foreign = public.encrypt([1, 2]), generate_keypair(128, insecure=True)[0].encrypt(1)
    with pytest.raises(TypeError, match="must be clear"):
        hidden * hidden
    with pytest.raises(InputError, match="Shapes"):
        hidden @ [1]
    with pytest.raises(InputError, match="different keys"):
        hidden + foreign
    with pytest.raises(InputError, match="another key"):
        private.decrypt(foreign)


@pytest.mark.parametrize("randomness", ["fast", "textbook"])
def test_equal_values_get_different_ciphertexts(public, randomness):
    hidden = public.configure(randomness=randomness).encrypt(np.zeros(300, int))
    assert len({x.ciphertext(be_secure=False) for x in hidden.to_phe()}) == 300


def test_a_computed_array_is_rerandomised_before_it_leaves(public, private):
    hidden = public.encrypt(5)
    zero = hidden * 0
    assert ciphertext(EncryptedArray.from_bytes(public, zero.to_bytes(rerandomize=False))) == 1
    assert ciphertext(EncryptedArray.from_bytes(public, zero.to_bytes())) != 1
    assert ciphertext(hidden.rerandomize()) != ciphertext(hidden)
    assert private.decrypt(hidden.rerandomize()) == 5


def test_rerandomising_reaches_noise_that_the_fast_kind_does_not(public, private):
    def characters(array):
        primes = (private.p, private.q)
        numbers = [x.ciphertext(be_secure=False) for x in array.to_phe()]
        return {tuple(pow(c, p // 2, p) == 1 for p in primes) for c in numbers}

    hidden = public.encrypt(np.zeros(120, int))
    assert (len(characters(hidden)), len(characters(hidden.rerandomize()))) == (2, 4)


def test_bytes_are_compact_and_their_header_ignores_the_values(public):
    small, large = (public.encrypt(np.full((4, 5), x)).to_bytes() for x in (0.0, -1e18))
    assert len(small) == len(large) == 25 + 20 * 128
    assert small[:25] == large[:25]


def test_damaged_bytes_are_refused(public, private):
    data = public.encrypt([1, 2]).to_bytes()
    for bad in [
        *(data[:length] for length in (0, 5, 17, 20, 21, len(data) - 1)),
        data + b"\0",
        b"PAA\x02" + data[4:],
        data[:17] + b"\xff" * 4 + data[21:],
        data[:-128] + public.n.to_bytes(128, "little"),
        generate_keypair(512, insecure=True)[0].encrypt([1, 2]).to_bytes(),
    ]:
        with pytest.raises(MessageError):
            EncryptedArray.from_bytes(public, bad)
    with pytest.raises(MessageError, match="damaged"):
        private.decrypt(EncryptedArray.from_bytes(public, data[:-16] + bytes(16)))


def test_keys_round_trip_and_damaged_ones_are_refused(public, private):
    for kind, key in [(PublicKey, public), (PrivateKey, private)]:
        data = key.to_bytes()
        assert kind.from_bytes(data, insecure=True) == key
        with pytest.raises(ConfigError, match="insecure"):
            kind.from_bytes(data)
        for bad in (b"", data[:-1], data + b"\0", b"x" + data[1:]):
            with pytest.raises(MessageError):
                kind.from_bytes(bad, insecure=True)
    with pytest.raises(MessageError):
        PublicKey.from_bytes(private.to_bytes(), insecure=True)
    with pytest.raises(MessageError, match="damaged"):
        PrivateKey.from_bytes(private.to_bytes()[:-32] + b"\xff" * 32, insecure=True)


def test_no_repr_shows_a_prime(private):
    assert len(repr(private)) < 60
    assert str(private.p)[:20] not in repr(private)


@pytest.mark.parametrize(
    "settings",
    [{"bits": bad} for bad in (1024, 0, -2, 2049, math.nan, 10**6)]
    + [
        {"bits": 128, "insecure": True, name: bad}
        for name, bad in [("randomness", "slow"), ("fraction_bits", 0), ("workers", 0)]
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ConfigError):
        generate_keypair(**settings)


def test_phe_decrypts_our_ciphertexts(public, private):
    theirs = private.to_phe()
    assert [theirs.decrypt(x) for x in public.encrypt([-3, 0, 2**63]).to_phe()] == [-3, 0, 2**63]
    odd_scale = public.configure(fraction_bits=5).encrypt([1.5, -2.25]) @ [2.0, 0.5]
    assert theirs.decrypt(odd_scale.to_phe() + 1) == 2.875


def test_we_decrypt_phes_ciphertexts():
    their_public, their_private = phe.generate_paillier_keypair(n_length=512)
    private = PrivateKey.from_phe(their_private, insecure=True)
    public = PublicKey.from_phe(their_public, insecure=True)
    values = [[0.1, -3], [0.0, -1e18]]
    hidden = EncryptedArray.from_phe(public, [[their_public.encrypt(x) for x in r] for r in values])
    assert private.decrypt(hidden).tolist() == values
    assert their_private.decrypt((hidden[0, 1] + public.encrypt(1)).to_phe()) == -2
    with pytest.raises(MessageError, match="bits"):
        private.decrypt(EncryptedArray.from_phe(public, their_public.encrypt(2**70)))
    with pytest.raises(InputError, match="under the key"):
        EncryptedArray.from_phe(PublicKey(2**2047 + 1), their_public.encrypt(1))


def test_the_manuals_example_runs_and_its_room_for_products_is_right():
    manual = (Path(__file__).parents[3] / "docs" / "paillier.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    hidden = names["public"].encrypt(1.5)
    for _ in range(60):
        hidden = hidden * -1.0
    assert names["private"].decrypt(hidden) == 1.5
    with pytest.raises(InputError, match="overflow"):
        hidden * -1.0


def test_a_pickled_array_opens_on_a_cpu_with_other_limbs(public, private, monkeypatch):
    x = np.arange(6).reshape(2, 3) / 4
    saved = pickle.dumps(public.encrypt(x) * 2)
    other = not montgomery_gpu.has_ifma()
    monkeypatch.setattr(montgomery_gpu, "has_ifma", lambda: other)
    monkeypatch.setattr(core, "square_ring", SquareRing)
    array = pickle.loads(saved)
    assert np.array_equal(private.decrypt(array), 2 * x)
    assert not array._fresh


def test_without_phe_its_conversions_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "phe", None)
    with pytest.raises(ImportError, match="extra 'phe'"):
        EncryptedArray.from_phe(None, [])
