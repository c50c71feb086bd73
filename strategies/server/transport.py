"""The server's one way to talk to nodes. A bad reply is rejected by name, and the rest go on."""

import itertools
import re
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from flwr.app import Message, Metadata, MetricRecord, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import Grid

from ...crypto.common import MessageError
from ..common import (
    MESSAGE_BYTES,
    Body,
    Packet,
    as_packet,
    check_size,
    log,
    payload_bytes,
    read,
    unwrap,
    wrap,
)
from ..protocol import Envelope, Refusal, records_digest

_PULLS_A_SECOND = 20
_LONGEST_PAUSE = 3.0  # Seconds between polls, as in Flower's own `send_and_receive`.


class Rejection(NamedTuple):
    node: int
    reason: str


def _printable(reason: str) -> str:
    """The text may be another party's, and goes into logs."""
    return "".join(c if c.isprintable() else " " for c in reason[:500])


def _replies(grid: Grid, messages: Iterable[Message], timeout: float) -> Iterable[Message]:
    """One at a time where the grid allows it, so that the server never holds all the uploads."""
    # Asked of the class, since a wrapper may forward unknown names to the grid inside it.
    if stream := getattr(type(grid), "_stream", None):
        return stream(grid, messages, timeout=timeout)
    # Whoever has a grid of their own, or has replaced this method, expects it to be called.
    if type(grid).__module__.startswith("flwr.") and "send_and_receive" not in vars(grid):
        return _pulled(grid, list(messages), timeout)
    return grid.send_and_receive(list(messages), timeout=timeout)


def _pulled(grid: Grid, messages: list[Message], timeout: float) -> Iterator[Message]:
    """As `send_and_receive`. A reply waits at the SuperLink until the last has been absorbed."""
    waiting, start = list(filter(None, grid.push_messages(messages))), time.monotonic()
    messages.clear()
    while True:
        waited = time.monotonic() - start
        for message_id in waiting.copy():
            for reply in grid.pull_messages([message_id]):
                with suppress(ValueError):  # A pull also brings messages that answer nothing.
                    waiting.remove(reply.metadata.reply_to_message_id)
                yield reply
        if not waiting or waited >= timeout:
            return
        pause = max(waited / 10, len(waiting) / _PULLS_A_SECOND, 0.1)
        time.sleep(min(pause, _LONGEST_PAUSE, timeout - waited))


class Transport:
    def __init__(self, grid: Grid, run: str, timeout: float, limit: int = MESSAGE_BYTES) -> None:
        self.grid, self.run, self.timeout, self._limit = grid, run, timeout, limit
        self.round, self.group = 0, ""  # Flower's group is the round, unless an app names one.
        # The type of the protocol's own messages. Flower runs no mod for one that the app lacks.
        self.kind = "train"
        self.rejections: list[Rejection] = []  # Whoever reads them clears them.
        self.keyless: set[int] = set()  # Nodes that have lost their key, or given it up.
        self.refusers: set[int] = set()  # Nodes whose mod declined in the last exchange.
        # Told the version of a client that lacks sums. Says whether a second request can help.
        self.on_behind: Callable[[int, int], bool] = lambda node, version: False
        self._serials = itertools.count(1)
        self.costs: dict[int, MetricRecord] = {}  # By round. The first set-up is round 0.
        self._counted = time.monotonic()

    def _count(self, direction: str, message: Message) -> None:
        """The time since the last message goes to this one's round, so none is left out."""
        empty = {"seconds": 0.0, "sent-bytes": 0, "received-bytes": 0}
        costs: Any = self.costs.get(self.round) or MetricRecord(empty)
        self.costs[self.round], now = costs, time.monotonic()
        costs["seconds"] += now - self._counted
        self._counted = now
        if message.has_content():
            costs[direction] += payload_bytes(message.content)

    def exchange(
        self,
        nodes: Iterable[int],
        request: Callable[[int], Body],
        absorb: Callable[[int, Packet], None],
        kind: str | None = None,
        records: RecordDict | None = None,
        preview: Callable[[int, Packet], bool] | None = None,
    ) -> set[int]:
        """Send each node its request and absorb the replies. Returns whose were accepted.

        Replies are held back until `preview` has seen enough of them, and says so.
        `records` are the app's own, and travel beside each request.
        """
        self.refusers = set()
        accepted: set[int] = set()
        sent: dict[int, Metadata] = {}
        beside, group = records_digest(records), self.group or str(self.round)

        def message(node: int) -> Message:
            envelope = Envelope(self.run, serial, config=beside)
            content = wrap(as_packet(request(node)) | as_packet(envelope))
            content.update(records or {})
            made = Message(
                content, dst_node_id=node, message_type=kind or self.kind, group_id=group
            )
            sent[node] = made.metadata
            self._count("sent-bytes", made)
            return made

        asked = dict.fromkeys(nodes)
        # A refusal changes nothing at a node, so a request that may fare better is sent once more.
        for last in (False, True):
            if not asked:
                break
            serial = next(self._serials)  # Its own, since `absorb` may start another exchange.
            again: dict[int, None] = {}
            replies = iter(_replies(self.grid, map(message, asked), self.timeout))
            for reply in (
                self._previewed(replies, asked, serial, preview)
                if preview and not accepted
                else replies
            ):
                node = reply.metadata.src_node_id
                self._count("received-bytes", reply)
                try:
                    if node == SUPERLINK_NODE_ID and reply.has_error():
                        answered = reply.metadata.reply_to_message_id
                        node = next((n for n in sent if sent[n].message_id == answered), node)
                        raise MessageError(f"the SuperLink answers for it: {reply.error.reason}")
                    if node not in asked:
                        raise MessageError("foreign message: this node was not asked")
                    if not last and node not in accepted and self._worth_repeating(reply):
                        again[node] = None
                        continue
                    packet = self._read(reply, serial)
                    if node in accepted:
                        raise MessageError("duplicate message")
                    absorb(node, packet)
                    accepted.add(node)
                except MessageError as error:
                    self.reject(node, str(error))
            asked = {node: None for node in again if node not in accepted}
        return accepted

    def _worth_repeating(self, reply: Message) -> bool:
        if not reply.has_error():
            return False
        node, code, reason = reply.metadata.src_node_id, reply.error.code, reply.error.reason or ""
        version = re.search(r" (\d{1,10})$", reason)
        if code == Refusal.UNREADABLE or (
            code == Refusal.BEHIND and version and self.on_behind(node, int(version[1]))
        ):
            log.warning("Round %d asks node %d again: %s", self.round, node, _printable(reason))
            return True
        return False

    def reject(self, node: int, reason: str) -> None:
        reason = _printable(reason).rstrip(". ")  # It goes into other sentences.
        self.rejections.append(Rejection(node, reason))
        log.warning("Round %d goes on without a reply of node %d: %s", self.round, node, reason)

    def _previewed(
        self,
        replies: Iterator[Message],
        asked: Container[int],
        serial: int,
        preview: Callable[[int, Packet], bool],
    ) -> Iterator[Message]:
        held: deque[Message] = deque()
        for reply in replies:
            held.append(reply)
            node = reply.metadata.src_node_id
            with suppress(MessageError):  # It is rejected when its turn comes.
                if node in asked and preview(node, self._read(reply, serial)):
                    break
        while held:
            yield held.popleft()
        yield from replies

    def _read(self, reply: Message, serial: int) -> Packet:
        if reply.has_error():
            reason = reply.error.reason or f"error {reply.error.code}"
            if reply.error.code == Refusal.DECLINED:
                self.refusers.add(reply.metadata.src_node_id)
            if reply.error.code == Refusal.KEYLESS:
                self.keyless.add(reply.metadata.src_node_id)
            raise MessageError(reason)
        check_size(reply.content, self._limit)
        packet = unwrap(reply.content)
        envelope = read(packet, Envelope)
        if (envelope.run, envelope.node) != (self.run, reply.metadata.src_node_id):
            raise MessageError("foreign message: it belongs to another run or node")
        if envelope.ask != serial:
            raise MessageError("stale message: it answers an earlier request")
        return packet
