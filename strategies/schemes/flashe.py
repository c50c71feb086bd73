"""FLASHE: masks from a key that the clients share, and plain modular addition on the server."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from ...crypto.common import derive
from ...crypto.masking import Census, Masks, Pad
from ..scheme import (
    SPARSE_LEAKS,
    Cipher,
    Job,
    Packet,
    PartyContext,
    Pieces,
    PublicParameters,
    QuantizedScheme,
    Ring,
    RoundId,
    ThreatModel,
    TopK,
    Transform,
    ahead,
    check_choice,
    check_flag,
    shared_key_threats,
    take,
)


def _masks(seat: PartyContext, turn: RoundId, double: bool) -> Masks:
    return Masks(derive(seat.group_key, b"flashe"), turn.nonce(), double)


def _census(slots: Sequence[int], job: Job) -> Census:
    return Census.sparse(job.picks) if job.picks else Census.dense(slots, job.ring.count)


@dataclass(frozen=True)
class _Cipher(Cipher):
    masking: str
    idle: Ring | None  # What to make masks for in idle time.

    def _double(self, job: Job) -> bool:
        if self.masking == "adaptive":
            return take(job.plan, "double", bool)
        return self.masking == "double"

    def advise(self, job: Job, survival: float) -> Packet:
        if self.masking != "adaptive":
            return {}
        return {"double": _census(job.invited, job).prefers_double(survival)}

    def prepare(self, turn: RoundId, seat: PartyContext) -> None:
        if self.idle and seat.cache is not None:
            # Before an adaptive choice, only the mask that both kinds need.
            masks = _masks(seat, turn, self.masking == "double")
            seat.cache["pad"] = ahead(partial(Pad, masks, seat.party, self.idle))

    def encrypt(self, values: Pieces, job: Job, seat: PartyContext) -> bytes:
        masks = _masks(seat, job.turn, self._double(job))
        if job.picks:
            return masks.encrypt_at(values, seat.party, job.picks.sets[seat.party], job.ring)
        pad = (seat.cache or {}).pop("pad", None)
        return masks.encrypt(values, seat.party, job.ring, pad and pad())

    def decrypt(self, payload: bytes, slots: Sequence[int], job: Job, seat: PartyContext) -> Pieces:
        masks = _masks(seat, job.turn, self._double(job))
        if job.picks:
            return masks.decrypt_at(payload, job.picks, job.ring)
        return masks.decrypt(payload, slots, job.ring)

    def notes(self, slots: Sequence[int], job: Job) -> dict[str, float]:
        double = self._double(job)
        return {"double_masking": float(double), "masks": _census(slots, job).masks(double)}


@dataclass(frozen=True)
class Flashe(QuantizedScheme):
    name: ClassVar[str] = "flashe"
    bibtex: ClassVar[str] = """
        @misc{jiang2021flashe,
          title = {{FLASHE}: Additively Symmetric Homomorphic Encryption for
            Cross-Silo Federated Learning},
          author = {Zhifeng Jiang and Wei Wang and Yang Liu},
          year = {2021},
          howpublished = {arXiv:2109.00675},
        }
    """
    normalise: bool = False
    masking: str | None = None  # As in the paper: double, and with sparsity adaptive.
    precompute: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.masking is not None:
            check_choice("scheme.masking", self.masking, ("double", "single", "adaptive"))
        check_flag("scheme.precompute", self.precompute)
        check_flag("scheme.normalise", self.normalise)

    def refuses_sparsity(self) -> None:
        return None

    def transforms(self, terms: PublicParameters) -> Sequence[Transform]:
        return TopK.for_run(terms, self.normalise)

    def threat_model(self) -> ThreatModel:
        return shared_key_threats("AES-256 is a pseudorandom function", *SPARSE_LEAKS)

    def cipher(self, terms: PublicParameters) -> Cipher:
        idle = Ring(self.width(terms.clients), terms.layout.count) if self.precompute else None
        return _Cipher(self.masking or ("adaptive" if terms.sparsity else "double"), idle)


SCHEME = Flashe
