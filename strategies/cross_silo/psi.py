"""Private set intersection by RSA blind signatures, after De Cristofaro and Tsudik.

An identifier's tag is a hash of the host's signature on it. The guest gets its own tags without
showing its identifiers, and can make no others.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...crypto.bigint import rsa
from ...crypto.common import MessageError
from ..common import Record
from .party import GUEST, HOST, Party, Steps

Rows: TypeAlias = NDArray[np.int64]
Key: TypeAlias = rsa.RsaPublicKey | rsa.RsaPrivateKey | None
_SUBTASK = "computing intersection"
_PIECES, _LEAST = 50, 2048


class RsaKey(Record):
    key: bytes


class BlindedDigests(Record):
    numbers: bytes


class HostTags(Record):
    tags: bytes
    signatures: bytes  # On the guest's blinded numbers.
    lengths: np.ndarray | None = None  # In the clear, where the tags are the identifiers.


class Matches(Record):
    bitmap: bytes


def pieces(count: int, party: Party) -> Iterator[slice]:
    """Slices between which to report progress. A GPU needs long ones."""
    size = max(-(-count // _PIECES), _LEAST * (16 if party.protection.workers is None else 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def share_key(party: Party) -> Steps[Key]:
    bits, workers = party.protection.key_bits, party.protection.workers
    if bits is None:
        return None
    if party.index == GUEST:
        data = (yield from party.receive(HOST, RsaKey)).key
        return rsa.RsaPublicKey.from_bytes(data, bits, workers)
    with party.work("making keys", "protocol"):
        key = rsa.RsaPrivateKey.generate(bits, workers)
    party.send(GUEST, RsaKey(key.public.to_bytes()))
    return key


def intersect(party: Party, key: Key, identifiers: Sequence[str]) -> Steps[Rows]:
    """The first row of each identifier that both have, in an order on which both agree."""
    with party.work(_SUBTASK, "encrypt"):
        # A repeated tag would show that an identifier is repeated.
        first = {name.encode(): row for row, name in reversed(list(enumerate(identifiers)))}
    if party.index == GUEST:
        common = yield from _as_guest(party, key, list(first))
    else:
        common = yield from _as_host(party, key, list(first))
    return np.array([first[name] for name in sorted(common)], np.int64)


def program(identifiers: Sequence[str]) -> Callable[[Party], Steps[None]]:
    """The intersection alone, as one round."""

    def steps(party: Party) -> Steps[None]:
        key = yield from share_key(party)
        yield from party.pause()
        party.model["rows"] = yield from intersect(party, key, identifiers)

    return steps


def _as_guest(party: Party, key: Key, names: list[bytes]) -> Steps[list[bytes]]:
    factors = []
    if isinstance(key, rsa.RsaPublicKey):
        with party.work(_SUBTASK, "encrypt"):
            blinded, factors = key.blind(key.digests(names))
            party.send(HOST, BlindedDigests(key.write(blinded)))
    host = yield from party.receive(HOST, HostTags)
    with party.work(_SUBTASK, "decrypt"):
        if isinstance(key, rsa.RsaPublicKey):
            own = key.tags(key.unblind(key.read(host.signatures), factors))
        else:
            own = names
        places = {tag: place for place, tag in enumerate(_read_tags(host))}
        found = {places[tag]: name for tag, name in zip(own, names, strict=True) if tag in places}
        matched = np.zeros(len(places), bool)
        matched[list(found)] = True
        party.send(HOST, Matches(np.packbits(matched).tobytes()))
    return list(found.values())


def _as_host(party: Party, key: Key, names: list[bytes]) -> Steps[list[bytes]]:
    own, signatures = names, b""
    if isinstance(key, rsa.RsaPrivateKey):
        public, blinded = key.public, (yield from party.receive(GUEST, BlindedDigests))
        with party.work(_SUBTASK, "encrypt"):
            messages, signed = public.digests(names) + public.read(blinded.numbers), []
            for part in pieces(len(messages), party):
                signed += key.sign(messages[part])
                party.on_progress(part.stop / len(messages))
            own = public.tags(signed[: len(names)])
            signatures = public.write(signed[len(names) :])
    with party.work(_SUBTASK, "encrypt"):
        # In order of the tags, which says nothing of the file's order.
        listed = sorted(zip(own, names, strict=True))
        lengths = None if key else np.array([len(tag) for tag, _ in listed], np.uint32)
        party.send(GUEST, HostTags(b"".join(tag for tag, _ in listed), signatures, lengths))
    bitmap = (yield from party.receive(GUEST, Matches)).bitmap
    if len(bitmap) != -(-len(listed) // 8):
        raise MessageError("malformed message: the matches do not fit the tags")
    matched = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=len(listed))
    return [listed[place][1] for place in np.flatnonzero(matched)]


def _read_tags(host: HostTags) -> list[bytes]:
    if host.lengths is None:
        ends = [*range(0, len(host.tags) + 1, rsa.TAG_BYTES)]
    else:
        ends = [0, *np.cumsum(host.lengths, dtype=np.int64).tolist()]
    tags = [host.tags[start:end] for start, end in pairwise(ends)]
    if ends[-1] != len(host.tags) or len(set(tags)) != len(tags):
        raise MessageError("malformed message: the tags are cut short or repeated")
    return tags
