"""Packets: what parties send and keep, as versioned bytes in Flower's Arrays and without pickle."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

from ..crypto._errors import MessageError

# JSON's values, with bytes and numeric arrays allowed among them.
Packet: TypeAlias = dict[str, Any]
RECORD = "blindsum"
_FORMAT = "blindsum/1"
_NUMERIC = re.compile(r"[<|][biuf][1248]")
_T = TypeVar("_T")
MESSAGE_BYTES = 2**31  # The default of `max_message_bytes`.
_JSON_BYTES = 2**26  # Parsed JSON takes many times the room of its text.


def _split(packet: Packet) -> list[bytes]:
    """The packet as JSON, followed by the bytes that the JSON refers to."""
    blobs: list[bytes] = [b""]

    def refer(value: object) -> dict[str, list[Any]]:
        if isinstance(value, bytes):
            blobs.append(value)
            return {"$": [len(blobs) - 1]}
        if isinstance(value, np.ndarray):
            blobs.append(value.tobytes())
            return {"$": [len(blobs) - 1, value.dtype.str, value.shape]}
        raise TypeError(f"A packet cannot hold a {type(value).__name__}.")

    blobs[0] = json.dumps(packet, default=refer, separators=(",", ":")).encode()
    return blobs


def _assemble(blobs: list[bytes]) -> Packet:
    if blobs and len(blobs[0]) > _JSON_BYTES:
        raise MessageError(f"oversized message: its JSON has more than {_JSON_BYTES:,} bytes")
    # Each part is named once and in order, so a packet is never larger than its bytes.
    unread = list(range(len(blobs) - 1, 0, -1))

    def resolve(node: Packet) -> Any:
        if list(node) != ["$"]:
            return node
        match node["$"]:
            case [int(index)] if index == unread.pop():
                return blobs[index]
            case [int(index), str(code), list(shape)] if index == unread.pop():
                if _NUMERIC.fullmatch(code) and all(type(n) is int and n >= 0 for n in shape):
                    return np.frombuffer(blobs[index], code).reshape(shape)
        raise ValueError

    try:
        packet = json.loads(blobs[0], object_hook=resolve)
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        raise MessageError("short or malformed message") from None
    if not isinstance(packet, dict):
        raise MessageError("malformed message")
    if unread:
        raise MessageError("oversized message: it has parts that it does not name")
    return packet


def to_record(packet: Packet) -> ArrayRecord:
    return ArrayRecord(
        {
            str(index): Array("uint8", (len(blob),), "raw" if index else _FORMAT, blob)
            for index, blob in enumerate(_split(packet))
        }
    )


def from_record(record: object) -> Packet:
    if not isinstance(record, ArrayRecord) or "0" not in record:
        raise MessageError("foreign message: it is not one of blindsum's")
    if record["0"].stype != _FORMAT:
        raise MessageError(f"wrong version: {record['0'].stype[:20]!r} in place of {_FORMAT!r}")
    if any(str(index) not in record for index in range(len(record))):
        raise MessageError("short message: a part is missing")
    parts = [record[str(index)] for index in range(len(record))]
    for part in parts:
        if tuple(part.shape) != (len(part.data),):
            kind = "short" if (len(part.data),) < tuple(part.shape) else "oversized"
            raise MessageError(f"{kind} message: a part does not have its stated length")
    return _assemble([part.data for part in parts])


def wrap(packet: Packet) -> RecordDict:
    return RecordDict({RECORD: to_record(packet)})


def _size(value: object) -> int:
    """Flower's own `count_bytes` raises on an empty text or list."""
    if isinstance(value, Mapping):
        return sum(len(name) + _size(item) for name, item in value.items())
    if isinstance(value, list):
        return sum(map(_size, value))
    data = value.data if isinstance(value, Array) else value
    return len(data) if isinstance(data, bytes | str) else 8


def check_size(content: RecordDict, limit: int) -> None:
    """Counts the bytes that Flower delivered, without parsing or copying any."""
    if (size := _size(content)) > limit:
        raise MessageError(f"oversized message: {size:,} bytes, and max_message_bytes is {limit:,}")


def unwrap(content: RecordDict) -> Packet:
    return from_record(content.get(RECORD))


def to_bytes(packet: Packet) -> bytes:
    return b"".join(part for blob in _split(packet) for part in (len(blob).to_bytes(8), blob))


def from_bytes(data: bytes) -> Packet:
    blobs, start = [], 0
    while start < len(data):
        end = start + 8 + int.from_bytes(data[start : start + 8])
        if end > len(data):
            raise MessageError("short message")
        blobs.append(data[start + 8 : end])
        start = end
    return _assemble(blobs)


def take(packet: Packet, name: str, kind: type[_T]) -> _T:
    """A field of a packet that came from another party."""
    value = packet.get(name)
    if not isinstance(value, kind):
        raise MessageError(f"malformed message: {name!r} is missing or of the wrong type")
    return value


def take_floats(packet: Packet, name: str, shape: tuple[int, ...]) -> np.ndarray:
    values = take(packet, name, np.ndarray)
    if values.shape != shape:
        kind = "short" if values.size < math.prod(shape) else "oversized"
        raise MessageError(f"{kind} {name}: shape {values.shape} in place of {shape}")
    if values.dtype.kind != "f" or not np.isfinite(values).all():
        raise MessageError(f"malformed message: {name!r} does not hold finite floats")
    return values


def to_bitmap(slots: Iterable[int]) -> bytes:
    bits = sum(1 << slot for slot in set(slots))
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def take_slots(packet: Packet, name: str, clients: int) -> list[int]:
    """The set of clients that `to_bitmap` wrote."""
    bits = int.from_bytes(take(packet, name, bytes), "little")
    if bits >> clients:
        raise MessageError(f"foreign message: {name!r} names a client outside the run")
    return [slot for slot in range(bits.bit_length()) if bits >> slot & 1]
