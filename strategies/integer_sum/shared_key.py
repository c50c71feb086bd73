"""Sums under a key that the clients share. The server adds, and every client opens and verifies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

from ...crypto.common import Accumulator, MessageError, UnopenedError, derive
from ...crypto.encoding import Pieces, RingSum, ScatteredRingSum, ScatteredSum
from ...crypto.masking import VECTOR_PRIME, VectorTag, scalar_sum
from ..common import Body, Packet, Record, digest, read
from ..interface import (
    UPLOAD,
    Collector,
    Job,
    Keys,
    Opened,
    PartyContext,
    PublicParameters,
    Round,
    RoundId,
    SecureSum,
    Summand,
    ThreatModel,
)
from ..model import SHORT_METRICS


def shared_key_threats(assumption: str, *leaks: str) -> ThreatModel:
    """The threat model that all such schemes have, with a cipher's own assumption and leaks."""
    return ThreatModel(
        server_sees="ciphertexts only",
        keys="the clients share one key, and the server has none",
        model="the clients; the server has only the initial weights",
        accomplices=1,
        hides_model=True,
        collusion="the server with any one client opens every update",
        leaks=(
            "to the server: who took part in each round, the mean metrics, the number of values "
            "clipped",
            "to the clients: each round's mean update, summed ranges and total sample count; "
            "totals over different sets of clients can give away one client's count, and roughly "
            "the range of one that leaves in mid-round",
            f"to the server: {SHORT_METRICS}",
            *leaks,
        ),
        assumption=f"{assumption}; the server follows the protocol",
    )


class Cipher:
    """Adds vectors of integers under the clients' key. This base leaves them in the clear."""

    def deal(self, terms: PublicParameters) -> Keys:
        """The cipher's own keys, if `seat.group_key` is not enough."""
        return Keys(b"", [b""] * terms.clients)

    def install(self, seat: PartyContext) -> None:
        """A client's set-up work, once it has its keys."""

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        """An upload, from pieces of 32,768 signed integers. They may be overwritten."""
        return job.ring.pack(map(job.ring.words, values))

    def accumulator(self, job: Job, public: bytes) -> Accumulator:
        """The server's empty sum."""
        return RingSum(job.ring)

    def add(self, total: Any, payload: bytes, slot: int) -> None:
        """Add one client's upload to the accumulator, or raise `MessageError`."""
        total.add(payload)

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        """The sum of these clients, again in pieces of 32,768 values and a shorter last one."""
        return map(job.ring.centre, job.ring.unpack(payload))

    def prepare(self, turn: RoundId, seat: PartyContext) -> None:
        """Use idle time before the round, and leave the result in `seat.cache`."""

    def advise(self, job: Job, survival: float) -> Packet:
        """What the server adds to the plan. So far, `survival` of the invited have uploaded."""
        return {}

    def notes(self, slots: Sequence[int], job: Job) -> dict[str, float]:
        """Totals to report about the sum of these clients."""
        return {}

    def scattered(self, job: Job, public: bytes) -> ScatteredSum:
        """The accumulator of a sparse round, whose other calls get `job.picks`."""
        return ScatteredRingSum(job.ring)


class Ciphertext(Record):
    """One client's part in a sum, or the sum. With a vector, the numbers end in its tag."""

    numbers: bytes
    values: bytes | None = None

    @property
    def vector(self) -> bytes:
        if self.values is None:
            raise MessageError("short message: it has no values")
        return self.values


@dataclass(frozen=True)
class SharedKeySum(SecureSum):
    """The numbers go under FLASHE's masks, and the vector under any `Cipher`.

    Attributes:
        verified: The cipher is exact, so a linear MAC can show any change to the vector's sum.
    """

    cipher: Cipher
    verified: bool = True

    @staticmethod
    def _scalars(job: Job, seat: PartyContext) -> scalar_sum.ScalarCipher:
        """Its tag covers the plan, so all the clients in a sum and its opener had the same."""
        context = digest(seat.transcript, job.plan)
        return scalar_sum.ScalarCipher(seat.group_key, job.turn.nonce(job.channel), context)

    @staticmethod
    def _tag(job: Job, seat: PartyContext) -> VectorTag:
        key = derive(seat.group_key, b"vector tag" + job.turn.nonce())
        return VectorTag(key, job.terms.layout.count)

    def prepare(self, turn: RoundId, seat: PartyContext) -> None:
        self.cipher.prepare(turn, seat)

    def encrypt(self, summand: Summand, job: Job, seat: PartyContext) -> Body:
        values, tags = None, []
        if job.ring.count:
            values, tag = self._encrypt_vector(summand.vector, job, seat)
            tags = [Fraction(tag)]
        numbers = self._scalars(job, seat).encrypt([*summand.numbers(), *tags], seat.party)
        return Ciphertext(numbers, values)

    def _encrypt_vector(self, vector: Pieces, job: Job, seat: PartyContext) -> tuple[bytes, int]:
        tag = self._tag(job, seat)
        values = self.cipher.encrypt(tag.over(vector) if self.verified else vector, job, seat)
        return values, tag.value

    def collector(self, terms: PublicParameters, public: bytes) -> Collector:
        return SharedKeyCollector(self.cipher, public)

    def decrypt(
        self, total: Packet, length: int, slots: Sequence[int], job: Job, seat: PartyContext | None
    ) -> Opened:
        assert seat, "only clients have the key"
        scalars, sent = self._scalars(job, seat), read(total, Ciphertext)
        numbers = scalars.decrypt(sent.numbers, length + bool(job.ring.count), slots)
        if not job.ring.count:
            return Opened(numbers)
        opened = self._decrypt_vector(total, int(numbers[-1]), slots, job, seat)
        return opened._replace(numbers=numbers[:-1])

    def _decrypt_vector(
        self, total: Packet, tag: int, slots: Sequence[int], job: Job, seat: PartyContext
    ) -> Opened:
        sums = self.cipher.decrypt(read(total, Ciphertext).vector, slots, job, seat)
        return Opened([], self._verify(sums, tag, job, seat), self.cipher.notes(slots, job))

    def _verify(
        self, sums: Pieces, tag: int, job: Job, seat: PartyContext
    ) -> Iterator[NDArray[Any]]:
        """The same pieces. Reading past the last raises if they are not the clients' sum."""
        found = self._tag(job, seat)
        yield from found.over(sums) if self.verified else sums
        if found.value != tag % VECTOR_PRIME:
            raise UnopenedError


class SharedKeyCollector(Collector):
    def __init__(self, cipher: Cipher, public: bytes) -> None:
        self._cipher, self._public = cipher, public
        self._invited = self._uploaded = 0

    def advise(self, job: Job) -> Packet:
        return self._cipher.advise(job, self._uploaded / self._invited if self._invited else 1.0)

    def collect(self, round_: Round, job: Job, length: Callable[[], int]) -> Body:
        if not job.ring.count:
            return Ciphertext(self._gather(round_, job, length, lambda slot, reply: None))
        total = self._cipher.accumulator(job, self._public)

        def add(slot: int, reply: Packet) -> None:
            self._cipher.add(total, read(reply, Ciphertext).vector, slot)

        return Ciphertext(self._gather(round_, job, length, add), total.to_bytes())

    def _gather(
        self, round_: Round, job: Job, length: Callable[[], int], add: Callable[[int, Packet], None]
    ) -> bytes:
        """Run the exchange, and return the numbers' sum. `add` takes the rest of each reply."""
        numbers, vector = scalar_sum.ScalarSum(), bool(job.ring.count)

        def absorb(slot: int, reply: Packet) -> None:
            row = scalar_sum.checked(read(reply, Ciphertext).numbers, length() + vector)
            add(slot, reply)
            numbers.add(row)

        self._invited += len(round_.slots) * vector
        try:
            round_.ask(job.plan, absorb, upload=job.channel == UPLOAD)
        finally:
            self._uploaded += len(round_.slots) * vector
        return numbers.to_bytes()
