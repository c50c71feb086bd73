"""The round of every scheme that sums the codec's integers: agree on ranges, quantise, sum.

Such a scheme is a `Codec` and a `SecureSum`. Under a shared key it supplies only a `Cipher`.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np

from ...crypto.common import ConfigError, MessageError, UnopenedError
from ...crypto.encoding import MARGIN, Ring
from ...crypto.masking import scalar_sum
from ..common import Body, Packet, Record, as_packet, check_whole, from_bitmap, read, to_bitmap
from ..interface import (
    RANGES,
    Aggregator,
    Client,
    Collector,
    ErrorBound,
    Job,
    Keys,
    Mean,
    PartyContext,
    PublicParameters,
    Round,
    RoundId,
    Scheme,
    SecureSum,
    Step,
    Summand,
    Update,
)
from ..transforms import ByTensor, Codec, NoisyCodec, SecretRanges, kept_layout
from .shared_key import Cipher, SharedKeySum
from .sparse import SparseSum

_NO_VECTOR = Ring(1, 0)


class IntegerScheme(Scheme):
    """A scheme that sums a codec's integers. By default the clients share a key."""

    clients_open: ClassVar[bool] = True
    dealer: ClassVar[str | None] = "client"
    exact: ClassVar[bool] = True

    @abstractmethod
    def codec(self) -> Codec:
        """How updates become integers."""

    def cipher(self, terms: PublicParameters) -> Cipher:
        """What encrypts the integers under the clients' shared key."""
        raise ConfigError(f"{type(self).__name__} lacks cipher, or a secure_sum of its own.")

    def secure_sum(self, terms: PublicParameters) -> SecureSum:
        """Another trust model than a shared key returns its own."""
        cipher = Cipher() if terms.projected else self.cipher(terms)
        sparse = terms.sparsity and terms.layout.count and self.transforms(terms)
        return (SparseSum if sparse else SharedKeySum)(cipher, verified=self.exact)

    def width(self, clients: int) -> int:
        """Bits for any sum, in which each client's rounding may have added one step."""
        return (self.codec().levels(clients) + clients - 1).bit_length() + 1

    def sum_bits(self, clients: int) -> int:
        return self.width(clients)

    def privacy_levels(self, clients: int) -> int:
        noisy = self.exact and type(self).client is IntegerScheme.client  # Another may add none.
        return self.codec().levels(clients) if noisy else super().privacy_levels(clients)

    def check(self, terms: PublicParameters) -> None:
        self.secure_sum(terms)

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        return ErrorBound(MARGIN * terms.clients / self.codec().levels(terms.clients))

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        return ()

    def deal(self, terms: PublicParameters) -> Keys:
        return self.cipher(terms).deal(terms)

    def install(self, seat: PartyContext) -> None:
        if self.dealer and seat.party < seat.terms.clients:
            self.cipher(seat.terms).install(seat)

    def client(self, seat: PartyContext, turn: RoundId) -> Client:
        return _Client(self, seat, turn)

    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        return IntegerAggregator(self, self.secure_sum(terms).collector(terms, public))


@dataclass(frozen=True)
class QuantizedScheme(IntegerScheme):
    """With the standard codec: `bits` a value, and headroom for the number of clients."""

    clip: float | None = None
    clip_sigmas: float | None = None
    bits: int = 16

    def __post_init__(self) -> None:
        check_whole("scheme.bits", self.bits, 2, 48)
        self.codec()

    def codec(self) -> Codec:
        ranges = SecretRanges(self.clip, self.clip_sigmas)
        return Codec(ranges, lambda clients: clients * (2 ** (self.bits - 1) - 1))

    def check(self, terms: PublicParameters) -> None:
        if (excess := self.width(terms.clients) - 64) > 0:
            raise ConfigError(
                f"{terms.clients} clients with {self.bits}-bit values need {64 + excess} bits, "
                f"and 64 is the most. Set scheme.bits to {self.bits - excess} or less."
            )
        super().check(terms)


class _Plan(Record):
    """The request for an upload. The cipher's advice stands beside these fields."""

    invited: bytes
    ranges: Packet


class _Total(Record):
    """A round's sum, as its opener gets it."""

    plan: Packet
    total: Packet
    length: int


class _Quantizer:
    """What a client, the server and the opener each derive from a plan.

    An upload's numbers are its shape with the values clipped, the weight, the weighted extras, and
    the counts: the client's part in each range, then the update's own.
    """

    def __init__(
        self,
        scheme: IntegerScheme,
        terms: PublicParameters,
        turn: RoundId,
        seat: PartyContext | None,
    ) -> None:
        self.codec, self.secure_sum = scheme.codec(), scheme.secure_sum(terms)
        self._scheme, self._terms, self._seat = scheme, terms, seat
        self.ranges_job = Job(terms, turn, (), _NO_VECTOR, channel=RANGES)
        self.parts = len(terms.layout.flat) if terms.layout.count and not terms.privacy else 0

    def job(self, plan: Packet) -> Job:
        terms, turn = self._terms, self.ranges_job.turn
        if not terms.layout.count:
            return Job(terms, turn, (), _NO_VECTOR)
        invited = from_bitmap(read(plan, _Plan).invited, terms.clients)
        if len(invited) < terms.min_clients:
            raise MessageError(f"ranges of {len(invited)} clients, fewer than min_clients")
        ring = Ring(self._scheme.width(len(invited)), terms.layout.count)
        return Job(terms, turn, invited, ring, plan)

    def agreed(self, job: Job) -> ByTensor:
        ranges_job = replace(self.ranges_job, invited=job.invited)
        return self.codec.ranges.agreed(job.plan["ranges"], self.secure_sum, ranges_job, self._seat)

    def noisy(self, job: Job) -> NoisyCodec:
        return NoisyCodec.of(self._scheme, self._terms, len(job.invited))

    def numbers(self, update: Update, clipped: int, parts: Sequence[int]) -> list[Fraction]:
        weight = Fraction(update.weight)
        shape = scalar_sum.pack_counts([len(update.extras), len(update.counts), clipped])
        counts = scalar_sum.pack_counts([*parts, *update.counts])
        return [*shape, weight, *(weight * extra for extra in update.extras), *counts]

    def length(self, round_: Round) -> int:
        return 2 + round_.extras + scalar_sum.numbers_for(self.parts + round_.counts)

    def open(self, sent: _Total, slots: Sequence[int]) -> Mean:
        job = self.job(sent.plan)
        opened = self.secure_sum.decrypt(sent.total, sent.length, slots, job, self._seat)
        shape, weight, *rest = opened.numbers
        extras, own, clipped = scalar_sum.unpack_counts([shape])
        if extras % len(slots) or own % len(slots) or weight <= 0:
            raise UnopenedError
        extras, own = extras // len(slots), own // len(slots)
        counts = scalar_sum.unpack_counts(rest[extras:])
        notes = {"clipped": float(clipped), **(opened.notes or {})}
        values = np.empty(0, job.terms.layout.dtype)
        if job.terms.privacy:
            values = self.noisy(job).decode(opened.vector, len(slots), job.turn, self._seat)
            del notes["clipped"]  # Nobody has counted them, since the count would be a release.
        elif job.ring.count:
            values = self.codec.decode(opened.vector, float(weight), self.agreed(job), job, notes)
            self.codec.check_precision(counts[: self.parts], len(slots), job)
        means = [extra / weight for extra in rest[:extras]]
        return Mean(values, means, notes, False, counts[self.parts :][:own], opened.contributors)


class _Client(Client):
    def __init__(self, scheme: IntegerScheme, seat: PartyContext, turn: RoundId) -> None:
        super().__init__(seat, turn)
        self._quantizer = _Quantizer(scheme, seat.terms, turn, seat)
        self._codec, self._sum = self._quantizer.codec, self._quantizer.secure_sum

    def steps(self) -> Sequence[Step]:
        if not self.terms.layout.count:
            return [self._upload_numbers]
        own = [self._upload_noisy] if self.terms.privacy else [self._report_ranges, self._upload]
        return [*own, *self._sum.later_steps(self.turn, self.seat)]

    def prepare(self) -> None:
        if self.terms.layout.count:
            self._sum.prepare(self.turn, self.seat)

    def _report_ranges(self, update: Update, request: Packet) -> Body:
        layout = self.terms.layout if update.places is None else kept_layout(self.terms, self.turn)
        job = self._quantizer.ranges_job
        return self._codec.ranges.report(update, layout, self._sum, job, self.seat)

    def _upload(self, update: Update, plan: Packet) -> Body:
        layout = self.terms.layout if update.places is None else kept_layout(self.terms, self.turn)
        quantizer, job = self._quantizer, self._quantizer.job(plan)
        if self.seat.party not in job.invited:
            raise MessageError("foreign message: the ranges leave this client out")
        vector, parts = self._codec.encode(
            update, layout, quantizer.agreed(job), job, self.seat.party
        )
        summand = Summand(lambda: quantizer.numbers(update, vector.clipped, parts), vector)
        return self._sum.encrypt(summand, job, self.seat)

    def _upload_noisy(self, update: Update, plan: Packet) -> Body:
        quantizer, job = self._quantizer, self._quantizer.job(plan)
        if self.seat.party not in job.invited:
            raise MessageError("foreign message: the plan leaves this client out")
        vector = quantizer.noisy(job).encode(update.values, self.turn, job.ring.signed)
        summand = Summand(lambda: quantizer.numbers(update, 0, ()), vector)
        return self._sum.encrypt(summand, job, self.seat)

    def _upload_numbers(self, update: Update, plan: Packet) -> Body:
        summand = Summand(lambda: self._quantizer.numbers(update, 0, ()))
        return self._sum.encrypt(summand, self._quantizer.job(plan), self.seat)

    def open(self, aggregate: Packet, slots: Sequence[int]) -> Mean:
        return self._quantizer.open(read(aggregate, _Total), slots)


class IntegerAggregator(Aggregator):
    """The server's side of an `IntegerScheme`."""

    def __init__(self, scheme: IntegerScheme, collector: Collector) -> None:
        self._scheme, self._collector = scheme, collector

    def setup(self, round_: Round) -> None:
        self._collector.setup(round_)

    def collect(self, round_: Round) -> Body | Mean:
        quantizer, plan = _Quantizer(self._scheme, round_.terms, round_.turn, None), {}
        if round_.terms.layout.count:
            agree, job = quantizer.codec.ranges.collect, quantizer.ranges_job
            ranges = {} if round_.terms.privacy else agree(round_, self._collector, job)
            plan = as_packet(_Plan(to_bitmap(round_.slots), as_packet(ranges)))
            plan |= self._collector.advise(quantizer.job(plan))
        total = self._collector.collect(
            round_, quantizer.job(plan), lambda: quantizer.length(round_)
        )
        result = _Total(plan, as_packet(total), quantizer.length(round_))
        return result if self._scheme.clients_open else quantizer.open(result, round_.uploaded)
