from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAdam, FedAvg

from blindsum.crypto import mpc
from blindsum.crypto.common.errors import MessageError
from blindsum.crypto.common.sealing import Identity
from blindsum.sim import secure_mean
from blindsum.sim.engine.local_grid import LocalGrid
from blindsum.sim.engine.simulation import Simulation
from blindsum.strategies import SecureAggregation, secure_mod
from blindsum.strategies.common.wire import to_bitmap, unwrap
from blindsum.strategies.interface.parameters import PublicParameters, RoundId
from blindsum.strategies.interface.scheme import PartyContext, Update
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.model.optimizer import Optimizer
from blindsum.strategies.protocol.global_model import Model
from blindsum.strategies.schemes.falkor import funnel
from blindsum.strategies.schemes.falkor.scheme import Falkor
from blindsum.strategies.schemes.plain import Plain
from blindsum.tasks.interface.task import Trained
from support import Federation, clear_mean

MODES = [{}, {"open_sum": True}]
OPTIMIZERS = [
    Optimizer(),
    Optimizer("fedadam", 0.03, 0.9, 0.99),
    Optimizer("fedyogi", 0.03, 0.9, 0.99),
    Optimizer("fedadagrad", 0.1),
]
SCALES = {f"w{power}": 10.0**-power for power in range(6)}


def train(arrays, client, round_):
    rng = np.random.default_rng([client, round_])
    new = {name: arrays[name] + scale * rng.standard_normal(40) for name, scale in SCALES.items()}
    return Trained({**arrays, **new}, 100 + 70 * client, {})


def simulated(scheme, optimizer, rounds, resumed=None, loses=None):
    """The simulation after these rounds, with their results in `rounds`."""
    zeros = {name: np.zeros(40) for name in [*SCALES, "frozen"]}
    terms = PublicParameters(Layout.of(zeros), 3, optimizer=optimizer)
    simulation = Simulation(scheme, terms, train, 3, steady=True)
    simulation.rounds, simulation.grid._loses = [], loses or simulation.grid._loses
    simulation.run(resumed or Model.of(terms.layout, zeros), rounds, simulation.rounds.append)
    return simulation


def clear(optimizer, rounds):
    def loses(party, message):
        return int(message.metadata.group_id) not in (0, *rounds)

    return simulated(Plain(), optimizer, range(1, rounds[-1] + 1), loses=loses).model.arrays


def assert_follows(found, expected):
    for name in SCALES:
        # FedAvg's step is blurred by up to 2**-30 a value, which counts at the smallest scale.
        allowed = 1e-4 * np.linalg.norm(expected[name]) + 1e-8
        assert np.linalg.norm(found[name] - expected[name]) < allowed
    assert not found["frozen"].any()


@pytest.mark.parametrize("mode", [*MODES, {"servers": 2}, {"servers": 5}])
@pytest.mark.parametrize("weights", [[0.1, 0.2, 0.3, 0.05], [1, 1, 1, 1], [3e7, 7, 4e7, 5e7]])
def test_mean_and_counters_are_right_for_fractional_and_large_weights(mode, weights):
    values = np.random.default_rng(0).uniform(-16, 16, (4, 50))
    updates = [{"w": v, "frozen": np.zeros(3), "n": np.array(2**62 + 70_001)} for v in values]
    result = secure_mean(updates, "falkor", weights, drop=[1], **mode).value
    expected = np.average(np.delete(values, 1, 0), 0, np.delete(weights, 1))
    np.testing.assert_allclose(result["w"], expected, rtol=3e-7, atol=1e-7)
    assert result["n"] == 2**62 + 70_001
    assert not result["frozen"].any()


@pytest.mark.parametrize("mode", MODES)
def test_what_is_out_of_range_is_counted_or_refused(mode):
    updates = [np.array([0.5, 9, 100])] * 3
    result = secure_mean(updates, "falkor", **mode)
    assert result.clipped == 3
    np.testing.assert_allclose(result.value, [0.5, 9, 16], rtol=1e-6)
    np.testing.assert_allclose(
        secure_mean(updates, "falkor", clip=100, **mode).value, updates[0], 1e-6
    )
    for weight in (1e-6, 1e8, 1e12):
        with pytest.raises(ValueError, match=r"scheme\.max_weight"):
            secure_mean(updates, "falkor", [weight] * 3, **mode)
    for weight in (1e-6, 1e12):
        result = secure_mean(updates, "falkor", [weight] * 3, max_weight=4 * weight, **mode)
        np.testing.assert_allclose(result.value, [0.5, 9, 16], rtol=1e-6)


def test_a_narrow_ring_halves_the_upload_and_rounds_without_bias():
    updates = [np.full(20_000, 1e-6)] * 3
    wide = secure_mean(updates, "falkor", open_sum=True)
    narrow = secure_mean(updates, "falkor", open_sum=True, bits=32, max_weight=1024, seed=0)
    assert narrow.upload_bytes < 0.51 * wide.upload_bytes
    assert narrow.value.mean() == pytest.approx(1e-6, rel=0.1)  # A step is 15 times that.


@pytest.mark.parametrize(
    "settings",
    [{"servers": 1}, {"bits": 32}, {"bits": 60}, {"clip": 0}, {"noise": 1, "open_sum": True}],
)
def test_impossible_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=f"scheme.{next(iter(settings))}"):
        Falkor(**settings)


def test_noise_has_the_given_size():
    value = secure_mean([np.zeros(5000)] * 3, "falkor", noise=0.01).value
    assert value.std() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: optimizer.name)
def test_optimiser_on_shares_follows_the_clear_one_across_a_resumption(optimizer):
    first = simulated(Falkor(servers=2), optimizer, range(1, 3))
    assert first.rounds[0].usage.figures(3, range(3))["helper_bytes"] > 2 * 8 * 280
    second = simulated(Falkor(servers=2), optimizer, range(3, 4), first.state())
    assert_follows(second.model.arrays, clear(optimizer, [1, 2, 3]))


def test_moments_are_adopted_only_from_rounds_that_succeeded():
    def loses(party, message):
        body, round_ = unwrap(message.content).get("body", {}), message.metadata.group_id
        asked[round_] += party == 4 and body.get("do") == "compute"
        if round_ == "1":
            return party == 4 and body.get("do") == "adopt"
        # The other server finishes.
        return (party, round_) == (4, "2") and asked["2"] == asked["1"]

    asked = Counter()
    simulation = simulated(Falkor(servers=2), OPTIMIZERS[1], range(1, 4), loses=loses)
    assert [bool(result.outcome.skipped) for result in simulation.rounds] == [False, True, False]
    assert "optimizer_restarts" not in simulation.rounds[2].report.notes
    assert_follows(simulation.model.arrays, clear(OPTIMIZERS[1], [1, 3]))
    state = simulation.state()
    for server in (4, 3):  # In the end none is left that knows of the earlier rounds.
        state.memories[server].clear()
        (result,) = simulated(Falkor(servers=2), OPTIMIZERS[1], range(4, 5), state).rounds
        assert result.report.notes["optimizer_restarts"] == 1


def test_new_keys_keep_the_moments_that_no_server_was_told_to_adopt():
    whole, cut = (Federation(3, {"name": "falkor", "servers": 2}) for _ in range(2))
    cut.loses = lambda party, round_, request: request.get("body", {}).get("do") == "adopt"
    whole.run(2, FedAdam(fraction_evaluate=0.0))
    cut.run(2, FedAdam(fraction_evaluate=0.0), rotate_every=1)
    np.testing.assert_allclose(cut.model(), whole.model(), atol=1e-3)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("strategy", [FedAvg, FedAdam])
def test_nodes_that_keep_nothing_in_memory_train_and_evaluate(mode, strategy):
    app = ClientApp(mods=[secure_mod])

    def reply(message, context, **records):
        rank = context.node_config["partition-id"]
        metrics = MetricRecord({"num-examples": 1 + rank, "loss": 1e9 * rank, "small": 1e-5})
        return Message(RecordDict({"metrics": metrics, **records}), reply_to=message)

    @app.train()
    def _(message, context):
        return reply(message, context, arrays=ArrayRecord({"w": FlowerArray(np.full(3, 0.5))}))

    app.evaluate()(reply)
    with LocalGrid(app, 3, Falkor(servers=2, **mode).helpers()) as grid:
        secure = SecureAggregation(strategy(), "falkor", servers=2, **mode)
        result = secure.start(grid, ArrayRecord({"w": FlowerArray(np.zeros(3))}), 1)
    step, _ = Optimizer.of(strategy()).step(np.full(3, 0.5), [], 1)
    np.testing.assert_allclose(result.arrays["w"].numpy(), step, rtol=1e-4)
    scores = result.evaluate_metrics_clientapp[1]
    assert (scores["loss"], scores["small"]) == pytest.approx((8e9 / 6, 1e-5), rel=1e-6)


class Parties:
    """Seats with no protocol around them, so that a test can ask what a coordinator would not."""

    turn = RoundId(1, "train", 0)

    def __init__(self, scheme):
        self.scheme, terms = scheme, PublicParameters(Layout.of({"w": np.zeros(64)}), 4)
        identities = [Identity() for _ in range(4 + len(scheme.helpers()))]
        peers = {party: identity.public for party, identity in enumerate(identities)}
        self.seats = [
            PartyContext(terms, p, own, peers, b"run") for p, own in enumerate(identities)
        ]

    def serve(self, party, **request):
        return self.scheme.serve(self.seats[party], self.turn, request)


def order(slots=(0, 1, 2), index=0, **more):
    agenda = {"slots": to_bitmap(slots), "extras": 1, "counts": 0, "transcript": b"", **more}
    return {"agenda": agenda, "jobs": [index], "group": 0}


def start(parties, party, asked):
    """Has a server begin a job with its material."""
    material = parties.serve(7, **asked).sealed[party - 4]
    begin = {"order": asked, "material": material, "after": 0, "totals": [bytes(128)]}
    return parties.serve(party, do="compute", opened=[], start=begin).answers[0][1]


def test_a_server_answers_for_one_large_enough_set_of_clients():
    parties = Parties(Falkor(open_sum=True))
    with pytest.raises(MessageError, match="min_clients"):
        parties.serve(4, do="open", **order([0, 1]))
    parties.serve(4, do="open", **order())
    with pytest.raises(MessageError, match="one set of clients"):
        parties.serve(4, do="open", **order([0, 1, 2, 3]))
    parties = Parties(Falkor())
    start(parties, 5, order())
    with pytest.raises(MessageError, match="one set of clients"):
        start(parties, 5, order([0, 1, 2, 3], 1))


def test_a_server_on_shares_neither_opens_its_share_nor_answers_an_exchange_twice():
    parties = Parties(Falkor())
    begins = [
        {"order": order(), "material": own, "after": 0, "totals": [bytes(128)]}
        for own in parties.serve(7, **order()).sealed
    ]
    with pytest.raises(MessageError, match="foreign"):
        parties.serve(5, do="open", **order())
    with pytest.raises(MessageError, match="does not open"):
        parties.serve(6, do="compute", opened=[], start=begins[1])
    replies = [parties.serve(4 + i, do="compute", opened=[], start=begins[i]) for i in range(3)]
    opened = mpc.combine([reply.answers[0][1] for reply in replies])
    parties.serve(5, do="compute", opened=[(0, opened)])
    with pytest.raises(MessageError, match="stale"):
        parties.serve(5, do="compute", opened=[(0, opened[:-8] + bytes(8))])
    with pytest.raises(MessageError, match="duplicate"):
        parties.serve(5, do="compute", opened=[], start=begins[1])
    with pytest.raises(
        MessageError, match="missing"
    ):  # The weight is not yet known to be in range.
        start(parties, 5, order(index=1))


def test_a_server_checks_the_norms_once_a_round_and_only_under_a_bound():
    with pytest.raises(MessageError, match="no such computation"):
        start(Parties(Falkor()), 5, order(challenge=b"1"))
    parties = Parties(Falkor(norm_bound=1))
    start(parties, 5, order(challenge=b"1"))
    with pytest.raises(MessageError, match="duplicate"):
        start(parties, 5, order(challenge=b"2"))


def test_an_upload_depends_on_the_key_of_every_server():
    parties = Parties(Falkor())

    def upload(seat):
        (step,) = parties.scheme.client(seat, parties.turn).steps()
        reply = step(Update(np.zeros(64), [], 1), {})
        return np.frombuffer(reply.vectors[0][-512:] + reply.row, np.uint64)

    seat = parties.seats[0]
    for server in (4, 5, 6):
        other = replace(seat, peers={**seat.peers, server: Identity().public})
        assert (upload(seat) != upload(other)).all()


def exchanges(federation):
    """How many a run's one round took."""
    return len({e.asked["ask"] for e in federation.tape if e.asked["do"] in ("step", "serve")})


@pytest.mark.parametrize(
    ("strategy", "mode", "count"), [(FedAvg, {}, 10), (FedAdam, {}, 24), (FedAvg, MODES[1], 2)]
)
def test_a_round_with_metrics_takes_few_exchanges(strategy, mode, count):
    federation = Federation(3, {"name": "falkor", "servers": 2, **mode})
    result = federation.run(1, strategy(fraction_evaluate=0.0))
    assert result.train_metrics_clientapp[1]["loss"] == pytest.approx(90.5 / 51)
    assert exchanges(federation) == count


@pytest.mark.parametrize(
    ("strategy", "mode", "count"), [(FedAvg, {}, 11), (FedAdam, {}, 38), (FedAvg, MODES[1], 3)]
)
def test_a_model_of_several_batches_takes_the_same_steps(strategy, mode, count, monkeypatch):
    for job in (mpc.Mean, mpc.Adaptive):
        monkeypatch.setattr(job, "BATCH", 1 << 15)
    monkeypatch.setattr(mpc.Mean, "AT_ONCE", 2)
    rounds, size = (2, 2**15 + 5) if strategy is FedAdam else (1, 2**16 + 5)
    deltas = np.random.default_rng(0).uniform(-0.1, 0.1, (3, size)).astype(np.float32)
    federation = Federation(3, {"name": "falkor", "servers": 2, **mode}, long_lived=rounds > 1)
    federation.initial = {"w": np.zeros(size, np.float32)}
    federation.update = lambda client, round_: deltas[round_] * (1 + client)
    federation.run(rounds, strategy(fraction_evaluate=0.0))
    expected, moments = 0, []
    for round_ in range(1, rounds + 1):
        step, moments = Optimizer.of(strategy()).step(deltas[round_] * 116 / 51, moments, round_)
        expected += step
    np.testing.assert_allclose(federation.model(), expected, atol=1e-5)
    assert exchanges(federation) == rounds * count


@pytest.mark.parametrize(("waiting", "count"), [(2**28, 5), (1000, 8)])
def test_the_funnels_tree_adds_at_its_nodes_level_by_level(waiting, count, monkeypatch):
    monkeypatch.setattr(funnel, "_WAITING_BYTES", waiting)
    scheme = {
        "name": "falkor",
        "servers": 2,
        "open_sum": True,
        "funnel_leaves": 5,
        "funnel_fan_in": 3,
    }
    federation = Federation(8, scheme)
    federation.loses = lambda party, round_, request: party == 4 and request["do"] == "step"
    federation.run(1)
    np.testing.assert_allclose(federation.model(), clear_mean([0, 1, 2, 3, 5, 6, 7], 1), atol=1e-7)
    fed = Counter()
    for exchange in federation.asked("serve"):
        fed[exchange.party] += len(exchange.asked["body"].get("parts", ()))
    # Five leaves, of which the last has no client, two nodes above them, and the root.
    assert [fed[party] for party in range(10, 18)] == [2, 2, 2, 1, 0, 3, 1, 2]
    assert exchanges(federation) == count


def test_a_silent_node_of_the_funnel_costs_a_round_and_gives_no_partial_sum():
    federation = Federation(4, {"name": "falkor", "servers": 2, "funnel_leaves": 2})
    federation.loses = lambda party, round_, request: (party, round_) == (8, 1)
    federation.run(2)
    assert federation.said("Round 1 (train) is skipped")
    np.testing.assert_allclose(federation.model(), clear_mean(range(4), 2), atol=1e-7)
