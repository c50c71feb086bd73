"""Judges what the server saw. These tests find mistakes, and prove nothing."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...strategies.common import Packet, to_bytes
from ..engine import flower
from .tap import leaves
from .trial import Trial

_CHUNK = 16
FIELD_BYTES = 100  # In fewer, agreement may be a header's or a key identifier's.


def fields(packet: Packet) -> dict[str, np.ndarray]:
    """The bytes of each field of an upload. The items of a list are one field."""
    parts = defaultdict(list)
    for path, value in leaves(packet):
        if isinstance(value, int):
            value = abs(value).to_bytes((value.bit_length() + 7) // 8, "little")
        elif isinstance(value, float | np.ndarray):
            value = np.asarray(value).tobytes()
        elif isinstance(value, str):
            value = value.encode()
        parts[".".join(key for key in path if isinstance(key, str))].append(value or b"")
    joined = {name: b"".join(values) for name, values in parts.items()}
    # A long item also stands alone, since one of another length would shift those after it.
    for name, values in parts.items():
        if len(values) > 1:
            joined |= {f"{name}.{i}": x for i, x in enumerate(values[:16]) if len(x) >= FIELD_BYTES}
    return {name: np.frombuffer(data, np.uint8) for name, data in joined.items()}


def _rare(data: np.ndarray) -> np.ndarray:
    """Padding and clear zeros agree without any mask, so only uncommon bytes count."""
    return np.bincount(data, minlength=256)[data] <= max(4, len(data) // 50)


def comparable(packet: Packet) -> bool:
    """Whether `related` could find a repeated mask on the bulk of this upload."""
    return any(_rare(data).sum() >= FIELD_BYTES for data in bulk(packet).values())


def bulk(packet: Packet) -> Packet:
    """The longest field, which holds the update."""
    return dict(sorted(fields(packet).items(), key=lambda field: len(field[1]))[-1:])


def related(ours: Packet, theirs: Packet) -> str | None:
    """The field in which two uploads of one update agree, as they do under one mask."""
    others = fields(theirs).values()
    for name, a in fields(ours).items():
        rare = _rare(a)
        shares = ((a == b)[rare].mean() for b in others if len(a) == len(b))
        if rare.sum() >= FIELD_BYTES and any(share > 0.3 for share in shares):
            return name
    return None


def masked(uploads: Iterable[Packet]) -> bool:
    """Whether uploads of one update, nearly all zero, have any mask: a weak one counts."""
    first, *rest = (bulk(upload) for upload in uploads)
    return comparable(first) or any(
        len(a) == len(b) and (a != b).sum() > max(8, len(a) / 20)
        for a in first.values()
        for other in rest
        for b in other.values()
    )


def deflated(data: bytes | np.ndarray) -> int:
    """An upper bound on the entropy, in bytes."""
    return min(len(data), len(zlib.compress(bytes(data), wbits=-15)))


def telling(sparse: Packet, dense: Packet) -> bool:
    """Whether an upload of zeros compresses better than one of noise. Ciphertexts do not."""
    zeros, noise = (len(zlib.compress(to_bytes(packet))) for packet in (sparse, dense))
    return zeros < 0.8 * noise


def shows(packets: Iterable[Packet], numbers: Sequence[float]) -> bool:
    """Whether one of these numbers is there: as it is, as a ratio, in a short array or as bytes."""
    patterns = [np.float64(x).tobytes() for x in numbers]
    patterns += [np.int64(x).tobytes() for x in numbers if x == int(x)]
    written = {*numbers, *(x.as_integer_ratio()[0] for x in numbers)}
    for _, value in leaves(list(packets)):
        if isinstance(value, bytes):
            found = any(p in value or p[::-1] in value for p in patterns)
        elif isinstance(value, np.ndarray):
            found = value.size < 64 and np.isclose(value.reshape(-1, 1), numbers, 1e-7, 0).any()
        else:
            found = value in written
        if found:
            return True
    return False


def shows_own(replies: Iterable[tuple[int, Packet]], counts: Sequence[int]) -> bool:
    """Whether clients' replies show their own small integers as many times as there are clients.

    A ciphertext's last bits and its padding spell a given small integer in about one field in a
    thousand. A leak comes again, at each client or in each round.
    """
    return sum(shows([body], [counts[client]]) for client, body in replies) >= len(counts)


def exposed_keys(trial: Trial, calm: int) -> Iterator[str]:
    """The keys that can be read in a message, a log or the result.

    Nobody drops out up to round `calm`. After it, a scheme may reveal a lost client's agreed keys.
    """
    messages = [message for exchange in trial.tape for message in exchange[1:]]
    sent = [(int(m.metadata.group_id), flower.serialise(m)) for m in messages]
    whole = b"".join(data for _, data in sent)
    early = b"".join(data for round_, data in sent if round_ <= calm)
    records = [*trial.other_log, *(record for log in trial.log.values() for record in log)]
    lines = map(logging.Formatter().format, records)
    text = "\n".join([*lines, *trial.warnings, repr(trial.scheme), repr(trial.result)])
    for title, keys, wire in (
        ("a private", {seat["identity"] for seat in trial.seats}, whole),
        ("a group", {seat["group_key"] for seat in trial.seats}, whole),
        ("a dealt", {seat["secret"] for seat in trial.seats}, whole),
        ("an agreed", {agreed.key for agreed in trial.agreed}, early),
    ):
        for key in (key for key in keys if len(key) >= _CHUNK):
            # A key's bytes may include its public half, so most of them have to show.
            starts = np.linspace(0, len(key) - _CHUNK, 8).astype(int)
            chunks = [key[start : start + _CHUNK] for start in starts]
            if all(chunk in wire or chunk.hex().encode() in wire for chunk in chunks[1:-1]):
                yield f"{title} key crosses the server unsealed"
            if key.hex()[-64:] in text or repr(key)[-40:] in text:
                yield f"{title} key is in the log"


def exposed_model(trial: Trial) -> bool:
    final = trial.model(len(trial.scenes)) or {}
    # A model that never moved is the initial one, which the server has.
    parts = [x.tobytes()[:64] for name, x in final.items() if (x != trial.initial[name]).any()]
    wire = (flower.serialise(m) for exchange in trial.tape for m in exchange[1:])
    return bool(trial.result.arrays) or any(part in data for data in wire for part in parts)
