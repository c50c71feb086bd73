import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.bigint import montgomery_gpu
from blindsum.crypto.bigint.engine import kernels, spread
from blindsum.crypto.bigint.montgomery_gpu import Reference, agrees_with_python
from blindsum.crypto.bigint.residues import FixedBase, ResidueRing, SquareRing
from blindsum.crypto.common.errors import ConfigError

odd_roots = st.integers(2, 2**300).map(lambda x: 2 * x + 1)


@pytest.fixture(params=[True, False], ids=["IFMA's limbs", "other limbs"])
def layout(request, monkeypatch):
    """Without IFMA, the portable kernels take its limbs too."""
    kernels()
    monkeypatch.setattr(montgomery_gpu, "has_ifma", lambda: request.param)


@pytest.mark.parametrize("bits", [48, 49, 100, 1024, 2048, 2076])
@pytest.mark.parametrize("digits", [1, 2])
def test_both_operators_equal_pythons_integers(layout, bits, digits):
    draw = random.Random(bits)
    for root in (2**bits - 1, draw.getrandbits(bits) | 1 << bits - 1 | 1):
        assert agrees_with_python(kernels(), Reference(root, digits), 11, 3, draw)


# The lengths on either side of a change in the limbs' width or number, where a column is fullest.
@pytest.mark.parametrize("bits", [146, 147, 605, 606, 1036, 1037, 2048, 2376, 2377, 4096, 8192])
@pytest.mark.parametrize(("kind", "digits"), [(ResidueRing, 1), (SquareRing, 2)])
def test_products_and_squares_are_right_with_every_limb_full(layout, bits, kind, digits):
    root = 2**bits - 1
    ring, modulus, draw = kind(root), root**digits, random.Random(bits)
    radix = 2 ** (ring._bits * ring._limbs)
    edges = [0, 1, root - 1, root, root + 1, modulus - 1, (root - 1) * (1 - root)]
    # Dividing by the radix puts the edge cases into the limbs themselves.
    xs = edges + [x * pow(radix, -1, modulus) % modulus for x in edges]
    xs += [draw.randrange(modulus) for _ in range(5)]
    values = ring.load(xs)
    assert ring.integers(ring.multiply(values, values[::-1])) == [
        x * y % modulus for x, y in zip(xs, xs[::-1], strict=True)
    ]
    assert ring.integers(ring.power(values, [37] * len(xs))) == [pow(x, 37, modulus) for x in xs]


@given(odd_roots, st.lists(st.tuples(st.integers(1, 2**600), st.integers(-(2**90), 2**90))))
def test_powers_of_either_sign_equal_pythons(root, pairs):
    pairs = [(x, e) for x, e in pairs if math.gcd(x, root) == 1]
    ring = SquareRing(root)
    result = ring.power(ring.load([x for x, _ in pairs]), [e for _, e in pairs])
    assert ring.integers(result) == [pow(x, e, root**2) for x, e in pairs]


@pytest.mark.parametrize("terms", [1, 2, 9, 300])
@pytest.mark.parametrize(("low", "high"), [(0, 0), (-1, 0), (0, 1), (-128, 128), (-(2**70), 2**70)])
def test_multi_power_equals_the_product_of_powers(terms, low, high):
    root, draw = 2**127 - 1, random.Random(terms)
    ring, xs = SquareRing(root), [draw.randrange(2, root) for _ in range(terms)]
    rows = [[low] * terms, [high] * terms, [draw.randint(low, high) for _ in xs]]
    picks = np.tile(np.arange(terms), (3, 1))
    assert ring.integers(ring.multi_power(ring.load(xs), picks, np.array(rows, object))) == [
        math.prod(pow(x, e, root**2) for x, e in zip(xs, row, strict=True)) % root**2
        for row in rows
    ]


@given(odd_roots, st.integers(0, 2**600), st.lists(st.integers(0, 2**40 - 1)))
def test_a_table_gives_the_powers_of_its_base(root, base, exponents):
    ring = SquareRing(root)
    result = FixedBase(ring, base, 5).powers(b"".join(e.to_bytes(5, "little") for e in exponents))
    assert ring.integers(result) == [pow(base, e, root**2) for e in exponents]


@given(st.integers(0, 200), st.integers(1, 50), st.integers(1, 5))
def test_spread_covers_each_index_once_and_in_order(count, most, workers):
    parts = spread(lambda part: list(range(part.start, part.stop)), count, most, workers)
    assert [i for part in parts for i in part] == list(range(count))
    assert max(map(len, parts)) <= most


@pytest.mark.parametrize("workers", [0, -1, 1.5, float("nan")])
def test_a_bad_worker_count_is_refused(workers):
    with pytest.raises(ConfigError, match="workers"):
        spread(list, 1, 1, workers)
