"""Known answers, from dp-accounting 0.6.0 on orders 2 to 256, and Opacus as a second opinion."""

import math
import os

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld
from scipy.special import ive

from blindsum.crypto.common import ConfigError
from blindsum.crypto.privacy import skellam_rdp
from blindsum.strategies.privacy import Privacy, accountant

slow = pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
ROW = {"unit": "row", "batch_size": 1, "lr": 1}
KNOWN = [
    (1, 1, 1, 4.752728, 4.37718),
    (5, 1, 100, 10.801691, 9.99726),
    (5 * math.sqrt(0.7), 1, 100, 13.373120, 12.48127),
    (1, 0.1, 100, 7.972922, 7.04663),
    (1, 1, 100, 110.126631, 91.81729),
]


@pytest.mark.parametrize(("multiplier", "sampling", "rounds", "by_rdp", "by_pld"), KNOWN)
def test_epsilon_has_the_known_answers(multiplier, sampling, rounds, by_rdp, by_pld):
    privacy = Privacy(epsilon=1, sampling=sampling, multiplier=multiplier, **ROW)
    assert privacy.spent(rounds) == pytest.approx(by_rdp, abs=1e-6)


def test_skellam_noise_has_the_known_answer():
    divergences = 100 * skellam_rdp(np.array(accountant.ORDERS), 4, 4, 400)
    assert accountant.epsilon_of(divergences, 1e-5) == pytest.approx(10.817941, abs=1e-6)


@slow
@pytest.mark.parametrize(("multiplier", "sampling", "rounds", "by_rdp", "by_pld"), KNOWN)
def test_the_tight_epsilon_is_below_it(multiplier, sampling, rounds, by_rdp, by_pld):
    event = GaussianDpEvent(multiplier)
    event = PoissonSampledDpEvent(sampling, event) if sampling < 1 else event
    tight = pld.PLDAccountant(value_discretization_interval=1e-3).compose(event, rounds)
    assert by_rdp > tight.get_epsilon(1e-5) == pytest.approx(by_pld, rel=2e-5)


@slow
def test_the_tight_epsilon_of_skellam_noise_is_below_it():
    logs = [{k + shift: math.log(ive(k, 400)) for k in range(-250, 251)} for shift in (0, 4)]
    tight = pld.privacy_loss_distribution.from_two_probability_mass_functions(
        *logs, value_discretization_interval=1e-5
    )
    assert tight.self_compose(100).get_epsilon_for_delta(1e-5) == pytest.approx(9.99684, rel=1e-4)


@pytest.mark.parametrize(
    ("epsilon", "rounds", "sampling"), [(8, 50, 1), (0.5, 1, 1), (3, 400, 0.02)]
)
def test_calibrated_noise_spends_the_epsilon_by_opacus_too(epsilon, rounds, sampling):
    from opacus.accountants.analysis import rdp

    privacy = Privacy(epsilon=epsilon, sampling=sampling, **ROW).calibrated(rounds)
    orders = list(accountant.ORDERS)
    found = rdp.compute_rdp(
        q=sampling, noise_multiplier=privacy.multiplier, steps=rounds, orders=orders
    )
    theirs, _ = rdp.get_privacy_spent(orders=orders, rdp=found, delta=1e-5)
    assert epsilon * (1 - 1e-4) < theirs <= epsilon


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epsilon": 0}, "privacy.epsilon must"),
        ({"epsilon": math.nan}, "privacy.epsilon must"),
        ({"epsilon": "8"}, "privacy.epsilon must"),
        ({"epsilon": 1e-9, "delta": 1e-15}, "No noise gives"),
        ({"delta": 0}, "privacy.delta must"),
        ({"delta": 1}, "privacy.delta must"),
        ({"clip": -1}, "privacy.clip must"),
        ({"honest": 0}, "privacy.honest must"),
        ({"noise": "lokal"}, "Did you mean 'local'"),
        ({"unit": "rows"}, "Did you mean 'row'"),
        ({"epsilom": 1}, "Did you mean 'epsilon'"),
        ({"multiplier": 1}, "Unknown privacy=client setting"),
        ({"sampling": 0.1}, "Unknown privacy=client setting"),
        ({"unit": "row", "lr": 1}, "needs privacy.sampling and privacy.batch_size"),
    ],
)
def test_a_bad_setting_is_refused_by_name(given, message):
    with pytest.raises(ConfigError, match=message):
        Privacy.of({"unit": "client", "epsilon": 8} | given).calibrated(1)
