"""A node's state under `RayGrid`, with threads that copy the context in place of Ray's actors."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
from flwr.app import Message, MetricRecord, RecordDict

from blindsum.sim import LocalGrid, RayGrid


def count(message, context):
    context.state["seen"] = MetricRecord({"n": context.state.get("seen", {"n": 0})["n"] + 1})
    return Message(RecordDict({"seen": context.state["seen"].copy()}), reply_to=message)


class Actors(ThreadPoolExecutor):
    """Each job ends before the next is made, so the outcome does not depend on timing."""

    def submit(self, *job):
        future = super().submit(*job)
        future.exception()
        return future


@pytest.fixture
def grid():
    def process(message, context):
        context = copy.deepcopy(context)
        return (count(message, context), {}), context

    grid = RayGrid(count, 2)
    with Actors(2) as grid._threads:
        grid._process, grid._actors = process, 2
        LocalGrid.__enter__(grid)
        yield grid
        grid.__exit__()


def messages(grid, *parties):
    return [Message(RecordDict(), grid.nodes[party], "query") for party in parties]


def test_each_message_to_a_node_gets_the_state_that_the_last_left(grid):
    replies = grid.send_and_receive(messages(grid, 0, 0, 1, 0))
    assert [reply.content["seen"]["n"] for reply in replies] == [1, 2, 1, 3]
    assert [context.state["seen"]["n"] for context in grid.contexts] == [3, 1]


def test_an_exchange_that_starts_within_another_loses_no_state(grid):
    for _ in grid._stream(messages(grid, 0, 1), timeout=None):
        grid.send_and_receive(messages(grid, 1))
    assert [context.state["seen"]["n"] for context in grid.contexts] == [1, 3]


def test_a_reply_that_nobody_reads_leaves_no_state_as_under_the_local_grid(grid):
    next(grid._stream(messages(grid, 0, 1), timeout=None))
    (reply,) = grid.send_and_receive(messages(grid, 1))
    assert reply.content["seen"]["n"] == 1
