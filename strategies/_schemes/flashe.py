"""FLASHE: masks from a key that the clients share, and plain modular addition on the server."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...crypto._flashe import Masks
from ...crypto._packing import Pieces
from ...crypto._sealing import derive
from .._ciphered import Cipher, Job, QuantizedScheme, shared_key_threats
from .._scheme import Seat, ThreatModel
from .._settings import check_choice
from .._terms import Terms


@dataclass(frozen=True)
class _Cipher(Cipher):
    double: bool

    def _masks(self, job: Job, seat: Seat) -> Masks:
        return Masks(derive(seat.group_key, b"flashe"), job.turn.nonce(), self.double)

    def encrypt(self, values: Pieces, job: Job, seat: Seat) -> bytes:
        return self._masks(job, seat).encrypt(values, seat.party, job.ring)

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: Seat) -> Pieces:
        return self._masks(job, seat).decrypt(payload, slots, job.ring)


@dataclass(frozen=True)
class Flashe(QuantizedScheme):
    name: ClassVar[str] = "flashe"
    masking: str = "double"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("scheme.masking", self.masking, ("double", "single"))

    def threat_model(self) -> ThreatModel:
        return shared_key_threats("AES-256 is a pseudorandom function")

    def cipher(self, terms: Terms) -> Cipher:
        return _Cipher(self.masking == "double")


SCHEME = Flashe
