"""A party: a Flower node that runs one program, and exchanges sealed messages with the others.

A program is a generator. It yields where it needs a message that has not come, and at the end of
set-up and of each round, so a protocol reads from top to bottom.
"""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import msgspec
from flwr.app import Context, Message
from numpy.typing import NDArray

from ...crypto.common import Counts, Identity, MessageError, counting, seal, unseal
from ..common import (
    Packet,
    Record,
    as_packet,
    from_bytes,
    read,
    reply_to,
    stage,
    take,
    to_bytes,
)
from ..protocol import Attempt, Peers, SiteKey

_T = TypeVar("_T")
# A program yields whether it has finished a round. If not, it waits for a message.
Steps: TypeAlias = Generator[bool, None, _T]
Program: TypeAlias = Callable[["Party"], Steps[None]]
Arrays: TypeAlias = dict[str, NDArray[Any]]
GUEST, HOST = 0, 1
ROLES = ("guest", "host", "arbiter")  # Of a vertical application's parties, in their order.


class Relayed(Record):
    party: int  # The receiver on the way to the server, and the sender on the way from it.
    sealed: bytes


class PartyKey(Record):
    party: int
    public: bytes
    saved: list[int]  # The rounds after which it can go on.
    proof: bytes | None = None  # Its site's signature on the key.


class RelayRequest(Record):
    hello: bool = False  # Asks only for a `PartyKey`.
    begin: bool = False  # Starts set-up or a round.
    peers: list[PartyKey] = msgspec.field(default_factory=list)  # Every party's, sent once.
    messages: list[Relayed] = msgspec.field(default_factory=list)


class RelayReply(Record):
    messages: list[Relayed]
    paused: bool  # Whether the party has finished set-up or the round.


@dataclass(frozen=True)
class Protection:
    """What the parties agree on before they start. With no `key_bits` they work in the clear."""

    key_bits: int | None
    workers: int | None = 1
    insecure: bool = False


def last_common_round(keys: list[PartyKey]) -> int:
    """After which round the guest, the host and any further clients go on. An arbiter has none."""
    saved = [set(key.saved) for key in keys if key.saved]
    return max(set.intersection(*saved), default=0) if saved else 0


@dataclass
class Ledger:
    """By sub-task: the cryptographic operations, and all the time that it took."""

    operations: defaultdict[str, Counts] = field(default_factory=lambda: defaultdict(dict))
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class Party:
    """One run of a program, under fresh keys.

    Args:
        saved: Its `model` after some rounds. An arbiter has None, and goes on from any round.
        pins: Its site's key, and the sites with which alone it will share keys.
    """

    def __init__(
        self,
        index: int,
        program: Program,
        protection: Protection,
        saved: Mapping[int, Arrays] | None = None,
        pins: tuple[SiteKey, Peers] | None = None,
    ) -> None:
        self.index, self.protection, self._pins = index, protection, pins
        self._saved = {} if saved is None else {0: {}, **saved}
        self.round = 0  # The one that it is in or has finished. In set-up, the last of `saved`.
        # What its owner reads. None of it is sent.
        self.model: Arrays = {}
        self.metrics: dict[str, float] = {}
        self.breaches: list[str] = []  # What it has let pass because of `insecure`.
        self.ledger = Ledger()
        self.on_progress: Callable[[float], None] = lambda share: None
        self._identity = Identity()
        self._peers: list[bytes] = []
        self._inbox: defaultdict[int, deque[Packet]] = defaultdict(deque)
        self._outbox: list[Relayed] = []
        self._message_counts: Counter[tuple[int, int]] = Counter()
        self._steps, self._paused = program(self), True

    @property
    def paused(self) -> bool:
        """Whether it has finished set-up or its round."""
        return self._paused

    @contextmanager
    def work(self, subtask: str, charge: str) -> Iterator[None]:
        """Book a block, which must not yield, to a sub-task and to a stage of the meter."""
        start = time.perf_counter()
        with stage(charge), counting(self.ledger.operations[subtask]):
            yield
        self.ledger.seconds[subtask] += time.perf_counter() - start

    def send(self, receiver: int, contents: Record) -> None:
        data = to_bytes({"kind": type(contents).__name__, "contents": contents})
        sealed = seal(self._channel(receiver), data, self._subject(self.index, receiver))
        self._outbox.append(Relayed(receiver, sealed))

    def receive(self, sender: int, *kinds: type[_T]) -> Steps[_T]:
        """Wait for that party's next message, which must be of one of these kinds."""
        while not self._inbox[sender]:
            yield False
        packet = self._inbox[sender].popleft()
        for kind in kinds:
            if packet.get("kind") == kind.__name__:
                return read(packet.get("contents"), kind)
        raise MessageError(f"stale or foreign message: party {sender} owes {kinds[0].__name__}")

    def next_sender(self) -> Steps[int]:
        """Wait for a message from anybody."""
        while not any(self._inbox.values()):
            yield False
        return next(sender for sender, unread in self._inbox.items() if unread)

    def pause(self) -> Steps[None]:
        """End set-up or a round, and wait for the server to begin the next."""
        yield True

    def __call__(self, message: Message, context: Context) -> Message:
        return reply_to(message, context, self.answer)

    def answer(self, packet: Packet) -> Packet:
        request, run = read(packet, RelayRequest), Attempt(take(packet, "run", str))
        if request.hello:
            public = self._identity.public
            proof = self._pins and self._pins[0].vouch(run, ROLES[self.index], public)
            return as_packet(PartyKey(self.index, public, sorted(self._saved), proof))
        if not self._peers:
            self._meet(request.peers, run)
        elif request.begin:
            if not self._paused and self._saved:
                raise MessageError("foreign message: the last round has not ended")
            self.round += 1
        return as_packet(self._advance(request))

    def _meet(self, peers: list[PartyKey], run: Attempt) -> None:
        publics = [peer.public for peer in peers]
        if publics[self.index : self.index + 1] != [self._identity.public]:
            raise MessageError("foreign message: the roster lacks this party's key")
        if self._pins:
            if len(peers) > len(ROLES):
                raise MessageError("foreign message: the roster has too many parties")
            for role, peer in zip(ROLES, peers, strict=False):
                self._pins[1].identify(run, role, peer.public, peer.proof)
        self._peers, self.round = publics, last_common_round(peers)
        if self._saved:
            if self.round not in self._saved:
                raise MessageError(f"foreign message: this party has not saved round {self.round}")
            self.model = dict(self._saved[self.round])

    def _advance(self, request: RelayRequest) -> RelayReply:
        for message in request.messages:
            channel = self._channel(message.party)
            opened = unseal(channel, message.sealed, self._subject(message.party, self.index))
            self._inbox[message.party].append(from_bytes(opened))
        if request.begin or not self._paused:
            self._paused = next(self._steps, True)
        messages, self._outbox = self._outbox, []
        return RelayReply(messages, self._paused)

    def _channel(self, peer: int) -> bytes:
        if not 0 <= peer < len(self._peers):
            raise MessageError("foreign message: it names a party outside the run")
        # Parties that were told of different rounds to go on from share no key.
        return self._identity.agree(self._peers[peer], b"messages in round %d" % self.round)

    def _subject(self, sender: int, receiver: int) -> bytes:
        """Messages are numbered, so a repeated, reflected or reordered one does not open."""
        self._message_counts[sender, receiver] += 1
        return b"%d %d %d" % (sender, receiver, self._message_counts[sender, receiver])
