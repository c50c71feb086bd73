"""Paillier on the standard codec's integers, packed or one to a ciphertext."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...crypto.encoding import ScatteredSum, join, split
from ...crypto.paillier import PrivateKey, PublicKey, ScatteredPaillierSum, generate_keypair, packed
from ..scheme import (
    SPARSE_LEAKS,
    Accumulator,
    Block,
    Cipher,
    ConfigError,
    Job,
    Keys,
    PartyContext,
    Pieces,
    PublicParameters,
    QuantizedScheme,
    ThreatModel,
    TopK,
    Transform,
    check_choice,
    check_flag,
    check_whole,
    once,
    shared_key_threats,
)

PACKED = (
    "it packs many positions into one ciphertext, and those of different clients would not line up"
)
SECURE_BITS = 2048


# The scheme's threat model and each node's policy decide whether a short key may be used.
def private_key(seat: PartyContext) -> PrivateKey:
    return PrivateKey.from_bytes(seat.secret, insecure=True)


def public_key(data: bytes) -> PublicKey:
    return PublicKey.from_bytes(data, insecure=True)


@dataclass(frozen=True)
class PaillierKeys(Cipher):
    """The key pair and its life cycle, which BatchCrypt's cipher has too."""

    key_bits: int
    workers: int | None

    def __post_init__(self) -> None:
        check_whole("scheme.key_bits", self.key_bits, 256, 8192)
        if self.workers is not None:
            check_whole("scheme.workers", self.workers, 1, 1024)

    def threat_model(self) -> ThreatModel:
        threats = shared_key_threats("decisional composite residuosity")
        if self.key_bits >= SECURE_BITS:
            return threats
        return replace(threats, breaks={9: f"a {self.key_bits}-bit modulus, below {SECURE_BITS}"})

    def deal(self, terms: PublicParameters) -> Keys:
        public, private = generate_keypair(self.key_bits, insecure=True)
        return Keys(public.to_bytes(), [private.to_bytes()] * terms.clients)

    def install(self, seat: PartyContext) -> None:
        if seat.cache is not None:
            once((seat.context, "tables"), lambda: packed.build_tables(private_key(seat)))


@dataclass(frozen=True)
class _Cipher(PaillierKeys):
    batched: bool

    def _layout(self, job: Job) -> packed.UploadFormat:
        return packed.UploadFormat(job.ring.count, job.ring.width, packed=self.batched)

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        return packed.encrypt(
            private_key(seat), self._layout(job), join(values), workers=self.workers
        )

    def accumulator(self, job: Job, public: bytes) -> Accumulator:
        return packed.PaillierAccumulator(public_key(public), self._layout(job))

    def scattered(self, job: Job, public: bytes) -> ScatteredSum:
        return ScatteredPaillierSum(public_key(public), job.ring.count, job.ring.width)

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        return split(
            packed.decrypt(private_key(seat), self._layout(job), payload, workers=self.workers)
        )


@dataclass(frozen=True)
class Paillier(QuantizedScheme):
    name: ClassVar[str] = "paillier"
    bibtex: ClassVar[str] = """
        @inproceedings{paillier1999,
          title = {Public-Key Cryptosystems Based on Composite Degree Residuosity
            Classes},
          author = {Paillier, P.},
          booktitle = {Advances in Cryptology -- EUROCRYPT '99},
          publisher = {Springer},
          pages = {223--238},
          year = {1999},
        }
    """
    normalise: bool = False
    key_bits: int = SECURE_BITS
    workers: int | None = 1
    params: str = "smallest"
    batched: bool = True

    def __post_init__(self) -> None:
        PaillierKeys(self.key_bits, self.workers)
        super().__post_init__()
        check_flag("scheme.normalise", self.normalise)
        check_choice("scheme.params", self.params, ("smallest", "paper"))
        check_flag("scheme.batched", self.batched)
        if self.params == "paper" and self.key_bits != 2048:
            raise ConfigError("scheme.params=paper needs the paper's scheme.key_bits=2048.")

    def threat_model(self) -> ThreatModel:
        threats = PaillierKeys(self.key_bits, self.workers).threat_model()
        return threats if self.batched else replace(threats, leaks=threats.leaks + SPARSE_LEAKS)

    def refuses_sparsity(self) -> str | None:
        return f"{PACKED} (scheme.batched=false does not pack)" if self.batched else None

    def cipher(self, terms: PublicParameters) -> Cipher:
        return _Cipher(self.key_bits, self.workers, self.batched)

    def transforms(self, terms: PublicParameters) -> Sequence[Transform]:
        return TopK.for_run(terms, self.normalise)

    def warm_up(self) -> None:
        packed.warm_up()

    def ciphertext_memory(self, terms: PublicParameters) -> int:
        if terms.sparsity:
            return 0
        # A sum may be of fewer clients than the run has, in narrower slots.
        width = self.width(terms.min_clients)
        layout = packed.UploadFormat(terms.layout.count, width, packed=self.batched)
        return 3 * layout.payload_bytes(self.key_bits)  # An upload, its numbers and the total.

    def block(self, terms: PublicParameters) -> Block | None:
        if terms.sparsity:
            return None  # A sample cannot tell how far the clients' index sets overlap.
        layout = packed.UploadFormat(1, self.width(terms.clients), packed=self.batched)
        return Block(layout.slots(self.key_bits), 5e-4)


SCHEME = Paillier
