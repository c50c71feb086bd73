"""FLHHE: clients upload under Rubato, and the server turns that into BFV or CKKS unopened."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ...crypto.encoding import MARGIN, join, split
from ...crypto.rlwe import VERSIONS
from ...crypto.transciphering import ClientKey, Dealer, Flhhe, Prepared, TranscipherServer
from ..scheme import (
    Accumulator,
    Aggregator,
    Block,
    Body,
    Cipher,
    Codec,
    ErrorBound,
    IntegerAggregator,
    IntegerScheme,
    Job,
    Keys,
    Mean,
    PartyContext,
    Pieces,
    PublicParameters,
    Record,
    Round,
    RoundId,
    SecretRanges,
    SharedKeySum,
    ThreatModel,
    ahead,
    check_whole,
    from_bytes,
    read,
    shared_key_threats,
    to_bytes,
)

# Opened sums are rounded to a multiple of this. Should the server ever be shown the model, the
# remainder stands in for Rubato's noise. Its deviation is 2.3, or less where the sum is known.
_GRAIN = 8
_HALF_BOOT_BYTES = 65_000  # For each of the ring's coefficients.


def _round_to_grain(sums: Pieces, job: Job, notes: dict[str, float]) -> Pieces:
    return (np.rint(piece / _GRAIN) * _GRAIN for piece in sums)


def _nonce(turn: RoundId, slot: int) -> bytes:
    return turn.nonce() + slot.to_bytes(8)


class _PublicKeys(Record):
    """What the dealer gives the server."""

    evaluation: bytes
    encrypted: list[bytes]  # Each client's Rubato key, under BFV.


class _Cipher(Cipher):
    prepared: Callable[[], Prepared] | None = None  # On the server: this round's keystreams.

    def __init__(self, params: Flhhe) -> None:
        self.params = params

    def deal(self, terms: PublicParameters) -> Keys:
        dealer = Dealer(self.params)
        keys, encrypted = zip(*map(dealer.enrol, range(terms.clients)), strict=True)
        public = _PublicKeys(dealer.evaluation_keys(), list(encrypted))
        return Keys(to_bytes(public), [key.to_bytes() for key in keys])

    def _key(self, seat: PartyContext) -> ClientKey:
        cache = {} if seat.cache is None else seat.cache
        if "key" not in cache:
            cache["key"] = ClientKey.from_bytes(self.params, seat.secret)
        return cache["key"]

    def prepare(self, turn: RoundId, seat: PartyContext) -> None:
        if seat.cache is not None:
            nonce = _nonce(turn, seat.party)
            seat.cache["stream"] = self._key(seat).keystream(nonce, seat.terms.layout.count)

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        key, nonce = self._key(seat), _nonce(job.turn, seat.party)
        stream = (seat.cache or {}).pop("stream", None)
        if stream is None or stream.nonce != nonce:
            stream = key.keystream(nonce, job.ring.count)
        return key.encrypt(stream, join(values), len(job.invited))

    def accumulator(self, job: Job, public: bytes) -> Accumulator:
        assert self.prepared
        return self.prepared().accumulator()

    def add(self, total: Any, payload: bytes, slot: int) -> None:
        total.add(payload, sender=slot)

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        return split(self._key(seat).decrypt(payload))


class _Aggregator(IntegerAggregator):
    """Evaluates the clients' keystreams while they train."""

    def __init__(self, scheme: "Hybrid", terms: PublicParameters, public: bytes) -> None:
        self._cipher, keys = scheme.cipher(terms), read(from_bytes(public), _PublicKeys)
        super().__init__(scheme, SharedKeySum(self._cipher).collector(terms, b""))
        self._server: TranscipherServer | None = TranscipherServer(
            self._cipher.params, keys.evaluation, keys.encrypted, workers=scheme.workers
        )

    def collect(self, round_: Round) -> Body | Mean:
        server = self._server
        assert server, "no turn follows close"
        if count := round_.terms.layout.count:
            nonces = {slot: _nonce(round_.turn, slot) for slot in round_.slots}
            self._cipher.prepared = ahead(lambda: server.prepare(nonces, count))
        try:
            return super().collect(round_)
        finally:
            # A skipped round's work must end before the next round's starts.
            prepared, self._cipher.prepared = self._cipher.prepared, None
            if prepared:
                prepared()

    def close(self) -> None:
        # Its keys may take gigabytes, so they must not wait for the garbage collector.
        server, self._server = self._server, None
        if server:
            server.close()


@dataclass(frozen=True)
class Hybrid(IntegerScheme):
    name: ClassVar[str] = "flhhe"
    bibtex: ClassVar[str] = """
        @misc{nguyen2025privacy,
          title = {A Privacy-Centric Approach: Scalable and Secure Federated
            Learning Enabled by Hybrid Homomorphic Encryption},
          author = {Khoa Nguyen and Tanveer Khan and Hossein Abdinasibfar and
            Antonis Michalas},
          year = {2025},
          howpublished = {arXiv:2507.14853},
        }
    """
    dealer: ClassVar[str | None] = "dealer"
    exact: ClassVar[bool] = False
    clip: float | None = None
    clip_sigmas: float | None = None
    workers: int | None = None
    output: str = "bfv"
    small_ring: int | None = None

    def __post_init__(self) -> None:
        self.codec()
        self._params(1)
        if self.workers is not None:
            check_whole("scheme.workers", self.workers, 1, 1024)

    def _params(self, clients: int) -> Flhhe:
        return Flhhe(clients, self.output, self.small_ring)

    def _levels(self, clients: int) -> int:
        return self._params(clients).limit - clients

    def threat_model(self) -> ThreatModel:
        ckks = self.output == "ckks"
        sparse = ", also with a sparse secret under a narrow modulus" * ckks
        shared = shared_key_threats(
            f"Rubato-128L is secure; ring learning with errors, at 128 bits{sparse}; an honest "
            "dealer",
            "to a server that is shown the model: the exact sum would strip Rubato's noise from "
            f"the keystream{' and give away the CKKS key' * ckks}, so sums are rounded before "
            "they reach the model",
        )
        weak = {9: f"a ring of {self.small_ring}, which is too small for its modulus"}
        return replace(
            shared,
            keys="a dealer gives each client its own Rubato key and the shared "
            f"{self.output.upper()} key; the server gets evaluation keys and the Rubato keys "
            "encrypted under BFV",
            collusion="the server with the dealer or any one client opens every update",
            breaks=weak if self.small_ring else {},
        )

    def helpers(self) -> Sequence[str]:
        return ["dealer"]

    def check(self, terms: PublicParameters) -> None:
        self._params(terms.clients)

    def refuses_sparsity(self) -> str:
        return "its keystream is evaluated for whole blocks of positions at once"

    def libraries(self) -> Mapping[str, str]:
        return VERSIONS

    def cipher(self, terms: PublicParameters) -> _Cipher:
        return _Cipher(self._params(terms.clients))

    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        return (
            super().aggregator(terms, b"") if terms.projected else _Aggregator(self, terms, public)
        )

    def codec(self) -> Codec:
        return Codec(SecretRanges(self.clip, self.clip_sigmas), self._levels, _round_to_grain)

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        steps = terms.clients + self._params(terms.clients).noise_bound + _GRAIN / 2
        return ErrorBound(MARGIN * steps / self._levels(terms.clients))

    def block(self, terms: PublicParameters) -> Block:
        params = self._params(terms.clients)
        return Block(params.values_per_ciphertext, params.ring / 32768 * (12 if params.ckks else 1))

    def ciphertext_memory(self, terms: PublicParameters) -> int:
        """Each client's keystream on one prime, and HalfBoot's keys and matrices."""
        params = self._params(terms.clients)
        streams = terms.clients * params.ciphertexts(terms.layout.count) * 16
        return params.ring * (streams + (_HALF_BOOT_BYTES if params.ckks else 0))


SCHEME = Hybrid
