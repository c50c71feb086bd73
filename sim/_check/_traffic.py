"""Judges what the server saw. These tests find mistakes, and prove nothing."""

import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...strategies._wire import Packet, to_bytes
from .. import _flower
from ._tap import blobs, leaves
from ._trial import Trial

_CHUNK = 16


def _bytes(blob: bytes | np.ndarray) -> np.ndarray:
    return np.frombuffer(blob if isinstance(blob, bytes) else blob.tobytes(), np.uint8)


def related(ours: Packet, theirs: Packet) -> str | None:
    """The field in which two uploads of one update agree, as they do under one mask.

    Common bytes are passed over, since padding and clear zeros agree without any mask.
    """
    for path, blob in blobs(ours).items():
        a = _bytes(blob)
        rare = np.bincount(a, minlength=256)[a] <= max(4, len(a) // 50)
        for other in blobs(theirs).values():
            b = _bytes(other)
            if len(a) == len(b) and rare.sum() >= 100 and (a == b)[rare].mean() > 0.3:
                return ".".join(map(str, path))
    return None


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


def exposed_keys(trial: Trial) -> Iterator[str]:
    """The keys that can be read in a message, the log or the result."""
    wire = b"".join(_flower.serialise(m) for exchange in trial.tape for m in exchange[1:])
    lines = [record.getMessage() for records in trial.log.values() for record in records]
    text = "\n".join([*lines, repr(trial.scheme), repr(trial.result)])
    for name, title in (("identity", "private"), ("group_key", "group"), ("secret", "dealt")):
        for key in {seat[name] for seat in trial.seats if len(seat[name]) >= _CHUNK}:
            # A key's bytes may include its public half, so most of them have to show.
            starts = np.linspace(0, len(key) - _CHUNK, 8).astype(int)
            chunks = [key[start : start + _CHUNK] for start in starts]
            if all(chunk in wire or chunk.hex().encode() in wire for chunk in chunks[1:-1]):
                yield f"a {title} key crosses the server unsealed"
            if key.hex()[-64:] in text or repr(key)[-40:] in text:
                yield f"a {title} key is in the log"


def exposed_model(trial: Trial) -> bool:
    final = trial.model(len(trial.scenes)) or {}
    parts = [array.tobytes()[:64] for array in final.values()]
    wire = (_flower.serialise(m) for exchange in trial.tape for m in exchange[1:])
    return bool(trial.result.arrays) or any(part in data for data in wire for part in parts)
