"""Clients that are sampled, drop out, restart and join late."""

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.serverapp.strategy import FedAdam, FedAvg
from numpy.testing import assert_allclose

from blindsum.crypto.common.errors import MessageError
from blindsum.sim.conformance.tap import copy
from blindsum.strategies import SecureAggregation
from blindsum.strategies.common import read
from blindsum.strategies.common.wire import to_bitmap, to_bytes
from blindsum.strategies.node import NodeStateStore
from blindsum.strategies.node.participant import Participant
from blindsum.strategies.protocol import News
from blindsum.strategies.server.model_sync import ClientModelSync
from support import Federation, clear_mean

CLOSE = {"atol": 1e-4}


def at(federation, round_, action):
    """Act once, as the first message of a round leaves."""
    pending, before = [action], federation.loses

    def loses(party, now, request):
        if now == round_ and pending:
            pending.pop()()
        return before(party, now, request)

    federation.loses = loses


def news(federation, key):
    return [exchange for exchange in federation.tape if key in exchange.asked.get("news", {})]


def unsteady(history, strategy=FedAvg, scheme="flashe"):
    federation = Federation(8, scheme)
    federation.loses = lambda party, round_, request: bool(
        request.get("upload") and np.random.default_rng([party, round_, 1]).random() < 0.25
    )
    federation.run(14, strategy(fraction_train=0.5, fraction_evaluate=0.0), history=history)
    assert len(federation.final) == 8
    return federation


@pytest.mark.parametrize(("history", "snapshots"), [(20, False), (1, True), (3, True)])
def test_sampled_clients_that_drop_out_all_catch_up(history, snapshots):
    federation = unsteady(history)
    assert bool(news(federation, "snapshot")) == snapshots
    assert federation.said("is skipped")
    assert_allclose(federation.model(), federation.expected(), **CLOSE)
    for copies in federation.seen.values():
        assert len({model.tobytes() for model in copies.values()}) == 1


def test_a_snapshot_carries_the_optimisers_state():
    assert np.array_equal(unsteady(1, FedAdam).model(), unsteady(20, FedAdam).model())


def test_the_servers_store_stays_bounded_while_a_client_is_away(monkeypatch):
    sizes, record = [], ClientModelSync.record

    def measured(self, *arguments):
        held = [list(self._sums), list(self._scores), self._snapshot, list(self._unreported)]
        sizes.append(len(to_bytes({"held": held})))
        return record(self, *arguments)

    monkeypatch.setattr(ClientModelSync, "record", measured)
    federation = Federation(4)
    federation.loses = lambda party, round_, request: party == 3 and request["do"] == "step"
    federation.run(24, FedAvg(), history=2)
    assert max(sizes[24:]) <= 1.02 * max(sizes[:24])
    assert len(federation.final) == 4
    assert_allclose(federation.model(), federation.expected(), **CLOSE)


def test_a_damaged_snapshot_is_replaced():
    federation, damaged = Federation(4), []
    federation.loses = lambda party, round_, request: party == 3 and 0 < round_ < 4

    def route(exchange):
        if (
            exchange.asked["do"] != "snapshot"
            or damaged
            or exchange.request.metadata.group_id < "4"
        ):
            return [exchange.reply]
        damaged.append(exchange)
        return [copy(exchange.reply, exchange.answer | {"snapshot": bytes(200)})]

    federation.route = route
    federation.run(5, history=2)
    assert federation.said("does not open")
    assert 3 in federation.seen[5]
    assert_allclose(federation.model(), federation.expected(), **CLOSE)


def keys_and_nonces(federation):
    used = []

    def route(exchange):
        if exchange.asked.get("upload") and exchange.answer:
            seat = federation.grid.store(exchange.party).get("seat")
            used.append((seat["group_key"], seat["party"], *exchange.asked["turn"][:2]))
        return [exchange.reply]

    federation.route = route
    return used


@pytest.mark.parametrize("scheme", ["flashe", "bfv", "plain"])
def test_a_late_joiner_gets_a_key_and_the_model(scheme):
    federation = Federation(5, scheme)
    federation.grid.offline = {0}
    at(federation, 2, federation.grid.offline.clear)
    federation.run(4)
    assert [0 in federation.seen[round_] for round_ in (1, 2, 3, 4)] == [False, False, True, True]
    assert len(federation.final) == 5
    assert_allclose(federation.model(), federation.expected(), **CLOSE)


def test_a_client_that_lost_its_state_rejoins_under_new_keys():
    federation = Federation(5)
    used = keys_and_nonces(federation)
    at(federation, 3, federation.grid.contexts[1].state.clear)
    federation.run(5)
    assert [1 in federation.seen[round_] for round_ in (2, 3, 4)] == [True, False, True]
    before, after = ({key for key, _, r, _ in used if (r > 3) == late} for late in (False, True))
    assert len(before) == len(after) == 1
    assert before != after
    assert len(set(used)) == len(used) == 24
    assert_allclose(federation.model(), federation.expected(), **CLOSE)


def test_an_old_welcome_cannot_reset_a_clients_nonces():
    federation, answers = Federation(3), []

    def route(exchange):
        if exchange.asked.get("upload") and exchange.party == 0:
            own = [old.request for old in federation.tape if old.party == 0]
            answers.extend(map(federation.grid.resend, own[2:] + own))
        return [exchange.reply]

    federation.route = route
    federation.run(1)
    # Only the request for a fresh public key is answered again.
    assert [not answer.has_error() for answer in answers] == [False] * 3 + [True] + [False] * 4
    assert_allclose(federation.model(), clear_mean(range(3), 1), **CLOSE)


@pytest.mark.parametrize("step", ["hello", "deal", "welcome"])
def test_the_leader_may_drop_out_during_set_up(step):
    federation = Federation(4)

    def loses(party, round_, request):
        if party == 0 and request["do"] == step:
            federation.grid.offline.add(0)
        return party in federation.grid.offline

    federation.loses = loses
    federation.run(2)
    assert sorted(federation.final) == [1, 2, 3]
    assert_allclose(federation.model(), sum(clear_mean([1, 2, 3], r) for r in (1, 2)), **CLOSE)


def test_one_damaged_greeting_does_not_shut_a_node_out():
    federation = Federation(4)
    federation.route = lambda exchange: [
        copy(exchange.reply, exchange.answer | {"key": b"short"})
        if len(federation.tape) == 1
        else exchange.reply
    ]
    federation.run(1)
    assert federation.said("length >= 32")
    assert_allclose(federation.model(), clear_mean(range(4), 1), **CLOSE)


def test_a_round_waits_out_a_short_outage(monkeypatch):
    federation = Federation(3)

    def route(exchange):
        if exchange.asked.get("upload") and exchange.asked["turn"][0] == 1 and exchange.party == 2:
            federation.grid.offline.add(2)
        return [exchange.reply]

    federation.route = route
    monkeypatch.setattr("time.sleep", lambda _: federation.grid.offline.clear())
    # The usual timeout is so short that a busy machine could pass it before the first sleep.
    federation.start(SecureAggregation(FedAvg(fraction_evaluate=0.0), seed=0), 2, timeout=60)
    assert_allclose(federation.model(), sum(clear_mean(range(3), r) for r in (1, 2)), **CLOSE)


def test_a_client_opens_neither_a_small_sum_nor_a_second_one():
    federation, forks = Federation(4), []

    def loses(party, round_, request):
        if request["do"] == "finish" and party == 0:
            (entry,), store = request["news"]["sums"], federation.grid.store(0)
            fork = Participant(NodeStateStore(RecordDict(dict(store._state))), store.progress())
            model = fork.model
            small, other = (entry | {"slots": to_bitmap(range(n))} for n in (2, 3))
            with pytest.raises(MessageError, match="fewer than min_clients"):
                model.catch_up(read({"sums": [small]}, News))
            with pytest.raises(MessageError, match="does not open"):
                model.catch_up(read({"sums": [other]}, News))
            model.catch_up(read({"sums": [entry, other]}, News))
            forks.append(model.reports)
        return False

    federation.loses = loses
    federation.run(1)
    assert [len(reports) for reports in forks] == [1]
    assert_allclose(federation.model(), clear_mean(range(4), 1), **CLOSE)


def test_no_node_keeps_a_key_after_the_run():
    federation = Federation(3)
    federation.run(1)
    for party in range(3):
        assert set(federation.grid.contexts[party].state) <= {
            f"blindsum.{name}" for name in ("model", "memory", "progress")
        }
