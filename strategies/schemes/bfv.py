"""BFV on the standard codec's integers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from ...crypto.encoding import join, split
from ...crypto.rlwe import VERSIONS, bfv
from ..scheme import (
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
    check_choice,
    check_flag,
    shared_key_threats,
)


@dataclass(frozen=True)
class LatticeCipher(Cipher):
    """One secret key among the clients, and none on the server. CKKS takes this too."""

    parameters: Any  # A `rlwe.bfv.Bfv` or a `rlwe.ckks.Ckks`.
    unit: float | None = None  # The integer that stands for 1, if the cipher takes reals.

    def deal(self, terms: PublicParameters) -> Keys:
        key = self.parameters.generate_key()
        return Keys(key.id, [key.to_bytes()] * terms.clients)

    def install(self, seat: PartyContext) -> None:
        self._key(seat)

    def _key(self, seat: PartyContext) -> Any:
        cache = {} if seat.cache is None else seat.cache
        if "key" not in cache:
            cache["key"] = self.parameters.key_from_bytes(seat.secret)
        return cache["key"]

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        vector = join(values)
        return self.parameters.encrypt(self._key(seat), vector / self.unit if self.unit else vector)

    def accumulator(self, job: Job, public: bytes) -> Accumulator:
        return self.parameters.accumulator(job.ring.count, key_id=public)

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        sums = self.parameters.decrypt(self._key(seat), payload)
        return split(sums * self.unit if self.unit else sums)


class LatticeScheme(ABC):
    """What BFV and CKKS declare alike. Each has `params` and `batched` among its own settings."""

    params: str
    batched: bool

    @abstractmethod
    def cipher(self, terms: PublicParameters) -> LatticeCipher: ...

    def _check_lattice(self) -> None:
        check_choice("scheme.params", self.params, ("smallest", "paper"))
        check_flag("scheme.batched", self.batched)
        if not self.batched and self.params != "paper":
            raise ConfigError(
                "scheme.batched=false is a baseline of the paper's: add scheme.params=paper."
            )

    def refuses_sparsity(self) -> str:
        packs = "it packs many positions into one ciphertext, which would not line up among clients"
        return packs if self.batched else "it is a dense baseline, at a whole ciphertext a value"

    def libraries(self) -> Mapping[str, str]:
        return VERSIONS

    def ciphertext_memory(self, terms: PublicParameters) -> int:
        cipher = self.cipher(terms).parameters
        lattice = cipher.lattice
        # A total takes a word a prime. SEAL builds a new one beside the old, and keeps both.
        words = 64 * len(lattice.primes)
        totals = min(terms.min_clients, 2) * words if cipher.seeded else words
        # The sum's bytes, which cannot be compressed further, are stored, sent and parsed.
        copies = 3 * (lattice.modulus_bits - 1 if cipher.compressed else words)
        return cipher.ciphertexts(terms.layout.count) * 2 * lattice.ring * (totals + copies) // 8

    def block(self, terms: PublicParameters) -> Block:
        values = self.cipher(terms).parameters.values_per_ciphertext
        return Block(values, 2e-2 if self.params == "paper" else 1e-3)


@lru_cache(maxsize=8)
def _parameters(scheme: "BfvScheme", clients: int) -> bfv.Bfv:
    if scheme.params == "paper":
        return bfv.Bfv.paper(scheme.bits, clients, batched=scheme.batched)
    return bfv.Bfv.smallest(scheme.bits, clients)


@dataclass(frozen=True)
class BfvScheme(LatticeScheme, QuantizedScheme):
    name: ClassVar[str] = "bfv"
    bibtex: ClassVar[str] = """
        @misc{fan2012somewhat,
          title = {Somewhat Practical Fully Homomorphic Encryption},
          author = {Fan, J. and Vercauteren, F.},
          year = {2012},
          howpublished = {Cryptology ePrint Archive},
        }
    """
    params: str = "smallest"
    batched: bool = True

    def __post_init__(self) -> None:
        self._check_lattice()
        super().__post_init__()

    def threat_model(self) -> ThreatModel:
        return shared_key_threats("ring learning with errors, at 128 bits")

    def cipher(self, terms: PublicParameters) -> LatticeCipher:
        return LatticeCipher(_parameters(self, terms.clients))


SCHEME = BfvScheme
