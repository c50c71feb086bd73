"""Batched modular arithmetic on cores and GPUs.

`engine` offers products and powers, `residues` builds the other operations from them, and `rsa`
uses those for blind signatures.
"""

from . import rsa
from .engine import kernels, spread, warm_up
from .montgomery_gpu import find_gpus, has_ifma
from .residues import FixedBase, Integer, Residues, SquareRing, gmp

__all__ = [
    "FixedBase",
    "Integer",
    "Residues",
    "SquareRing",
    "find_gpus",
    "gmp",
    "has_ifma",
    "kernels",
    "rsa",
    "spread",
    "warm_up",
]
