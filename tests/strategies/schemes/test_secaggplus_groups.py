"""Dropouts can cut SecAgg+'s graph into groups, and the server can unmask each group's sum."""

from contextlib import nullcontext

import numpy as np
import pytest

from blindsum.crypto.common import RunError
from support import Federation, clear_mean


def stage(federation, name):
    return [x for x in federation.asked("step") if x.asked["body"].get("stage") == name]


def ring(federation):
    """The clients in their order around the graph, when each has two neighbours."""
    neighbours = {
        exchange.party: {node - 100 for node in exchange.answer["body"]["flower"]["dsts"]}
        for exchange in stage(federation, "share_keys")
    }
    order = [0]
    while following := neighbours[order[-1]] - set(order):
        order.append(min(following))
    return order


@pytest.mark.parametrize(("leave", "opens"), [((0, 3), False), ((0, 4), True), ((0,), True)])
def test_no_group_below_min_clients_is_unmasked(leave, opens):
    federation = Federation(8, {"name": "secaggplus", "shares": 3, "threshold": 2})
    federation.loses = lambda party, round_, asked: (
        asked.get("upload") and ring(federation).index(party) in leave
    )
    with nullcontext() if opens else pytest.raises(RunError, match="a group of 2 client"):
        federation.run(1)
    assert bool(stage(federation, "unmask")) == opens
    if opens:
        stayed = [client for at, client in enumerate(ring(federation)) if at not in leave]
        np.testing.assert_allclose(federation.model(), clear_mean(stayed, 1), atol=2e-5)
