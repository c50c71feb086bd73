"""FLHHE: clients encrypt under Rubato, and the server turns their uploads into BFV or CKKS.

`client` holds the dealer and the clients, and `server` evaluates `circuit` on encrypted keys. On
the way to CKKS, `slot_to_coeff` and `half_boot` follow.
"""

from .circuit import encode
from .client import CLIENT_KEY, EVALUATION_KEYS, ClientKey, Dealer, Flhhe
from .server import Prepared, TranscipherServer

__all__ = [
    "CLIENT_KEY",
    "EVALUATION_KEYS",
    "ClientKey",
    "Dealer",
    "Flhhe",
    "Prepared",
    "TranscipherServer",
    "encode",
]
