"""Lattice ciphers, through Microsoft SEAL.

`bfv` sums integers exactly, and `ckks` sums real numbers within a known error.
"""

from . import bfv, ckks
from .bfv import Bfv
from .ckks import Ckks
from .seal_api import (
    ID_BYTES,
    RINGS,
    TAIL,
    VERSIONS,
    Frame,
    Lattice,
    SecretKey,
    fingerprint,
    save,
    seal,
)

__all__ = [
    "ID_BYTES",
    "RINGS",
    "TAIL",
    "VERSIONS",
    "Bfv",
    "Ckks",
    "Frame",
    "Lattice",
    "SecretKey",
    "bfv",
    "ckks",
    "fingerprint",
    "save",
    "seal",
]
