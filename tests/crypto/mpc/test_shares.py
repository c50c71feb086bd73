from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shares_driver import run, split, summed

from blindsum.crypto.common.errors import ConfigError, MessageError
from blindsum.crypto.masking.falkor import Masking, new_key
from blindsum.crypto.masking.falkor_funnel import Funnel
from blindsum.crypto.mpc import Quotients, mean, split_state, wide
from blindsum.crypto.mpc.arithmetic import blind
from blindsum.crypto.mpc.bits import is_negative, lookup
from blindsum.crypto.mpc.mean import Adaptive, Mean
from blindsum.crypto.mpc.newton import Newton
from blindsum.crypto.mpc.protocol import ShareServer, combine, deal, is_last, result

RULES = ["adam", "yogi", "adagrad"]
NONCE = b"round 1, attempt 1"


def error(found, expected):
    return np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


class Clear:
    def __init__(self, rule, beta1=None, beta2=0.99, tau=1e-3):
        self.rule, self.beta2, self.tau, self.m, self.v = rule, beta2, tau, 0, 0
        self.beta1 = (0 if rule == "adagrad" else 0.9) if beta1 is None else beta1

    def step(self, d):
        if self.rule == "avg":
            return d
        self.m = self.beta1 * self.m + (1 - self.beta1) * d
        if self.rule == "adam":
            self.v = self.beta2 * self.v + (1 - self.beta2) * d**2
        elif self.rule == "yogi":
            self.v = self.v - (1 - self.beta2) * d**2 * np.sign(self.v - d**2)
        else:
            self.v = self.v + d**2
        return self.m / (np.sqrt(self.v) + self.tau)


def one_round(job, update, states=None, samples=100, servers=3, **settings):
    return run(job, split(summed(job, [update], [samples]), servers), states, **settings)


@dataclass
class Probe:
    """Opens what a primitive makes of its input."""

    words: int

    @property
    def outputs(self):
        return self.words

    def state_words(self, rounds):
        return 0

    def noise_units(self):
        return np.ones(self.words)

    def decode(self, opened, rate):
        return opened.view(np.int64)

    def program(self, party, total, state):
        (x,) = yield from blind(party, total)
        return (yield from self.body(party, x)), state


def probe(body, values, servers):
    job = Probe(len(values))
    job.body = body
    return run(job, split(np.array(values), servers)).step.tolist()


POWERS = [2**i + nudge for i in range(62) for nudge in (-1, 0, 1)] + [2**62 - 1]
VALUES = st.lists(st.integers(1 - 2**62, 2**62 - 1), max_size=20)


@given(VALUES, st.integers(2, 5), st.integers(0, 2**52))
def test_scaling_is_off_by_less_than_one(values, servers, numerator):
    def body(party, x):
        yield from ()
        return x.scaled(numerator / 2**52)

    values = values + POWERS + [-x for x in POWERS]
    for x, y in zip(values, probe(body, values, servers), strict=True):
        assert abs(y * 2**52 - x * numerator) < 2**52


@given(VALUES, st.integers(2, 5))
def test_sign_is_exact(values, servers):
    def body(party, x):
        flip, bit = yield from is_negative(x)
        return party.public(flip) + (1 - 2 * flip) * bit.rest

    values = values + POWERS + [-x for x in POWERS] + [-(2**63), 2**63 - 1]
    assert probe(body, values, servers) == [x < 0 for x in values]


@given(VALUES, st.integers(2, 5))
def test_magnitude_is_within_a_factor_of_two(values, servers):
    def body(party, x):
        return (yield from lookup(x, range(63), [[i] for i in range(-1, 63)]))[0]

    values = [abs(x) for x in values] + POWERS
    for x, i in zip(values, probe(body, values, servers), strict=True):
        assert 2**i < 2 * x < 2 ** (i + 2) if x else i == -1


@given(st.lists(st.integers(1, 2**22), min_size=1, max_size=4), st.integers(2, 5))
def test_mean_is_weighted_by_any_hidden_counts(counts, servers):
    job, updates = Mean(30), np.random.default_rng(0).uniform(-8, 8, (len(counts), 30))
    updates[:, :3] = 8, 0, -8
    step = run(job, split(summed(job, updates, counts), servers), rate=0.5).step
    assert np.abs(step - 0.5 * np.average(updates, axis=0, weights=counts)).max() < 1e-6


@pytest.mark.parametrize("rule", ["avg", *RULES])
def test_optimiser_follows_its_clear_version_for_50_rounds(rule):
    rng, scales = np.random.default_rng(1), 10.0 ** np.arange(-5, 1)[:, None]
    job = Mean(2400) if rule == "avg" else Adaptive(2400, rule)
    clear, states, errors, found, expected = Clear(rule), None, [], 0, 0
    for number in range(1, 51):
        update, rate = scales * rng.normal(0.3, 1, (6, 400)), 0.1 / number**0.5
        outcome = one_round(job, update.ravel(), states, int(rng.integers(1, 10**6)), rate=rate)
        states, step = outcome.states, outcome.step.reshape(6, -1)
        target = rate * clear.step(update)
        errors.append(error(step, target))
        found, expected = found + step, expected + target
    assert error(found, expected).max() < 1e-4
    assert np.max(errors) < 1e-4


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("servers", "settings"),
    [
        (2, {"tau": 1e-6}),
        (4, {"beta1": 0.99, "beta2": 0.9999}),
        (5, {"beta1": 0.7, "beta2": 0.6, "tau": 8000}),
    ],
)
def test_updates_at_the_limit_and_sudden_silence_do_not_overflow(rule, servers, settings):
    job, clear, states = Adaptive(4, rule, max_rounds=8, **settings), Clear(rule, **settings), None
    for number in range(8):
        update = np.array([8, -8 * (number < 2), 7.3 * (number == 6), 0.0])
        outcome = one_round(job, update, states, 2**24, servers)
        states = outcome.states
        assert error(outcome.step, clear.step(update)) < 1e-4


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("buffers", [[True, False, True], [True, True, True]])
def test_buffers_take_the_plain_mean(rule, buffers, monkeypatch):
    monkeypatch.setattr(mean, "_BLOCK", 2)
    job, update = Adaptive(3, rule, buffers=np.array(buffers)), np.array([700, 0.2, -0.003])
    expected = np.where(buffers, update, 0.1 * Clear(rule).step(update))
    assert np.allclose(one_round(job, update, rate=0.1).step, expected, rtol=1e-4)


def test_the_state_of_a_whole_vector_goes_on_in_batches():
    buffers, updates = np.arange(7) % 3 == 0, np.random.default_rng(0).normal(size=(2, 7))
    whole, cuts = Adaptive(7, buffers=buffers), [slice(0, 1), slice(1, 5), slice(5, 7)]
    batches = [Adaptive(len(buffers[cut]), buffers=buffers[cut]) for cut in cuts]
    states = one_round(whole, updates[0]).states
    parts = zip(*(split_state(state, whole, batches) for state in states), strict=True)
    steps = [
        one_round(b, updates[1][c], p).step for b, c, p in zip(batches, cuts, parts, strict=True)
    ]
    assert error(np.concatenate(steps), one_round(whole, updates[1], states).step) < 1e-4
    with pytest.raises(MessageError, match="other settings"):
        split_state(states[0], Adaptive(7, buffers=buffers, tau=0.1), batches)


def test_adagrad_stops_where_its_sum_would_overflow():
    job = Adaptive(1, "adagrad", max_rounds=1)
    with pytest.raises(ConfigError, match="max_rounds"):
        one_round(job, np.ones(1), one_round(job, np.ones(1)).states)


@pytest.mark.parametrize(
    "settings",
    [
        {"rule": "sgd"},
        {"tau": 1e-9},
        {"beta1": 0.999},
        {"beta2": 1},
        {"limit": 0},
        {"limit": float("nan")},
        {"max_weight": -1},
        {"buffers": np.zeros(2, bool)},
    ],
)
def test_impossible_settings_are_refused_by_name(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        Adaptive(3, **settings)


@pytest.mark.parametrize("rule", ["avg", "adam"])
def test_noise_is_gaussian_of_the_given_size_and_spares_buffers(rule):
    buffers = np.arange(10_010) < 10
    job = Mean(10_010, buffers=buffers) if rule == "avg" else Adaptive(10_010, buffers=buffers)
    step = one_round(job, np.zeros(10_010), rate=0.1, noise=0.01).step
    assert np.abs(step[buffers]).max() < 1e-6
    assert step[~buffers].std() == pytest.approx(0.01, rel=0.05)
    assert np.mean(np.abs(step[~buffers]) < 0.01) == pytest.approx(0.683, abs=0.03)
    with pytest.raises(ConfigError, match="noise"):
        one_round(job, np.zeros(10_010), noise=1e3)


def system(features, condition):
    rng = np.random.default_rng(features)
    basis = np.linalg.qr(rng.normal(size=(features, features)))[0]
    return basis * np.geomspace(1e5, 1e5 / condition, features) @ basis.T, rng.normal(size=features)


@pytest.mark.parametrize(
    ("features", "condition", "servers", "bound"),
    [(1, 1, 2, 1e-6), (7, 100, 5, 1e-4), (101, 10, 3, 1e-4), (101, 1e4, 3, 5e-3)],
)
def test_newton_step_solves_the_system(features, condition, servers, bound):
    (hessian, step), job = system(features, condition), Newton(features)
    total = job.encode(hessian, hessian @ step)
    assert error(run(job, split(total, servers)).step, step) < bound


@pytest.mark.parametrize(
    ("hessian", "gradient"),
    [
        ([[1, 1], [1, 1]], [0, 0]),
        ([[0, 0], [0, 0]], [1, 1]),
        ([[2, 0], [0, -1]], [1, 1]),
        ([[1, 0], [0, 1e-8]], [1, 1e-8]),
        ([[1, 0], [0, 1e-3]], [1, 0.3]),
        ([[1, 0], [0, 1]], [2**20, 1]),  # Scaling would wrap this gradient to zero.
        ([[2**30, 0], [0, 2**30]], [1, 1]),
    ],
)
def test_newton_raises_rather_than_open_a_wrong_step(hessian, gradient):
    job = Newton(2)
    with pytest.raises(ConfigError, match="stays hidden"):
        run(job, split(4 * job.encode(hessian, gradient), 3))


def test_newton_through_falkor_finds_the_weights_of_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(2)
    rows = rng.normal(size=(5, 200, 6))
    labels = rng.random((5, 200)) < 1 / (1 + np.exp(-rows @ rng.normal(size=6)))
    keys, weights = [{c: new_key() for c in range(5)} for _ in range(3)], np.zeros(6)
    for number in range(6):
        job = Newton(6, penalty=np.ones(6), weights=weights)
        masking = Masking(job.words, b"round %d" % number)
        funnel = Funnel(masking)
        for client, (x, y) in enumerate(zip(rows, labels, strict=True)):
            p = 1 / (1 + np.exp(-x @ weights))
            words = job.encode(x.T * (p * (1 - p)) @ x, x.T @ (p - y))
            funnel.add(masking.upload(client, [own[client] for own in keys], words, clients=None))
        totals = [funnel.to_bytes(), None, None]
        shares = [masking.share(keys[i], funnel.clients, totals[i]) for i in range(3)]
        weights = weights - run(job, shares).step
    model = LogisticRegression(fit_intercept=False, tol=1e-10)
    assert error(weights, model.fit(rows.reshape(-1, 6), labels.ravel()).coef_[0]) < 1e-5


def start(job, update, states=(None,) * 3, **settings):
    parts = deal(job, NONCE, 3).material, split(summed(job, [update], [77]), 3), states
    return [ShareServer(job, NONCE, *own, **settings) for own in zip(*parts, strict=True)]


def test_a_server_rebuilt_for_every_message_answers_as_the_living_one():
    job, update, clear = Adaptive(5, "yogi"), np.linspace(-1, 1, 5), Clear("yogi")
    clear.step(update / 2)
    servers, opened = start(job, update, one_round(job, update / 2).states, noise=1e-5), b""
    while not opened or not is_last(opened):
        rebuilt = ShareServer.replay(job, NONCE, list(servers[2].transcript))
        answers = [server.step(opened) for server in servers]
        assert rebuilt.step(opened) == answers[2]
        opened = combine(answers[::-1])
    assert rebuilt.done
    assert rebuilt.state == servers[2].state
    assert error(result(job, NONCE, opened), clear.step(update)) < 1e-4


@pytest.mark.parametrize("job", [Mean(600), Adaptive(600, "yogi")])
def test_all_that_the_coordinator_sees_before_the_step_is_uniform(job):
    servers, opened, clear = start(job, np.zeros(600)), b"", []
    while not servers[0].done:
        answers = [server.step(opened) for server in servers]
        opened = combine(answers)
        for message in answers if is_last(opened) else [*answers, opened]:
            words = np.frombuffer(message, "<i8", offset=64)
            clear += words[np.abs(words) < 2**24].tolist()
            if words.size >= 600:
                ones = np.unpackbits(words.view(np.uint8)).reshape(-1, 64).mean(0)
                assert np.abs(ones - 0.5).max() < 0.15
    assert not clear


def test_the_division_opens_one_bit_and_otherwise_only_numbers_that_fill_their_ring():
    job = Quotients(1, 0, 3, 2**27)
    shares = [wide.to_limbs(job.encode(weight, [1])) for weight in (0, 0, 6)]
    pairs = zip(deal(job, NONCE, 3).material, shares, strict=True)
    servers, opened, words = [ShareServer(job, NONCE, *own) for own in pairs], b"", []
    while not is_last(opened := combine([server.step(opened) for server in servers])):
        words += np.frombuffer(opened, "<i8", offset=64).tolist()
    assert len(set(words)) == len(words) > 90
    assert [word for word in words if abs(word) < 2**24] == [1]  # The weight is in range.


def test_bad_messages_are_named_and_the_round_goes_on():
    job, update = Adaptive(4, buffers=np.ones(4, bool)), np.arange(4.0)
    servers, others = start(job, update), start(job, update)
    answers, foreign = [s.step() for s in servers], [s.step() for s in others]
    for bad in ([], answers[:2], [*answers[:2], answers[0]], [*answers[:2], foreign[2]]):
        with pytest.raises(MessageError, match="answer"):
            combine(bad)
    first = combine(answers)
    opened = combine([s.step(first) for s in servers])
    for bad in (b"", first, opened[:-8], opened[:9], answers[0], combine(foreign)):
        with pytest.raises(MessageError, match=r"stale|short|foreign"):
            servers[0].step(bad)
    with pytest.raises(MessageError, match="not the last"):
        result(job, NONCE, opened)
    while not is_last(opened):
        opened = combine([s.step(opened) for s in servers])
    assert np.allclose(result(job, NONCE, opened), update, atol=1e-6)


def test_material_and_state_of_another_round_or_server_are_refused():
    job, update, share = Adaptive(2), np.ones(2), np.zeros(3, np.uint64)
    for material, _ in (deal(job, b"round 0", 3), deal(Adaptive(2, tau=0.1), NONCE, 3)):
        with pytest.raises(MessageError, match="material"):
            ShareServer(job, NONCE, material[0], share)
    old = one_round(job, update).states
    new = one_round(job, update, old).states
    for states in (new[::-1], [*new[:2], old[2]], [*new[:2], None]):
        with pytest.raises(MessageError, match="state"):
            one_round(job, update, states)


@pytest.mark.parametrize(
    ("job", "exchanges", "between", "dealt"),
    [
        (Mean(4000), 2, 73, 25),
        (Adaptive(4000), 15, 1300, 910),
        (Adaptive(4000, "yogi"), 20, 1650, 1150),
    ],
)
def test_exchanges_and_bytes_a_value_stay_low(job, exchanges, between, dealt):
    outcome = one_round(job, np.zeros(4000))
    assert outcome.exchanges <= exchanges
    assert outcome.server_bytes <= between * 4000
    assert outcome.dealer_bytes <= dealt * 4000
    assert [len(material) for material in deal(job, NONCE, 3).material[:2]] == [112, 112]
