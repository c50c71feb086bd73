"""One round, as a scheme's aggregator sees it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from flwr.app import ConfigRecord, RecordDict

from ...crypto.common import MessageError
from ..common import CONFIG, Body, Packet, as_packet, read
from ..interface import Absorb, RoundId, SkippedError, check_terms
from ..model import MOST_METRICS, Names, metrics
from ..protocol import Answer, Call, Description, Serve, SessionConfig, Shape, Status, Step
from .model_sync import ModelSync
from .replies import common_shape
from .transport import Transport


class LiveRound:
    """Implements `Round` over a transport. The first exchange also makes the clients train.

    `connected` gives those of some nodes that can be asked, after a short wait for so many.
    """

    def __init__(
        self,
        transport: Transport,
        model_sync: ModelSync,
        session: SessionConfig,
        nodes: Sequence[int],
        connected: Callable[[Collection[int], int], list[int]],
        turn: RoundId,
        slots: list[int],
    ) -> None:
        self._transport, self._model_sync, self._connected = transport, model_sync, connected
        self._nodes, self._parties = nodes, {node: party for party, node in enumerate(nodes)}
        self._session, self.terms, self.turn, self.slots = (
            session,
            session.terms_in(turn),
            turn,
            slots,
        )
        self._version = model_sync.version
        self.shape: Shape | None = None
        # For the first exchange.
        self.config, self.witnesses, self.may_differ = ConfigRecord(), b"", False
        self.differing: list[str] = []  # How each reply that does not fit the model differs.
        self.names: Names = []
        self.transcript, self.extras, self.counts = b"", 0, 0
        self.uploaded: list[int] = []
        self._backers: dict[tuple[object, ...], set[int]] = defaultdict(set)
        self._asks = self._consults = 0

    def call(self, records: RecordDict) -> None:
        """Have the clients' app answer these records, and give the round its replies' shape."""
        found: dict[int, Description] = {}

        def absorb(node: int, reply: Packet) -> None:
            found[self._parties[node]] = read(reply, Description)

        self._require_enough()
        nodes = [self._nodes[slot] for slot in self.slots]
        self._transport.exchange(nodes, lambda _: Call(self.turn), absorb, records=records)
        self.slots = sorted(found)
        self._require_enough()
        self.shape, odd = common_shape(found, self.terms.min_clients)
        for slot, reason in odd.items():
            self.reject(slot, reason)
        if not (self.shape.arrays or self.shape.metrics or self.shape.weight):
            raise SkippedError("the replies have no array or metric in common")
        self.terms = self._session.terms_in(self.turn, self.shape)
        check_terms(self._session.scheme, self.terms)

    def ask(
        self, request: Body | Callable[[int], Body], absorb: Absorb, *, upload: bool = False
    ) -> None:
        if not self.turn.round:
            raise MessageError("set-up has no updates, so it can only consult")
        step, first = self._asks, self._asks == 0
        self._asks += 1

        def packet(node: int) -> Step:
            body = as_packet(request(self._parties[node]) if callable(request) else request)
            if not first:
                return Step(self.turn, step, upload, body)
            news, may_differ = self._model_sync.news(node), self.may_differ or None
            return Step(self.turn, step, upload, body, news, self.witnesses, self.shape, may_differ)

        def receive(node: int, reply: Packet) -> None:
            self._model_sync.hear(node, read(reply, Status))
            answer = read(reply, Answer)
            if first:
                self._check_agreement(answer)
            absorb(self._parties[node], answer.body)

        self._require_enough()
        nodes = [self._nodes[slot] for slot in self.slots]
        runs_app = first and not self.shape
        kind, records = (
            (self.turn.kind, RecordDict({CONFIG: self.config})) if runs_app else (None, None)
        )
        vote = self._vote if first else None
        accepted = self._transport.exchange(nodes, packet, receive, kind, records, vote)
        self.slots = [slot for slot in self.slots if self._nodes[slot] in accepted]
        if upload:
            self.uploaded = self.slots
        self._require_enough()

    def _vote(self, node: int, reply: Packet) -> bool:
        """The round's metrics and inputs are the first that enough clients for a sum agree on."""
        answer = read(reply, Answer)
        if answer.names is None or metrics.count(answer.names) > MOST_METRICS:
            return False
        leading = len(self._backers.get((self.transcript, *self.names), ()))
        backers = self._backers[answer.inputs or b"", *answer.names]
        backers.add(node)
        if len(backers) > leading:
            self.names, self.transcript = answer.names, answer.inputs or b""
        return len(backers) >= self.terms.min_clients

    def _check_agreement(self, answer: Answer) -> None:
        if answer.differs is not None:
            self.differing.append(answer.differs)
            raise MessageError(answer.differs)
        if answer.names != self.names:
            ours, theirs = ([name for name, _ in side or ()] for side in (self.names, answer.names))
            raise MessageError(f"its metrics {theirs[:20]} differ from the others' {ours}")
        if answer.inputs != self.transcript:
            raise MessageError("it had another model or config than the others")
        count, pipeline = metrics.count(self.names), self._session.pipeline(self.terms, self.shape)
        reports = len(pipeline.reports) if pipeline else 0
        self.extras, self.counts = self.terms.layout.counters + 2 * count, count + reports

    def reject(self, slot: int, reason: str) -> None:
        self._transport.reject(self._nodes[slot], reason)
        self.slots = [other for other in self.slots if other != slot]
        self.uploaded = [other for other in self.uploaded if other != slot]
        self._require_enough()

    def _require_enough(self) -> None:
        if len(self.slots) < self.terms.min_clients:
            raise SkippedError(
                f"{len(self.slots)} client(s) took part, and min_clients is "
                f"{self.terms.min_clients}"
            )

    def consult(
        self, requests: Mapping[int, Body], *, least: int | None = None, check: Absorb | None = None
    ) -> dict[int, Packet]:
        replies: dict[int, Packet] = {}

        def receive(node: int, reply: Packet) -> None:
            body = read(reply, Answer).body
            if check:
                check(self._parties[node], body)
            replies[self._parties[node]] = body

        def serve(nodes: list[int], again: bool | None = None) -> None:
            step = self._consults
            self._consults += 1

            def request(node: int) -> Serve:
                body = as_packet(requests[self._parties[node]])
                return Serve(self.turn, step, body, again, self.shape)

            self._transport.exchange(nodes, request, receive)

        def missing() -> list[int]:
            return [self._nodes[party] for party in requests if party not in replies]

        if least is None:
            serve(missing())
            if missing():
                raise SkippedError(f"the helper on node {missing()[0]} did not answer")
        else:
            serve(self._connected(missing(), 0))
            if len(replies) < least:
                serve(self._connected(missing(), least - len(replies)), again=True)
            if len(replies) < least:
                raise SkippedError(
                    f"{len(replies)} of the {len(requests)} parties that it consults answered, and "
                    f"it needs {least}"
                )
        return {party: replies[party] for party in requests if party in replies}
