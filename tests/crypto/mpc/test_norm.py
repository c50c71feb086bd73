import numpy as np
import pytest
from shares_driver import run, split

from blindsum.crypto.mpc import SKETCH, NormCheck, Sketcher, wide
from blindsum.crypto.mpc.quotient import encode_weight

LENGTH, UNIT = 3000, 2.0**29  # A value of 1 at a weight of 1, where the limit is 16.
DENSE = np.random.default_rng(0).normal(size=LENGTH)
SHAPES = {
    "dense": DENSE / np.linalg.norm(DENSE),
    "constant": np.full(LENGTH, LENGTH**-0.5),
    "one value": np.eye(1, LENGTH)[0],
    "two values": (np.eye(1, LENGTH, 7) - np.eye(1, LENGTH, 2055))[0] / 2**0.5,
}


def passes(clients, seed=b"1" * 32, servers=2):
    """For pairs of encoded words and an encoded weight, under a bound of 1 and a cap of 2**20."""
    job, sketch = NormCheck(len(clients), LENGTH, 10, 1, 16, 2**20, 2**27), Sketcher(seed).sketch
    parts = [split(words, servers) for words, _ in clients]
    weights = [[w - 5 * (servers - 1) for _, w in clients], *[[5] * len(clients)] * (servers - 1)]
    shares = [job.share([sketch([own[i]]) for own in parts], weights[i]) for i in range(servers)]
    return run(job, shares).step.tolist()


def client(values, weight):
    return np.floor(values * weight * UNIT + 0.5).astype(np.int64), encode_weight(weight, 10, 2**27)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_bound_itself_passes_and_1_6_times_it_does_not_at_any_weight(shape):
    norms, weights = [0, 1, 1.6, -50], [2**-10, 1, 2**20]
    clients = [client(norm * SHAPES[shape], weight) for weight in weights for norm in norms]
    assert passes(clients, shape.encode(), 3) == [True, True, False, False] * 3


def test_words_that_wrap_the_ring_are_refused():
    def placed(value, places):
        words = np.zeros(LENGTH, np.uint64)
        words[places] = value
        return words, encode_weight(2**20, 10, 2**27)

    # Each is 0 modulo 2**64 once it is squared, doubled, or added to its like.
    places = [[0], [0, 1], [5, 2053], slice(0, None, 2), slice(None)]
    clients = [placed(value, at) for value in (2**63, 2**62, 3 << 62, 2**52) for at in places]
    assert not any(passes(clients))


def test_a_weight_passes_only_from_0_to_its_cap():
    cap, zeros = encode_weight(2**20, 10, 2**27), np.zeros(LENGTH, np.int64)
    weights = [0, 1, cap, cap + 1, -1, -cap, 2**224, 2**447, 2**447 + cap, 2**447 - 1, 2**384 + 1]
    assert passes([(zeros, w % wide.RING) for w in weights]) == [True] * 3 + [False] * 8


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sketch_keeps_the_norm_as_a_chi_squared_would(shape):
    words = client(SHAPES[shape], 1)[0].view(np.uint64)
    sketches = np.array([Sketcher(bytes([i + 1])).sketch([words]) for i in range(40)])
    ratios = ((sketches.view(np.int64) / UNIT) ** 2).sum(1) / (2 * SKETCH)
    assert ratios.mean() == pytest.approx(1, abs=0.05)
    assert ratios.std() < 1.4 * (2 / SKETCH) ** 0.5
