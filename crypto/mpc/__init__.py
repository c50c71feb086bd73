"""Computation on additive shares modulo 2**64, by two or more servers with a dealer's help.

A job says what to compute. The dealer calls `deal`. Each `ShareServer` then answers one message at
a time, a coordinator adds the answers with `combine`, and `result` reads the last sum.

Every party is trusted to follow the protocol. Shares stay hidden while one server keeps to
itself and the dealer sees none of the exchanges: it knows the mask of every value in them.
"""

from . import wide
from .mean import SPAN, VALUE_BITS, Adaptive, Mean
from .newton import Newton
from .norm import SKETCH, NormCheck, Sketcher
from .party import bits_for, out_of_range
from .protocol import Computation, ShareServer, combine, deal, is_last, result, split_state
from .quotient import Quotients

__all__ = [
    "SKETCH",
    "SPAN",
    "VALUE_BITS",
    "Adaptive",
    "Computation",
    "Mean",
    "Newton",
    "NormCheck",
    "Quotients",
    "ShareServer",
    "Sketcher",
    "bits_for",
    "combine",
    "deal",
    "is_last",
    "out_of_range",
    "result",
    "split_state",
    "wide",
]
