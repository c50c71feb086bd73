"""`LocalGrid` beside the grid of Flower's own simulation."""

import os

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.constant import TaskType
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.grid import InMemoryGrid

from blindsum.sim import LocalGrid, RayGrid
from blindsum.strategies import SecureAggregation, secure_mod
from blindsum.strategies.server.transport import Transport


def make_app(mods=()):
    app = ClientApp(mods=list(mods))

    @app.query()
    def query(message, context):
        context.state["asked"] = ConfigRecord()
        if context.node_config["partition-id"] == 1:
            raise ZeroDivisionError("division by zero")
        return Message(RecordDict({"config": ConfigRecord(context.run_config)}), reply_to=message)

    @app.query("forgetful")
    def forgetful(message, context):
        pass

    @app.train()
    def train(message, context):
        arrays, metrics = ArrayRecord([np.ones(4, np.float32)]), MetricRecord({"num-examples": 1})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    return app


def ask(nodes, kind="query"):
    return [Message(RecordDict(), node, kind) for node in nodes]


def asked(grid):
    return ["asked" in context.state for context in grid.contexts]


def test_the_run_config_reaches_every_node_and_the_run_with_dotted_keys():
    flat = {"rate": 0.1, "model.name": "cnn"}
    with LocalGrid(
        make_app(), 1, ["dealer"], run_config={"rate": 0.1, "model": {"name": "cnn"}}
    ) as grid:
        (reply,) = grid.send_and_receive(ask(grid.nodes[:1]))
    assert dict(reply.content["config"]) == flat
    grid.contexts[0].run_config.clear()
    assert grid.contexts[1].run_config == grid.run.override_config == flat


def test_a_run_config_that_flower_could_not_send_is_refused_by_its_key():
    with pytest.raises(ValueError, match="layers"):
        LocalGrid(make_app(), 1, run_config={"layers": [1, 2]})


def test_every_node_has_run_when_the_list_of_replies_is_returned():
    with LocalGrid(make_app(), 3) as grid:
        messages = ask(grid.nodes)
        replies = grid.send_and_receive(iter(messages))
    assert asked(grid) == [True] * 3
    assert isinstance(replies, list)
    assert [reply.has_error() for reply in replies] == [False, True, False]
    assert [(r.metadata.src_node_id, r.metadata.reply_to_message_id) for r in replies] == [
        (m.metadata.dst_node_id, m.metadata.message_id) for m in messages
    ]


def test_a_program_of_the_first_release_may_still_call_next_on_the_replies():
    with LocalGrid(make_app(), 1) as grid:
        replies = grid.send_and_receive(ask(grid.nodes))
    assert next(replies).metadata.src_node_id == grid.nodes[0]
    assert next(replies, None) is None


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("query", "<class 'ZeroDivisionError'>:<'division by zero'>"),
        ("evaluate", "No evaluate function registered"),
        ("query.forgetful", "returned NoneType, not a Message"),
    ],
)
def test_an_app_that_fails_gives_a_supernodes_error_reply(kind, reason):
    with LocalGrid(make_app(), 2) as grid:
        (sent,) = grid.send_and_receive(ask(grid.nodes[1:], kind))
        (pulled,) = grid.pull_messages(grid.push_messages(ask(grid.nodes[1:], kind)))
    for reply in (sent, pulled):
        assert reply.error.code == ErrorCode.CLIENT_APP_RAISED_EXCEPTION
        assert reason in reply.error.reason


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_ray_gives_the_same_replies_and_keeps_the_same_state():
    outcomes = []
    for kind in (LocalGrid, RayGrid):
        with kind(make_app(), 2, run_config={"rate": 0.1}) as grid:
            good, bad = replies = grid.send_and_receive(ask([*grid.nodes, 5]))
        outcomes.append((type(replies), dict(good.content["config"]), vars(bad.error), asked(grid)))
    assert outcomes[0] == outcomes[1]


def test_the_simulators_grid_lets_an_exception_through():
    with LocalGrid(make_app(), 2, _strict=True) as grid, pytest.raises(ZeroDivisionError):
        grid.send_and_receive(ask(grid.nodes))


@pytest.fixture
def flowers():
    factory = LinkStateFactory(":flwr-in-memory:", NoOpFederationManager(), ObjectStoreFactory())
    return InMemoryGrid(factory)


def test_a_message_to_an_unknown_node_is_logged_and_dropped_as_in_flowers_grid(flowers, caplog):
    with LocalGrid(make_app(), 2) as ours:
        unknown = [ours.nodes[0] - 1, ours.nodes[-1] + 1]
        run = flowers.state.create_run(
            None, None, None, {}, "federation", None, None, TaskType.SERVER_APP
        )
        flowers.state.run_ids[ours.run.run_id] = flowers.state.run_ids[run]
        flowers._run = ours.run
        for grid in (flowers, ours):
            caplog.clear()
            assert grid.push_messages(ask(unknown)) == []
            assert grid.send_and_receive(ask(unknown)) == []
            assert caplog.messages == [
                f"Invalid destination node ID for Message: {node}" for node in unknown * 2
            ]
    assert asked(ours) == [False, False]


def test_create_message_makes_what_flowers_grid_makes(flowers):
    with LocalGrid(make_app(), 1) as ours:
        made = [g.create_message(RecordDict(), "query", 100, "7", 60.0) for g in (ours, flowers)]
    first, second = (vars(message.metadata) | {"_created_at": 0} for message in made)
    assert first == second


def test_get_nodes_lists_every_node_as_online():
    grid = LocalGrid(make_app(), 2, ["dealer"])
    assert [(n.node_id, n.status) for n in grid.get_nodes()] == [(n, "online") for n in grid.nodes]


def test_the_protocol_reads_each_reply_before_the_next_node_runs():
    with LocalGrid(make_app(), 3) as grid:
        transport, delivered = Transport(grid, "run", 1.0), []
        transport.reject = lambda node, reason: delivered.append(grid._messages.total())
        transport.exchange(grid.nodes, lambda node: {}, lambda node, packet: None)
    assert delivered == [1, 2, 3]


@pytest.mark.parametrize("way", ["subclass", "wrapper", "patch"])
def test_whoever_replaces_send_and_receive_sees_all_of_the_protocols_replies(way):
    seen = []

    def watch(messages, *, timeout=None):
        for reply in LocalGrid.send_and_receive(grid, messages):
            seen.append(reply)
            yield reply

    class Subclass(LocalGrid):
        def send_and_receive(self, messages, *, timeout=None):
            return watch(messages)

    class Wrapper:
        send_and_receive = staticmethod(watch)

        def __getattr__(self, name):
            return getattr(grid, name)

    with (Subclass if way == "subclass" else LocalGrid)(make_app([secure_mod]), 3) as grid:
        if way == "patch":
            grid.send_and_receive = watch
        strategy = SecureAggregation(FedAvg(fraction_evaluate=0), "flashe")
        initial = ArrayRecord([np.zeros(4, np.float32)])
        strategy.start(Wrapper() if way == "wrapper" else grid, initial, num_rounds=1)
    assert len(seen) == grid._messages.total() > 0


def test_the_protocol_pulls_one_reply_at_a_time_from_flowers_grids_until_the_timeout(flowers):
    with LocalGrid(make_app(), 4) as nodes:
        nodes._loses = lambda party, message: party == 3
        late = []  # The first reply is not there at the first poll.

        def pull(ids):
            late.extend(ids)
            return nodes.pull_messages(ids) if len(late) > 1 else []

        flowers.push_messages, flowers.pull_messages = nodes.push_messages, pull
        transport, left = Transport(flowers, "run", 0.15), []
        transport.reject = lambda node, reason: left.append((node, len(nodes._replies)))
        transport.exchange(nodes.nodes, lambda node: {}, lambda node, packet: None)
    assert left == [(nodes.nodes[1], 2), (nodes.nodes[2], 1), (nodes.nodes[0], 0)]


def test_a_pulled_message_that_answers_nothing_costs_no_node_its_reply(flowers):
    with LocalGrid(make_app(), 1) as nodes:
        strays, heard = ask(nodes.nodes), []
        flowers.push_messages = nodes.push_messages
        flowers.pull_messages = lambda ids: [strays.pop()] if strays else nodes.pull_messages(ids)
        transport = Transport(flowers, "run", 5)
        transport.reject = lambda node, reason: heard.append(node)
        transport.exchange(nodes.nodes, lambda node: {}, lambda node, packet: None)
    assert heard[1:] == nodes.nodes
