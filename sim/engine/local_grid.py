"""The default engine: a Flower Grid whose nodes run in this process, one message at a time."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from ...strategies.common import log, stage
from ...strategies.protocol import ROLE
from . import flower

_RUN_ID = 1
_FIRST_NODE = 100  # Flower keeps the lowest ids for itself.
App = Callable[[Message, Context], Message]


class _Replies(list[Message]):
    """Release 0.1 gave an iterator, so its programs may call `next`."""

    def __next__(self) -> Message:
        if not self:
            raise StopIteration
        return self.pop(0)


class LocalGrid(Grid):
    """Counts each message at its serialised size, and delivers a copy that shares only its bytes.

    Use it in a `with` block. Party i is node `nodes[i]`: the clients first, then the helpers.

    Args:
        run_config: For each node's `Context`, and `run.override_config`. Nested tables get dotted
            keys, as those of an app's pyproject.toml do.
    """

    _takes_turns = True  # So the process's CPU time is that of the one party at work.

    def __init__(
        self,
        app: App,
        clients: int,
        helpers: Sequence[str] = (),
        *,
        run_config: Mapping[str, Any] | None = None,
        _strict: bool = False,  # The app is blindsum's own, so its exceptions reach the caller.
    ) -> None:
        self._app = app if _strict else partial(flower.answer, app)
        config = flower.flatten_dict(dict(run_config or {}))
        self._run = replace(flower.Run.create_empty(_RUN_ID), override_config=config)
        self.nodes = list(range(_FIRST_NODE, _FIRST_NODE + clients + len(helpers)))
        self.contexts = [
            Context(
                _RUN_ID,
                node,
                {"partition-id": party, "num-partitions": clients},
                RecordDict(),
                dict(config),
            )
            for party, node in enumerate(self.nodes)
        ]
        for context, role in zip(self.contexts[clients:], helpers, strict=True):
            context.node_config[ROLE] = role
        # Says whether a message to a party is lost.
        self._loses: Callable[[int, Message], bool] = lambda party, message: False
        self._before_exchange: Callable[[], None] = lambda: None
        self._sent: Counter[int] = Counter()  # Bytes by party, until somebody clears them.
        self._received: Counter[int] = Counter()
        self._messages: Counter[int] = Counter()  # Delivered, by party.
        self._clients, self._exchange = clients, 0
        self._with_helpers: set[int] = set()  # The exchanges that reached a helper.
        self._ids = (f"{serial:064x}" for serial in itertools.count(1))  # As long as Flower's.
        self._replies: dict[str, Message] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(flower.as_server(_RUN_ID))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def set_run(self, run: flower.Run) -> None:
        self._run = run

    @property
    def run(self) -> flower.Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        """The same as `Message(...)`, which Flower prefers."""
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        """Every party's node id, clients first."""
        return list(self.nodes)

    def get_nodes(self) -> list[flower.NodeInfo]:
        """Flower's record of each node, with its id and status."""
        return [flower.NodeInfo(node_id=node, status="online") for node in self.get_node_ids()]

    def _carry(self, message: Message, counter: Counter[int], party: int) -> Message:
        flower.set_id(message, next(self._ids))
        with stage("transport"):
            arrived, size = flower.transmit(message)
            counter[party] += size
            return arrived

    def _send(self, message: Message) -> tuple[int, Message] | None:
        """The party and the message as it arrives there, unless it is lost."""
        party = message.metadata.dst_node_id - _FIRST_NODE
        if not 0 <= party < len(self.nodes):
            log.error("Invalid destination node ID for Message: %s", message.metadata.dst_node_id)
            return None
        with stage(None):
            if self._loses(party, message):
                flower.set_id(message, next(self._ids))
                return None
        self._messages[party] += 1
        if party >= self._clients:
            self._with_helpers.add(self._exchange)
        return party, self._carry(message, self._received, party)

    def _deliver(self, message: Message) -> Message | None:
        if (sent := self._send(message)) is None:
            return None
        party, request = sent
        with stage("protocol", party):
            reply = self._app(request, self.contexts[party])
        return self._carry(reply, self._sent, party)

    def _deliver_all(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Each node runs when its reply is read, so only one reply is in memory at a time."""
        return (reply for reply in map(self._deliver, messages) if reply is not None)

    def _stream(self, messages: Iterable[Message], *, timeout: float | None) -> Iterable[Message]:
        """What the protocol calls. Whoever replaced `send_and_receive` still sees each message."""
        self._before_exchange()
        self._exchange += 1
        if getattr(self.send_and_receive, "__func__", None) is _SEND_AND_RECEIVE:
            return self._deliver_all(messages)
        return self.send_and_receive(list(messages), timeout=timeout)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """Runs every node, however long that takes, and returns the replies in order.

        An app that raises gives an error reply. A message to an unknown node is logged and dropped.
        """
        return _Replies(self._deliver_all(messages))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            reply = self._deliver(message)
            if message.metadata.dst_node_id in self.nodes:
                ids.append(message.metadata.message_id)
            if reply is not None:
                self._replies[ids[-1]] = reply
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]


_SEND_AND_RECEIVE = LocalGrid.send_and_receive
