"""BatchCrypt: analytic clipping from the clients' ranges, and batches of values under Paillier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...crypto.encoding import MARGIN, join, split, tensors
from ...crypto.paillier import Batcher, clipping_ratio, packed, thresholds
from ..scheme import (
    Accumulator,
    Block,
    Body,
    Cipher,
    Codec,
    Collector,
    ErrorBound,
    IntegerScheme,
    Job,
    Layout,
    MessageError,
    Packet,
    PartyContext,
    Pieces,
    PublicParameters,
    Ranges,
    Record,
    Round,
    SecureSum,
    ThreatModel,
    Update,
    check_flag,
    check_whole,
    read,
)
from .paillier import PACKED, SECURE_BITS, PaillierKeys, private_key, public_key

_RANGE_BITS = 12  # Ranges are rounded outwards to so many significant bits.


def _floats(data: bytes, count: int) -> NDArray[np.float64]:
    if len(data) != 8 * count:
        kind = "short" if len(data) < 8 * count else "oversized"
        raise MessageError(f"{kind} ranges: {len(data)} bytes in place of {8 * count}")
    values = np.frombuffer(data, "<f8")
    if not (np.abs(values) < 1e150).all():
        raise MessageError("malformed message: a range is not finite")
    return values


class _Bounds(Record):
    """A client's extremes in each layer, or the server's thresholds."""

    values: bytes


def _stretch(bits: int, terms: PublicParameters) -> float:
    """The most by which dACIQ's threshold exceeds a layer's largest magnitude."""
    values = max(terms.min_clients * min(terms.layout.sizes, default=1), 2)
    stretch = max(1, clipping_ratio(bits) * 1.081 / math.sqrt(2 * math.log(values)))
    return stretch * (1 + 2.0 ** (1 - _RANGE_BITS))


@dataclass(frozen=True)
class _ClearRanges(Ranges):
    """The server sets each layer's threshold from its extremes over all clients."""

    bits: int

    def report(
        self, update: Update, layout: Layout, secure_sum: SecureSum, job: Job, seat: PartyContext
    ) -> Body:
        layers = tensors(update.values, layout.sizes)
        bounds = [(layer.min(), layer.max()) if len(layer) else (0, 0) for layer in layers]
        weighted = np.array(bounds, "<f8").T * update.weight
        self.check(np.abs(weighted).max(axis=0), layout)
        # Exact products would have the sample count as their common divisor.
        fraction, exponent = np.frexp(weighted)
        coarse = np.copysign(np.ceil(np.ldexp(np.abs(fraction), _RANGE_BITS)), fraction)
        return _Bounds(np.ldexp(coarse, exponent - _RANGE_BITS).astype("<f8").tobytes())

    def collect(self, round_: Round, collector: Collector, job: Job) -> Body:
        sizes = job.terms.layout.sizes
        lowest, highest = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)

        def absorb(slot: int, reply: Packet) -> None:
            low, high = _floats(read(reply, _Bounds).values, 2 * len(sizes)).reshape(2, -1)
            if (low > high).any():
                raise MessageError("malformed message: a minimum is above its maximum")
            np.minimum(lowest, low, out=lowest)
            np.maximum(highest, high, out=highest)

        round_.ask({}, absorb)
        pooled = np.stack([lowest, highest, np.multiply(sizes, len(round_.slots))], axis=1)
        return _Bounds(thresholds([pooled], self.bits).astype("<f8").tobytes())

    def agreed(
        self, combined: Packet, secure_sum: SecureSum, job: Job, seat: PartyContext | None
    ) -> NDArray[np.float64]:
        return np.abs(_floats(read(combined, _Bounds).values, len(job.terms.layout.sizes)))

    def limits(
        self, update: Update, layout: Layout, agreed: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        # Just enough slack that dividing by the weight does not clip a value at the threshold.
        return agreed / update.weight * (1 + 2.0**-40)

    def needs(
        self, update: Update, layout: Layout, limits: NDArray[np.float64], job: Job
    ) -> NDArray[np.float64]:
        largest = update._magnitudes(layout.sizes)
        return largest * update.weight * _stretch(self.bits, job.terms)


@dataclass(frozen=True)
class _Cipher(PaillierKeys):
    scheme: "BatchCrypt"

    def _batcher(self, job: Job) -> tuple[Batcher, int]:
        batcher = self.scheme.batcher(len(job.invited))
        return batcher, batcher.plaintexts(job.ring.count)

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        plaintexts = self._batcher(job)[0].batch(join(values))
        return packed.encrypt_integers(private_key(seat), plaintexts, workers=self.scheme.workers)

    def accumulator(self, job: Job, public: bytes) -> Accumulator:
        return packed.PaillierAccumulator(
            public_key(public), packed.UploadFormat(self._batcher(job)[1])
        )

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        batcher, count = self._batcher(job)
        plaintexts = packed.decrypt_integers(
            private_key(seat), count, payload, workers=self.scheme.workers
        )
        return split(batcher.sums(plaintexts, job.ring.count))


@dataclass(frozen=True)
class BatchCrypt(IntegerScheme):
    name: ClassVar[str] = "batchcrypt"
    bibtex: ClassVar[str] = """
        @inproceedings{zhang2020batchcrypt,
          title = {{BatchCrypt}: Efficient Homomorphic Encryption for Cross-Silo
            Federated Learning},
          author = {Chengliang Zhang and Suyi Li and Junzhe Xia and Wei Wang and
            Feng Yan and Yang Liu},
          booktitle = {2020 USENIX Annual Technical Conference (USENIX ATC 20)},
          pages = {493--506},
          year = {2020},
        }
    """
    key_bits: int = SECURE_BITS
    workers: int | None = 1
    bits: int = 16
    advance_scaling: bool = True

    def __post_init__(self) -> None:
        PaillierKeys(self.key_bits, self.workers)
        check_whole("scheme.bits", self.bits, 2, 32)
        check_flag("scheme.advance_scaling", self.advance_scaling)

    def threat_model(self) -> ThreatModel:
        threats = PaillierKeys(self.key_bits, self.workers).threat_model()
        leak = (
            "to the server: each client's extremes in each tensor, times its sample count, to "
            f"{_RANGE_BITS} bits; that gives each client's sample count wherever the size of an "
            "update can be guessed, and in a tensor of one or two values it gives the values"
        )
        signs = (
            "to the clients: how many of a sum's values at each place were negative, which the "
            "padding counts under advance_scaling; where all agree, that is each client's sign"
        )
        leaks = leak, *threats.leaks, *[signs] * self.advance_scaling
        return replace(threats, server_sees="each client's ranges", leaks=leaks)

    def batcher(self, clients: int) -> Batcher:
        return Batcher(self.bits, clients, self.advance_scaling, self.key_bits)

    def check(self, terms: PublicParameters) -> None:
        self.batcher(terms.clients)

    def refuses_sparsity(self) -> str:
        return PACKED

    def cipher(self, terms: PublicParameters) -> Cipher:
        return _Cipher(self.key_bits, self.workers, self)

    def warm_up(self) -> None:
        packed.warm_up()

    def codec(self) -> Codec:
        return Codec(_ClearRanges(self.bits), lambda n: self.batcher(n).level, self._saturate)

    def width(self, clients: int) -> int:
        return (self.batcher(clients).level * clients).bit_length() + 1

    def _saturate(self, sums: Pieces, job: Job, notes: dict[str, float]) -> Pieces:
        saturated, count = self.batcher(len(job.invited)).saturate(join(sums))
        notes["saturated"] = float(count)
        notes["clipped"] += count
        return split(saturated)

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        stretch = _stretch(self.bits, terms)
        return ErrorBound(MARGIN * stretch * terms.clients / self.batcher(terms.clients).level)

    def block(self, terms: PublicParameters) -> Block:
        return Block(self.batcher(terms.clients).slots, 5e-4)


SCHEME = BatchCrypt
