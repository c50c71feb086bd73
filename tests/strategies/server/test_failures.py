"""No model is wrong in silence, and a failure looks like one."""

import math

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp.strategy import FedAdam, FedAvg
from numpy.testing import assert_allclose, assert_array_equal

from blindsum.sim import LocalGrid, secure_mean
from blindsum.sim.conformance.tap import copy
from blindsum.strategies import SecureAggregation, secure_mod
from blindsum.strategies.protocol import registry
from support import Federation, clear_mean, update, weight

CLOSE = {"atol": 1e-4}
SMALL = {"key_bits": 512, "insecure": True}


def trained(initial, train, scheme="flashe", strategy=FedAvg, rounds=1):
    """The final arrays of an app whose three clients run `train(arrays, client)`."""
    final = {}
    mod = secure_mod.configure(accept=scheme, on_model=lambda arrays, _: final.update(arrays))
    app = ClientApp(mods=[mod])

    @app.train()
    def _(message, context):
        given = {name: array.numpy() for name, array in message.content["arrays"].items()}
        new = train(given, context.node_config["partition-id"])
        arrays = ArrayRecord({name: Array(array) for name, array in new.items()})
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 5})})
        return Message(content, reply_to=message)

    record = ArrayRecord({name: Array(array) for name, array in initial.items()})
    with LocalGrid(app, 3, registry.build(scheme).helpers()) as grid:
        SecureAggregation(strategy(fraction_evaluate=0.0), scheme).start(grid, record, rounds)
    return {name: array.numpy() for name, array in final.items()}


@pytest.mark.parametrize("heavy", ["weight", "update"])
@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        ("flashe", {"bits": 8}),
        ("flashe", {"bits": 8, "sparsity": 0.5}),
        ("bfv", {"bits": 8}),
        ("ckks", {}),
        ("batchcrypt", {"bits": 8, **SMALL}),
    ],
)
def test_a_round_whose_steps_a_departed_client_set_is_skipped(scheme, settings, heavy):
    federation = Federation(4, scheme, insecure=True)
    federation.weight = lambda client: 50_000 if (client, heavy) == (3, "weight") else 100
    federation.update = lambda c, r: (
        update(c, r) * (500 if (c, r, heavy) == (3, 1, "update") else 1)
    )
    federation.loses = lambda party, round_, request: bool(
        (party, round_) == (3, 1) and request.get("upload")
    )
    federation.run(2, **settings)
    assert federation.said("Round 1 (train) is skipped")
    assert not np.any(federation.seen[2][0])
    assert len(federation.final) == 4
    assert not federation.said("new keys")


@pytest.mark.parametrize("scheme", ["flashe", "batchcrypt"])
def test_a_round_that_a_light_client_leaves_keeps_the_survivors_bound(scheme):
    weights = [100, 100, 100, 50_000]
    federation = Federation(4, scheme, insecure=True)
    federation.weight = weights.__getitem__
    federation.loses = lambda party, round_, request: party == 0 and bool(request.get("upload"))
    federation.run(1, bits=12, **SMALL if scheme == "batchcrypt" else {})
    mean = np.average([update(client, 1) for client in (1, 2, 3)], axis=0, weights=weights[1:])
    assert_allclose(federation.model(), mean, atol=8 * 0.1 / 2047)


def test_clipping_is_logged():
    federation = Federation(3, "falkor")
    federation.update = lambda client, round_: np.float32(300)
    federation.run(1)
    assert federation.said("120 values were clipped")


@pytest.mark.parametrize("scheme", ["plain", "flashe", "ckks"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_largest_float_has_a_finite_mean(scheme, dtype):
    top = np.finfo(dtype).max
    updates = [np.resize(np.array([top, -top], dtype), 5000)] * 3
    assert_allclose(secure_mean(updates, scheme, seed=0).value, updates[0], rtol=1e-3)


@pytest.mark.parametrize("scheme", ["plain", "flashe"])
@pytest.mark.parametrize(("dtype", "eta"), [("float32", 1e300), ("float16", 1e9)])
def test_a_step_that_overflows_ends_the_run(scheme, dtype, eta):
    def strategy(**settings):
        return FedAdam(eta=eta, **settings)

    with pytest.raises(ValueError, match=r"optimizer\.eta"):
        trained({"w": np.zeros(4, dtype)}, lambda given, _: {"w": given["w"] + 1}, scheme, strategy)


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("reply", [[0.3, 1.2, 5.1], [0, 1, 300]])
def test_replies_that_an_integer_tensor_cannot_hold_are_refused(size, reply):
    with pytest.raises(ValueError, match="tensor 'w' started as int8"):
        trained({"w": np.zeros(size, np.int8)}, lambda *_: {"w": np.resize(reply, size)})


@pytest.mark.parametrize(
    "name",
    ["bn/moving_variance", "bn/moving_variance:0", "batch_stats/Norm_0/var", "bn1._variance"],
)
def test_a_variance_takes_the_plain_mean_under_any_frameworks_name(name):
    initial = {name: np.full(8, 0.05, np.float32)}
    final = trained(initial, lambda given, _: {name: given[name] * 0.5}, strategy=FedAdam, rounds=3)
    assert_allclose(final[name], 0.05 / 8, rtol=1e-3)


def test_a_variance_with_no_name_is_named_when_it_turns_negative(caplog):
    initial = {"7": np.full(8, 0.05, np.float32)}
    trained(initial, lambda given, _: {"7": given["7"] * 0.5}, "plain", FedAdam, rounds=3)
    assert "positive tensor '7' negative" in caplog.text


@pytest.mark.parametrize("scheme", ["plain", "flashe", "ckks", "falkor"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_constant_that_is_not_finite_is_kept(scheme, dtype):
    mask = np.array([0, -np.inf, np.nan, np.inf], dtype)
    final = trained({"mask": mask}, lambda given, _: {"mask": given["mask"] + dtype(1)}, scheme)
    assert_allclose(final["mask"], mask + 1, rtol=1e-3)


@pytest.mark.parametrize("scheme", ["plain", "flashe", "falkor"])
def test_a_run_in_which_every_client_fails_raises_and_hands_out_no_model(scheme):
    federation = Federation(3, scheme)
    federation.update = lambda client, round_: np.float32("nan")
    with pytest.raises(ValueError, match=r"No round changed the model.*holds NaN"):
        federation.run(2)
    assert not federation.final


@pytest.mark.parametrize("rotate", [None, 1])
@pytest.mark.parametrize("when", ["step", "finish"])
def test_a_model_that_all_clients_have_lost_ends_the_run(when, rotate):
    federation, restarted = Federation(3), set()

    def loses(party, round_, request):
        if (round_, request["do"]) == (3, when) and party not in restarted:
            restarted.add(party)
            federation.grid.contexts[party].state.clear()
        return False

    federation.loses = loses
    with pytest.raises(ValueError, match="Every client has lost its state"):
        federation.run(3, rotate_every=rotate)
    assert not federation.final


@pytest.mark.parametrize("scheme", ["bfv", "ckks", "flhhe"])
def test_another_version_of_tenseal_is_refused_at_set_up(scheme):
    from blindsum.strategies.common.wire import from_bytes, to_bytes

    def alter(party, request):
        session = from_bytes(request["session"])
        return request | {"session": to_bytes(session | {"libraries": {"TenSEAL": "0.3.1"}})}

    federation = Federation(3, scheme)
    federation.alter = lambda party, request: (
        alter(party, request) if "session" in request else None
    )
    with pytest.raises(ValueError, match=r"has TenSEAL 0\.3\.\d+ and the server has 0\.3\.1\."):
        federation.run(1)


@pytest.mark.parametrize("setting", ["min_train_nodes", "min_available_nodes"])
def test_too_few_nodes_for_the_strategy_end_the_run(setting):
    with pytest.raises(ValueError, match=f"4 clients joined, and {setting} is 10"):
        Federation(4).run(1, FedAvg(**{setting: 10}))


def test_nodes_that_lack_the_mod_are_asked_about_it():
    app = ClientApp()

    @app.train()
    def _(message, context):
        try:
            return Message(RecordDict({"arrays": message.content["arrays"]}), reply_to=message)
        except KeyError as error:  # A SuperNode words it so.
            return Message(Error(1, f"{type(error)}:<'{error}'>"), reply_to=message)

    with LocalGrid(app, 3) as grid, pytest.raises(ValueError, match="have secure_mod"):
        SecureAggregation(FedAvg()).start(grid, ArrayRecord([np.zeros(2)]), 1)


def test_helpers_count_as_available_nodes_and_not_as_training_ones():
    scheme = {"name": "falkor", "servers": 2, "open_sum": True}
    federation = Federation(4, scheme)
    federation.run(1, FedAvg(min_available_nodes=6))
    np.testing.assert_allclose(federation.final[0], clear_mean(range(4), 1), atol=1e-4)
    for setting, least in ("min_available_nodes", 7), ("min_train_nodes", 5):
        with pytest.raises(ValueError, match=rf"2 helper\(s\) joined, and {setting} is {least}"):
            Federation(4, scheme).run(1, FedAvg(**{"min_available_nodes": 6, setting: least}))


def test_a_round_with_fewer_nodes_than_the_strategy_wants_says_so():
    federation = Federation(4)

    def route(exchange):
        if exchange.party == 3 and exchange.asked.get("upload"):
            federation.grid.offline.add(3)
        return [exchange.reply]

    federation.route = route
    federation.run(2, FedAvg(min_train_nodes=4, fraction_evaluate=0.0))
    assert federation.said("Round 2 has 3 clients, and min_train_nodes is 4")


@pytest.mark.parametrize("scheme", ["plain", "flashe", "falkor", "secaggplus"])
def test_a_metric_that_is_nan_at_one_site_is_the_mean_of_the_others(scheme):
    federation = Federation(4, scheme)
    federation.metrics = lambda client, round_: {
        "auroc": math.nan if client == 1 else client / 4,
        "recall": [client / 8, math.inf if client == 0 else 0.5, math.nan],
    }
    metrics = federation.run(1).train_metrics_clientapp[1]
    assert_allclose(federation.model(), clear_mean(range(4), 1), **CLOSE)
    auroc = np.average([0, 0.5, 0.75], weights=[weight(client) for client in (0, 2, 3)])
    recall = np.average(np.arange(4) / 8, weights=list(map(weight, range(4))))
    assert_allclose([metrics["auroc"], *metrics["recall"]], [auroc, recall, 0.5, math.nan], 1e-6)


def test_a_metric_that_too_few_sites_have_is_not_opened():
    federation = Federation(4)
    federation.metrics = lambda client, round_: {"auroc": 0.7 if client < 2 else math.nan}
    assert math.isnan(federation.run(1).train_metrics_clientapp[1]["auroc"])


def test_an_error_in_evaluate_keeps_the_training_metrics(monkeypatch):
    monkeypatch.setattr(Federation, "_evaluate", lambda *_: 1 / 0)
    result = Federation(4).run(3, FedAvg())
    assert list(result.train_metrics_clientapp) == [1, 2, 3]


@pytest.mark.parametrize("history", [1, 8])
def test_every_round_of_sampled_clients_has_its_metrics(history):
    strategy = FedAvg(fraction_train=0.2, fraction_evaluate=0.2)
    result = Federation(20).run(12, strategy, history=history)
    assert list(result.train_metrics_clientapp) == list(range(1, 13))
    assert list(result.evaluate_metrics_clientapp) == list(range(1, 13))


@pytest.mark.parametrize("scheme", ["flashe", "falkor"])
def test_one_lost_save_costs_a_site_one_round_at_most(scheme):
    count = len([e for e in lossy(scheme, -1).tape if e.party == 1])
    for which in range(count):
        federation = lossy(scheme, which)
        uploads = [e for e in federation.asked("step") if e.party == 1 and e.asked["upload"]]
        assert sum(bool(upload.answer) for upload in uploads) >= 3, which
        assert len(federation.final) == 4
        assert_allclose(federation.model(), federation.expected(), **CLOSE)


def lossy(scheme, which):
    """Client 1 answers this message, and its state is then as it was before."""
    federation, before = Federation(4, scheme), []
    state = federation.grid.contexts[1].state

    def loses(party, round_, request):
        before.extend([dict(state)] * (party == 1))
        return False

    def route(exchange):
        if exchange.party == 1 and len(before) - 1 == which:
            state.clear()
            state.update(before[-1])
        return [exchange.reply]

    federation.loses, federation.route = loses, route
    federation.run(4, **{"open_sum": True} if scheme == "falkor" else {})
    return federation


def test_a_dead_node_is_logged_under_its_own_id():
    federation = Federation(4)

    def route(exchange):
        if exchange.party != 2 or not exchange.asked.get("upload"):
            return [exchange.reply]
        reply = Message(Error(ErrorCode.NODE_UNAVAILABLE, "it is gone"), reply_to=exchange.request)
        reply.metadata.__dict__["_src_node_id"] = SUPERLINK_NODE_ID
        return [copy(reply)]

    federation.route = route
    federation.run(1)
    assert federation.said(f"node {federation.grid.nodes[2]}: the SuperLink answers for it")


@pytest.mark.parametrize("scheme", ["flashe", "falkor"])
def test_a_damaged_download_is_sent_again(scheme):
    federation, damaged = Federation(3, scheme), []
    carry = federation.grid._carry

    def damaging(message, counter, party):
        arrived = carry(message, counter, party)
        second_round = (party, message.metadata.group_id) == (1, "2")
        if second_round and not damaged:
            part = max(
                arrived.content["blindsum"].values(), key=lambda a: a.stype == "raw" and len(a.data)
            )
            part.data = part.data[:-1] + bytes([part.data[-1] ^ 64])
            damaged.append(part)
        return arrived

    federation.grid._carry = damaging
    federation.run(2)
    assert federation.said("damaged message")
    assert_array_equal(federation.seen[2][1], federation.seen[2][0])
    assert_allclose(federation.model(), sum(clear_mean(range(3), r) for r in (1, 2)), **CLOSE)
