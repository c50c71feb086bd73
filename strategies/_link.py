"""The server's one way to talk to nodes. A bad reply is rejected by name, and the rest go on."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from flwr.app import ConfigRecord, Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from ..crypto._errors import MessageError
from ._member import NO_KEY
from ._mod import CONFIG
from ._wire import Packet, unwrap, wrap

log = logging.getLogger("flwr")


class Rejection(NamedTuple):
    node: int
    reason: str


class Link:
    def __init__(self, grid: Grid, run: str, timeout: float) -> None:
        self.grid, self.run, self.timeout = grid, run, timeout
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
    ) -> set[int]:
        """Send each node its request and absorb the replies. Returns whose were accepted.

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
        for reply in self.grid.send_and_receive(map(message, asked), timeout=self.timeout):
            node = reply.metadata.src_node_id
            try:
                if node not in asked:
                    raise MessageError("foreign message: this node was not asked")
                packet = self._read(reply)
                if node in accepted:
                    raise MessageError("duplicate message")
                absorb(node, packet)
                accepted.add(node)
            except MessageError as error:
                # The text may be another party's, and goes into logs.
                reason = "".join(c if c.isprintable() else " " for c in str(error)[:500])
                self.rejections.append(Rejection(node, reason))
                log.warning(
                    "Round %d goes on without a reply of node %d: %s", self.round, node, reason
                )
        return accepted

    def _read(self, reply: Message) -> Packet:
        if reply.has_error():
            reason = reply.error.reason or f"error {reply.error.code}"
            if reply.error.code == ErrorCode.MOD_FAILED_PRECONDITION:
                self.refusers.add(reply.metadata.src_node_id)
            if reason.endswith(NO_KEY):
                self.keyless.add(reply.metadata.src_node_id)
            raise MessageError(reason)
        packet = unwrap(reply.content)
        if (packet.get("run"), packet.get("node")) != (self.run, reply.metadata.src_node_id):
            raise MessageError("foreign message: it belongs to another run or node")
        if packet.get("ask") != self._serial:
            raise MessageError("stale message: it answers an earlier request")
        return packet
