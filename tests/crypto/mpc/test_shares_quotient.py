from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shares_driver import divided

from blindsum.crypto.common.errors import ConfigError, InputError
from blindsum.crypto.mpc import Quotients


def divide(job, weights, rows, servers):
    pairs = zip(weights, rows, strict=True)
    return divided(job, [job.encode(w, list(map(Fraction, row))) for w, row in pairs], servers)


@given(
    st.lists(
        st.tuples(st.floats(2**-3, 2**27), st.integers(-(2**64), 2**64), st.floats(-1e30, 1e30)),
        min_size=1,
        max_size=9,
    ),
    st.integers(2, 4),
)
def test_means_of_any_size_are_right_for_any_weights(clients, servers):
    weights, rows = [client[0] for client in clients], [client[1:] for client in clients]
    means = divide(Quotients(2, 1, len(clients), 2**27), weights, rows, servers).step
    for column, bits in enumerate((10, 40)):
        exact = sum(Fraction(c[0]) * Fraction(c[1 + column]) for c in clients)
        exact /= sum(map(Fraction, weights))
        assert abs(means[column] - exact) <= Fraction(1, 2**bits) + abs(exact) / 2**90


@pytest.mark.parametrize("clients", [3, 1000, 2**20])
@pytest.mark.parametrize("weight", [2**-3, 1 / 3, 12345, 2**27])
def test_the_division_takes_seven_exchanges_whatever_the_clients_and_the_weight(clients, weight):
    outcome = divide(Quotients(1, 1, clients, 2**27, bounded=True), [weight], [[2**64 + 1]], 3)
    assert (outcome.exchanges, round(outcome.step[0])) == (7, 2**64 + 1)


def test_too_little_weight_and_too_large_a_metric_are_refused():
    job = Quotients(1, 0, 3, 2**27)
    with pytest.raises(ConfigError, match="max_weight"):
        divide(job, [1e-9] * 3, [[1]] * 3, 2)
    with pytest.raises(InputError, match="metric"):
        job.encode(1, [Fraction(1e39)])


@pytest.mark.parametrize(
    "weights", [[0], [1024, 1024], [1000] * 50, *([1024] * n + [100] for n in (64, 65, 128))]
)
def test_no_samples_or_too_many_raise_before_anything_is_opened(weights):
    job = Quotients(0, 0, len(weights), 1024, bounded=True)
    with pytest.raises(ConfigError, match="max_weight"):
        divide(job, weights, [[]] * len(weights), 2)
