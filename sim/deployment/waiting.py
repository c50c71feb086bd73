"""A ServerApp's wait for its sites."""

import time

from flwr.serverapp import Grid

from ...crypto.common import ConfigError
from ..common import say


def wait_for_nodes(grid: Grid, count: int, timeout: float) -> list[int]:
    deadline, seen = time.monotonic() + timeout, None
    while len(nodes := list(grid.get_node_ids())) < count:
        connected = f"{len(nodes)} of the {count} nodes are connected."
        if time.monotonic() > deadline:
            raise ConfigError(f"After {timeout:g} s, {connected}")
        if connected != seen:
            say(f"Waiting: {(seen := connected)}")
        time.sleep(1)
    return nodes
