"""How a server that cannot open sums gets a turn's metrics, and those of one set of clients only.

Before any upload, the server names a few clients as the turn's witnesses, and the sum's tag covers
their names. A witness that has opened the sum seals the report under a key that follows from the
report and its clients, and gives up one Shamir share of that key. The key takes a majority, and a
witness gives one share a turn, so the server cannot open two reports on overlapping uploads.
"""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...crypto.common import KEY_BYTES, MessageError, derive, seal, unseal
from ..common import from_bytes, read, to_bytes
from .messages import Report, Testimony

MOST_WITNESSES = 5
_PRIME = 2**255 - 19


def majority(witnesses: Sequence[int]) -> int:
    return len(witnesses) // 2 + 1


def testify(group_key: bytes, report: Report, witness: int) -> Testimony:
    body, share = to_bytes(report), 0
    seed = derive(group_key, b"report" + hashlib.sha256(body).digest())
    degrees = range(majority(report.witnesses))
    coefficients = [int.from_bytes(derive(seed, bytes([n]), 48)) % _PRIME for n in degrees]
    for coefficient in reversed(coefficients):
        share = (share * (witness + 1) + coefficient) % _PRIME
    sealed = seal(coefficients[0].to_bytes(KEY_BYTES), body, b"report")
    return Testimony(report.turn, share.to_bytes(KEY_BYTES), sealed)


def open_report(parts: Mapping[int, Testimony], witnesses: Sequence[int]) -> Report | None:
    """The report on which a majority of the witnesses agree, if there is one yet."""
    for group in itertools.combinations(sorted(set(parts) & set(witnesses)), majority(witnesses)):
        key = sum(
            int.from_bytes(parts[i].share)
            * math.prod((j + 1) * pow(j - i, -1, _PRIME) for j in group if j != i)
            for i in group
        )
        for witness in group:
            with suppress(MessageError):
                body = unseal((key % _PRIME).to_bytes(KEY_BYTES), parts[witness].sealed, b"report")
                return read(from_bytes(body), Report)
    return None
