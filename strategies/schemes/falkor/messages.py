"""What Falkor's coordinator, servers, dealer and funnel say to each other."""

import hashlib
from typing import Annotated

from msgspec import Meta

from ....crypto import mpc
from ...scheme import MOST_METRICS, MessageError, Record, RoundId, from_bitmap, to_bytes
from .plan import FalkorPlan

_Length = Annotated[int, Meta(ge=0)]
ByJob = list[tuple[int, bytes]]


class Parts(Record):
    """A party's part in batches of the vector and in the row: an upload, or a server's share."""

    vectors: list[bytes]
    row: bytes = b""


class Agenda(Record):
    """The clients of a sum, the lengths of their extras and counts, and their transcript."""

    slots: bytes
    extras: _Length
    counts: _Length
    transcript: bytes
    challenge: bytes | None = None  # The seed of the sketches, to check the clients and sum none.

    @property
    def length(self) -> int:
        return self.counts + self.extras + 2

    @property
    def weight_at(self) -> int:
        """Its place in the row. The sums before it are opened."""
        return 1 + self.counts

    def clients(self, plan: FalkorPlan) -> list[int]:
        """The clients, if a helper may work on their sum."""
        terms, slots = plan.terms, from_bitmap(self.slots, plan.terms.clients)
        if len(slots) < terms.min_clients:
            raise MessageError(f"a sum of {len(slots)} clients, fewer than min_clients")
        metrics = self.extras - terms.layout.counters
        if not 0 <= metrics <= 2 * MOST_METRICS or self.counts > 2 * MOST_METRICS:
            raise MessageError("malformed message: an impossible number of metrics")
        return slots

    def job(self, plan: FalkorPlan, index: int) -> mpc.Computation:
        """Job 0 is the check of the norms, or the division. One for each batch follows that."""
        checks = self.challenge is not None
        if index > (0 if checks else len(plan.batches)) or (checks and not plan.checks_norms):
            raise MessageError("foreign message: this round has no such computation")
        if index:
            return plan.step_job(plan.batches[index - 1])
        return plan.norm_check(len(self.clients(plan))) if checks else plan.quotients(self.extras)

    def label(self, turn: RoundId, index: int) -> bytes:
        """Names one job. Parties that were told of other clients cannot work together."""
        return turn.nonce() + hashlib.sha256(to_bytes(Order(self, [index]))).digest()


class Order(Record):
    """To the dealer, for the `Material` of some jobs."""

    agenda: Agenda
    jobs: list[_Length]


class Material(Record):
    sealed: list[list[bytes]]  # For each server and job.
    exchanges: int


class _Request(Record, tag_field="do"):
    """To a server."""


class Open(_Request, tag="open"):
    """Asks for `Parts`: a group of batches, and with the first the row."""

    agenda: Agenda
    group: _Length


class Start(Record):
    order: Order
    material: list[bytes]
    after: _Length  # The round whose moments to go on from.
    totals: list[bytes]  # The coordinator's masked shares, which only the first server gets.


class Compute(_Request, tag="compute"):
    """Asks for `Answers`: to the openings of the jobs under way, and the first of new ones."""

    opened: ByJob
    start: Start | None = None


class Answers(Record):
    answers: ByJob
    counts: bytes | None = None  # With a sum's first job: a share of the row's first numbers.


class Recall(_Request, tag="recall"):
    """Asks for `Moments`."""


class Adopt(_Request, tag="adopt"):
    """Keep the moments that this round left."""


class Moments(Record):
    """The rounds of which a server holds shares of the optimiser's state."""

    adopted: int
    held: list[int]


class Feed(Record):
    """To a node of the funnel: uploads for a leaf, and its children's sums for any other.

    It answers the last with its own sum, as `Parts`.
    """

    parts: list[list[bytes]]
    last: bool


def given(part: bytes | None) -> bytes:
    if part is None:
        raise MessageError("short message: a part is missing")
    return part
