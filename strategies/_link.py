"""The server's one way to talk to nodes. A bad reply is rejected by name, and the rest go on."""

import logging
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from flwr.app import ConfigRecord, Message
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid

from ..crypto._errors import MessageError
from ._member import NO_KEY
from ._mod import CONFIG
from ._wire import MESSAGE_BYTES, Packet, check_size, unwrap, wrap

log = logging.getLogger("flwr")


class Rejection(NamedTuple):
    node: int
    reason: str


class Link:
    def __init__(self, grid: Grid, run: str, timeout: float, limit: int = MESSAGE_BYTES) -> None:
        self.grid, self.run, self.timeout, self._limit = grid, run, timeout, limit
        self.round = 0
        self.rejections: list[Rejection] = []  # Whoever reads them clears them.
        self.keyless: set[int] = set()  # Nodes that said that they have lost their state.
        self.refusers: set[int] = set()  # Nodes whose mod declined in the last exchange.
        self._serial = 0

    def exchange(
        self,
        nodes: Iterable[int],
        request: Callable[[int], Packet],
        absorb: Callable[[int, Packet], None],
        kind: str = "train",
        config: ConfigRecord | None = None,
        preview: Callable[[int, Packet], bool] | None = None,
    ) -> set[int]:
        """Send each node its request and absorb the replies. Returns whose were accepted.

        Replies are held back until `preview` has seen enough of them, and says so.

        The protocol's own messages are of type "train", since Flower runs no mod for a type that
        the app has no function for.
        """
        self._serial += 1
        self.refusers = set()
        asked, accepted = dict.fromkeys(nodes), set()

        def message(node: int) -> Message:
            content = wrap(request(node) | {"run": self.run, "ask": self._serial})
            if config is not None:
                content[CONFIG] = config
            return Message(content, dst_node_id=node, message_type=kind, group_id=str(self.round))

        if not asked:
            return accepted
        messages: Iterable[Message] = map(message, asked)
        if not getattr(self.grid, "_reads_once", False):
            messages = list(messages)  # A SuperLink's grid goes through them twice.
        replies = iter(self.grid.send_and_receive(messages, timeout=self.timeout))
        for reply in self._previewed(replies, asked, preview) if preview else replies:
            node = reply.metadata.src_node_id
            try:
                if node == SUPERLINK_NODE_ID and reply.has_error():
                    raise MessageError(f"the SuperLink answers for a node: {reply.error.reason}")
                if node not in asked:
                    raise MessageError("foreign message: this node was not asked")
                packet = self._read(reply)
                if node in accepted:
                    raise MessageError("duplicate message")
                absorb(node, packet)
                accepted.add(node)
            except MessageError as error:
                self.reject(node, str(error))
        return accepted

    def reject(self, node: int, reason: str) -> None:
        # The text may be another party's, and goes into logs.
        reason = "".join(c if c.isprintable() else " " for c in reason[:500])
        self.rejections.append(Rejection(node, reason))
        log.warning("Round %d goes on without a reply of node %d: %s", self.round, node, reason)

    def _previewed(
        self,
        replies: Iterator[Message],
        asked: Container[int],
        preview: Callable[[int, Packet], bool],
    ) -> Iterator[Message]:
        held: deque[Message] = deque()
        for reply in replies:
            held.append(reply)
            node = reply.metadata.src_node_id
            with suppress(MessageError):  # It is rejected when its turn comes.
                if node in asked and preview(node, self._read(reply)):
                    break
        while held:
            yield held.popleft()
        yield from replies

    def _read(self, reply: Message) -> Packet:
        if reply.has_error():
            reason = reply.error.reason or f"error {reply.error.code}"
            if reply.error.code == ErrorCode.MOD_FAILED_PRECONDITION:
                self.refusers.add(reply.metadata.src_node_id)
            if reason.endswith(NO_KEY):
                self.keyless.add(reply.metadata.src_node_id)
            raise MessageError(reason)
        check_size(reply.content, self._limit)
        packet = unwrap(reply.content)
        if (packet.get("run"), packet.get("node")) != (self.run, reply.metadata.src_node_id):
            raise MessageError("foreign message: it belongs to another run or node")
        if packet.get("ask") != self._serial:
            raise MessageError("stale message: it answers an earlier request")
        return packet
