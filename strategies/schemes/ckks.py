"""CKKS on each tensor scaled to its securely summed range."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from ...crypto.encoding import MARGIN
from ...crypto.masking import MOST_CLIENTS
from ...crypto.rlwe import ckks
from ..scheme import (
    Codec,
    ConfigError,
    ErrorBound,
    IntegerScheme,
    PublicParameters,
    SecretRanges,
    ThreatModel,
    check_whole,
    shared_key_threats,
)
from .bfv import LatticeCipher, LatticeScheme

# The codec's steps are far below CKKS's own noise, so it only scales.
_LEVELS = 1 << 44
_UNIT = float(_LEVELS + MOST_CLIENTS)


@lru_cache(maxsize=8)
def _parameters(scheme: "CkksScheme", clients: int) -> ckks.Ckks:
    if scheme.params == "paper":
        return ckks.Ckks.paper(clients, batched=scheme.batched, ring=scheme.ring or 8192)
    if scheme.ring and scheme.primes and scheme.scale_bits:
        return ckks.Ckks.custom(
            clients, ring=scheme.ring, primes=scheme.primes, scale_bits=scheme.scale_bits
        )
    return ckks.Ckks.smallest(clients)


@dataclass(frozen=True)
class CkksScheme(LatticeScheme, IntegerScheme):
    name: ClassVar[str] = "ckks"
    bibtex: ClassVar[str] = """
        @inproceedings{cheon2017homomorphic,
          title = {Homomorphic Encryption for Arithmetic of Approximate Numbers},
          author = {Cheon, J. H. and Kim, A. and Kim, M. and Song, Y.},
          booktitle = {International Conference on the Theory and Application of
            Cryptology and Information Security},
          publisher = {Springer},
          pages = {409--437},
          year = {2017},
        }
    """
    exact: ClassVar[bool] = False
    clip: float | None = None
    clip_sigmas: float | None = None
    params: str = "smallest"
    batched: bool = True
    ring: int | None = None
    primes: Sequence[int] | None = None
    scale_bits: int | None = None

    def __post_init__(self) -> None:
        self._check_lattice()
        self.codec()
        given = {
            name for name in ("ring", "primes", "scale_bits") if getattr(self, name) is not None
        }
        for name in given - {"primes"}:
            check_whole(f"scheme.{name}", getattr(self, name), 1)
        if self.primes is not None:
            if not isinstance(self.primes, list | tuple) or not self.primes:
                raise ConfigError("scheme.primes must be a list of bit sizes, such as [60,40,60].")
            for bits in self.primes:
                check_whole("Each entry of scheme.primes", bits, 1)
            object.__setattr__(self, "primes", tuple(self.primes))
        if given - {"ring"} if self.params == "paper" else 0 < len(given) < 3:
            raise ConfigError(
                "Give scheme.ring, scheme.primes and scheme.scale_bits together, or only "
                "scheme.ring with scheme.params=paper."
            )

    def threat_model(self) -> ThreatModel:
        return shared_key_threats(
            "ring learning with errors, at 128 bits",
            "to a server that is shown the model: an exact decryption would give away the key, so "
            "sums are rounded above their noise; that is not a proof against this attack",
        )

    def cipher(self, terms: PublicParameters) -> LatticeCipher:
        return LatticeCipher(_parameters(self, terms.clients), _UNIT)

    def codec(self) -> Codec:
        return Codec(SecretRanges(self.clip, self.clip_sigmas), lambda clients: _LEVELS)

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        noise = _parameters(self, terms.clients).error_bound * _UNIT / _LEVELS
        return ErrorBound(super().error_bound(terms).relative + MARGIN * noise)


SCHEME = CkksScheme
