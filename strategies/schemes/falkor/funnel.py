"""The funnel, which adds the masked vectors: in the coordinator, or as a tree of helpers."""

from collections import defaultdict, deque

from ....crypto.masking import Funnel
from ...scheme import MessageError, Packet, PartyContext, Round, read
from .messages import Feed, Parts
from .plan import FalkorPlan

_WAITING_BYTES = 1 << 28  # The coordinator holds about so much before it passes it on.


class LocalFunnel:
    """One node's sum, batch by batch."""

    def __init__(self, plan: FalkorPlan) -> None:
        self._batches = deque(Funnel(masking) for masking in plan.maskings)

    def add(self, slot: int, upload: list[bytes]) -> None:
        self.take(upload, summed=False)

    def take(self, part: list[bytes], *, summed: bool) -> None:
        if len(part) != len(self._batches):
            raise MessageError("short or oversized message: it has another number of batches")
        for batch, payload in zip(self._batches, part, strict=True):
            (batch.merge if summed else batch.add)(payload)

    def finish(self) -> list[bytes]:
        """The sum. Each batch is let go as its bytes are made."""
        return [self._batches.popleft().to_bytes() for _ in range(len(self._batches))]


class FunnelTree:
    """The coordinator's side of the tree. Flower is a star, so it relays every edge."""

    def __init__(self, plan: FalkorPlan, round_: Round) -> None:
        self._levels, self._round = plan.funnel, round_
        self._fan_in = plan.settings.funnel_fan_in
        self._waiting: dict[int, list[list[bytes]]] = defaultdict(list)  # By node of one level.
        self._bytes = 0

    def add(self, slot: int, upload: list[bytes]) -> None:
        leaves = self._levels[0]
        self._send(leaves[slot % len(leaves)], upload)

    def finish(self) -> list[bytes]:
        """The root's sum, after one exchange for each level. Nodes with no client are not asked."""
        for level, above in zip(self._levels, self._levels[1:], strict=False):
            sums = self._flush(last=True)
            self._waiting.clear()
            for node, total in sums.items():
                self._send(above[level.index(node) // self._fan_in], total)
        (total,) = self._flush(last=True).values()
        return total

    def _send(self, node: int, part: list[bytes]) -> None:
        if self._bytes >= _WAITING_BYTES:
            self._flush(last=False)
        self._waiting[node].append(part)
        self._bytes += sum(map(len, part))

    def _flush(self, last: bool) -> dict[int, list[bytes]]:
        requests = {n: Feed(parts, last) for n, parts in self._waiting.items() if parts or last}
        self._waiting.update({node: [] for node in requests})
        self._bytes = 0
        replies = self._round.consult(requests)
        return {node: read(reply, Parts).vectors for node, reply in replies.items()}


def serve_funnel(plan: FalkorPlan, seat: PartyContext, request: Packet) -> Parts:
    """A node of the tree, which keeps its sum between a round's requests."""
    feed, funnel = read(request, Feed), LocalFunnel(plan)
    if kept := seat.notes.pop("sum", None):
        funnel.take(kept, summed=True)
    for part in feed.parts:
        funnel.take(part, summed=seat.party not in plan.funnel[0])
    if feed.last:
        return Parts(funnel.finish())
    seat.notes["sum"] = funnel.finish()
    return Parts([])
