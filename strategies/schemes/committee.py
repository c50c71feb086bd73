"""Each client masks under a fresh RLWE secret, and a committee of clients opens the secrets' sum.

The mask follows "Willow: Secure Aggregation with One-Shot Clients", and the sharing "OPA: One-shot
Private Aggregation with Single Client Interaction and its Applications to Federated Learning". Each
sum takes two exchanges: the clients send a masked row and vector with a sealed share of their
secret for every member, and then each member adds the shares of the clients whose uploads arrived.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from ...crypto.committee import RowMask, Secret, VectorMask, secret_sharing
from ...crypto.common import SEALING_BYTES
from ...crypto.masking import scalar_sum
from ..scheme import (
    RANGES,
    SHORT_METRICS,
    Body,
    Collector,
    ConfigError,
    Job,
    MessageError,
    Opened,
    Packet,
    PartyContext,
    Prg,
    PublicParameters,
    QuantizedScheme,
    Record,
    RingSum,
    Round,
    RoundId,
    SecureSum,
    Shamir,
    Summand,
    ThreatModel,
    check_floats,
    check_whole,
    digest,
    from_bitmap,
    read,
    to_bitmap,
)


class _Members(Record):
    """A client's answer in set-up."""

    members: bytes


class _Upload(Record):
    numbers: bytes
    members: bytes
    shares: bytes  # Sealed to each member in turn.
    values: bytes = b""


class _Arrivals(Record):
    """To a member: the clients of one sum, and their shares for it, laid end to end."""

    channel: Literal[1, 2]
    inputs: bytes  # A digest of what each of those clients was given.
    slots: bytes
    shares: bytes


class _SummedShare(Record):
    share: bytes


class _Ranges(Record):
    """The summed ranges, which the server has opened."""

    ranges: np.ndarray


def _elect(seat: PartyContext, size: int, most: int) -> list[int]:
    """The members. With pins they come first in an order that only the sites' names decide."""
    clients = range(seat.terms.clients)
    if not seat.ranks:
        draws = Prg(seat.keyring["roster"]).words(len(clients))
        return sorted(np.argsort(draws, kind="stable")[:size].tolist())
    members = sorted(clients, key=seat.ranks.__getitem__)[:size]
    # Otherwise a server could promote any site, by leaving out those before it.
    if seat.ranks[members[-1]] >= 2 * most:
        raise ConfigError(
            f"too few of the {2 * most} pinned sites that may sit on the committee are in the run. "
            "Bring more of them online, or raise scheme.members"
        )
    return sorted(members)


def _subject(seat: PartyContext, turn: RoundId, channel: int, inputs: bytes) -> bytes:
    """A share opens only among clients that saw the same keys, and were given the same."""
    return seat.keyring["roster"] + seat.keyring["members"] + turn.nonce(channel) + inputs


@dataclass(frozen=True)
class _Masks:
    """The public side of one sum's masks. `length` is that of its row of numbers."""

    job: Job
    transcript: bytes
    length: int

    @property
    def inputs(self) -> bytes:
        return digest(self.transcript, self.job.plan, self.length)

    @property
    def seed(self) -> bytes:
        return self.job.turn.nonce(self.job.channel) + self.inputs

    @property
    def row(self) -> RowMask:
        return RowMask(scalar_sum.WORD_BITS, self.job.terms.clients, self.length)

    @staticmethod
    def vector(job: Job) -> VectorMask | None:
        ring = job.ring
        return VectorMask(ring.width, len(job.invited), ring.count) if ring.count else None


@dataclass(frozen=True)
class _CommitteeSum(SecureSum):
    size: int
    sharing: Shamir

    def encrypt(self, summand: Summand, job: Job, seat: PartyContext) -> Body:
        secret, vector, values = Secret(), _Masks.vector(job), b""
        if vector:
            values = vector.mask(summand.vector, secret, job.turn.nonce() + seat.transcript)
        words = scalar_sum.to_words(summand.numbers())
        masks = _Masks(job, seat.transcript, len(words))
        members = from_bitmap(seat.keyring["members"], job.terms.clients)
        shares = self.sharing.split(secret.coefficients, members)
        subject = _subject(seat, job.turn, job.channel, masks.inputs)
        sealed = b"".join(seat.seal(member, shares[member], subject) for member in members)
        row = masks.row.mask(words, secret, masks.seed)
        return _Upload(row, seat.keyring["members"], sealed, values)

    def add_shares(self, request: _Arrivals, turn: RoundId, seat: PartyContext) -> _SummedShare:
        """A member's work. Its answers for two lists would open their difference."""
        terms, size = seat.terms, self.sharing.size + SEALING_BYTES
        if seat.party not in from_bitmap(seat.keyring["members"], terms.clients):
            raise MessageError("foreign message: this client is not on the committee")
        slots = from_bitmap(request.slots, terms.clients)
        if len(slots) < terms.min_clients:
            raise MessageError(f"a sum of {len(slots)} clients, fewer than min_clients")
        asked = digest(request)
        if seat.notes.setdefault(str(request.channel), asked) != asked:
            raise MessageError("duplicate message: a member answers for one set of clients a sum")
        subject = _subject(seat, turn, request.channel, request.inputs)

        def opened(at: int, slot: int) -> bytes:
            try:
                return seat.unseal(slot, request.shares[at * size : (at + 1) * size], subject)
            except MessageError:
                raise MessageError(f"the share of client {slot} does not open") from None

        return _SummedShare(self.sharing.add(opened(*pair) for pair in enumerate(slots)))

    def collector(self, terms: PublicParameters, public: bytes) -> Collector:
        return _Collector(self.size, self.sharing)

    def decrypt(
        self, total: Packet, length: int, slots: Sequence[int], job: Job, seat: PartyContext | None
    ) -> Opened:
        if job.channel != RANGES:
            return total["opened"]
        ranges = check_floats(read(total, _Ranges).ranges, "ranges", (length,))
        # A far smaller one overflows the scale, and a refusal for that would show the weight.
        possible = (ranges >= scalar_sum.STEP) & (ranges <= float(scalar_sum.LIMIT * len(slots)))
        if not np.all(possible | (ranges == 0)):
            raise MessageError("malformed message: no sum gives these ranges")
        return Opened(ranges.tolist())


class _Collector(Collector):
    def __init__(self, size: int, sharing: Shamir) -> None:
        self._sharing, self._members = sharing, list(range(size))

    def setup(self, round_: Round) -> None:
        """The clients elect the members among themselves, and tell the server."""
        size, clients, votes = len(self._members), round_.terms.clients, Counter[bytes]()

        def count(slot: int, reply: Packet) -> None:
            if len(from_bitmap(members := read(reply, _Members).members, clients)) != size:
                raise MessageError(f"malformed message: the committee must have {size} members")
            votes[members] += 1

        if size < clients:
            round_.consult({slot: {} for slot in round_.slots}, least=1, check=count)
            self._members = from_bitmap(votes.most_common(1)[0][0], clients)

    def collect(self, round_: Round, job: Job, length: Callable[[], int]) -> Body:
        vector, size = _Masks.vector(job), self._sharing.size + SEALING_BYTES
        values = vector and RingSum(vector.ring)
        rows: dict[int, bytes] = {}
        shares: dict[int, bytes] = {}

        def absorb(slot: int, reply: Packet) -> None:
            upload, row = read(reply, _Upload), _Masks(job, round_.transcript, length()).row.ring
            if upload.members != to_bitmap(self._members):
                raise MessageError(
                    "it elected other members. All sites need the same list of peers"
                )
            found = len(upload.numbers), len(upload.shares), len(upload.values)
            if found != (row.size, size * len(self._members), vector.ring.size if vector else 0):
                raise MessageError("short or oversized upload")
            if values:
                values.add(upload.values)
            rows[slot], shares[slot] = upload.numbers, upload.shares

        round_.ask(job.plan, absorb, upload=job.channel != RANGES)
        slots, masks = round_.slots, _Masks(job, round_.transcript, length())
        requests = {
            member: _Arrivals(
                1 if job.channel == RANGES else 2,
                masks.inputs,
                to_bitmap(slots),
                b"".join(shares[slot][at * size : (at + 1) * size] for slot in slots),
            )
            for at, member in enumerate(self._members)
        }
        secret, total = self._open(round_, requests), RingSum(masks.row.ring)
        for row in rows.values():
            total.add(row)
        words = masks.row.unmask(total.to_bytes(), secret, masks.seed, len(slots))
        numbers = scalar_sum.from_words(words, len(slots))
        if job.channel == RANGES:
            return _Ranges(np.array(numbers, np.float64))
        if not (vector and values):
            return {"opened": Opened(numbers)}
        seed = job.turn.nonce() + round_.transcript
        return {
            "opened": Opened(numbers, vector.unmask(values.to_bytes(), secret, seed, len(slots)))
        }

    def _open(self, round_: Round, requests: dict[int, _Arrivals]) -> np.ndarray:
        """The sum of the clients' secrets."""

        def check(member: int, reply: Packet) -> None:
            self._sharing.check(read(reply, _SummedShare).share)

        answers = round_.consult(requests, least=self._sharing.threshold, check=check)
        return self._sharing.combine({member: reply["share"] for member, reply in answers.items()})


@dataclass(frozen=True)
class Committee(QuantizedScheme):
    name: ClassVar[str] = "committee"
    bibtex: ClassVar[str] = """
        @misc{bellclark2024willow,
          title = {{Willow}: Secure Aggregation with One-Shot Clients},
          author = {James Bell-Clark and Adrià Gascón and Baiyu Li and Mariana
            Raykova and Phillipp Schoppmann},
          year = {2024},
          howpublished = {Cryptology ePrint Archive, 2024/936},
        }
        @misc{karthikeyan2024opa,
          title = {{OPA}: One-shot Private Aggregation with Single Client
            Interaction and its Applications to Federated Learning},
          author = {Harish Karthikeyan and Antigoni Polychroniadou},
          year = {2024},
          howpublished = {arXiv:2410.22303},
        }
    """
    clients_open: ClassVar[bool] = False
    clients_serve: ClassVar[bool] = True
    dealer: ClassVar[str | None] = None
    members: int = 30
    threshold: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("scheme.members", self.members, 1, 1024)
        if self.threshold is not None:
            check_whole("scheme.threshold", self.threshold, 1, self.members)

    def threat_model(self) -> ThreatModel:
        return ThreatModel(
            server_sees="masked updates, and their sum",
            keys="each client makes a fresh one for every sum, and shares it among the members",
            model="the server and the clients",
            accomplices=min(self.threshold or 2, 2),
            collusion=f"the server with {self.threshold or 'over two thirds'} of the members opens "
            "every update; a server that deviates needs fewer, or none over two rounds",
            leaks=(
                "to the server: who took part in each round, the mean metrics, the number of "
                "values clipped, the summed ranges and the total sample count; totals over "
                "different sets of clients can give away one client's count, and roughly the "
                "range of one that leaves in mid-round",
                "to the server: the sum of a round that it opens and then skips, because a client "
                "with most of the range has left; the next round's, on the same model, then gives "
                "away the update of a client that is in only one",
                "to the server: a metric that is missing at some clients is opened over the "
                "others, however few",
                f"to the server: {SHORT_METRICS}",
                "to the clients: the summed ranges, and who took part",
            ),
            assumption="ring learning with errors, at 128 bits; the server follows the protocol",
        )

    def _size(self, terms: PublicParameters) -> int:
        return min(self.members, terms.clients)

    def check(self, terms: PublicParameters) -> None:
        super().check(terms)
        size, floor = self._size(terms), min(terms.min_clients, terms.clients, Committee.members)
        if size < floor:
            raise ConfigError(
                f"A committee of {size} would be easier to corrupt than a sum of min_clients="
                f"{terms.min_clients}. Set scheme.members to {floor} or more."
            )
        # With no tensors yet, the clients are not known either.
        if terms.layout.tensors:
            self._check_threshold(size)
        VectorMask(self.width(terms.clients), terms.clients, terms.layout.count)

    def _check_threshold(self, size: int) -> None:
        if self.threshold and not (least := 2 * size // 3 + 1) <= self.threshold <= size:
            raise ConfigError(
                f"With {size} members, scheme.threshold must be from {least} to {size}, "
                f"not {self.threshold}. Members with false lists could otherwise open two sums."
            )

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        return range(terms.clients)

    def install(self, seat: PartyContext) -> None:
        clients, size = range(seat.terms.clients), self._size(seat.terms)
        self._check_threshold(size)  # A server can name a model with no tensors.
        if not all(client in seat.peers for client in clients):
            raise MessageError("short message: the election needs every client's public key")
        seat.keyring["roster"] = hashlib.sha256(
            b"".join(map(seat.peers.__getitem__, clients))
        ).digest()
        seat.keyring["members"] = to_bitmap(_elect(seat, size, self.members))

    def secure_sum(self, terms: PublicParameters) -> _CommitteeSum:
        size = self._size(terms)
        return _CommitteeSum(
            size, secret_sharing(terms.clients, self.threshold or 2 * size // 3 + 1)
        )

    def serve(self, seat: PartyContext, turn: RoundId, request: Packet) -> Body:
        if not turn.round:
            return _Members(seat.keyring["members"])
        return self.secure_sum(seat.terms).add_shares(read(request, _Arrivals), turn, seat)


SCHEME = Committee
