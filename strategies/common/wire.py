"""Packets: what parties send and keep, as versioned bytes in Flower's Arrays and without pickle."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np
import xxhash
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict

from ...crypto.common import MessageError
from .arrays import array_record, as_bytes, new_array

Packet: TypeAlias = dict[str, Any]
"""JSON's values, with bytes and numeric arrays allowed among them."""
RECORD = "blindsum"
CONFIG = f"{RECORD}.config"
_FORMAT = "blindsum/2"
_NUMERIC = re.compile(r"[<|][biuf][1248]")
_T = TypeVar("_T")
MESSAGE_BYTES = 2**31  # The default of `max_message_bytes`.
_JSON_BYTES = 2**26  # Parsed JSON takes many times the room of its text.


class Record(msgspec.Struct):
    """A declared message, or part of one. It may stand anywhere in a packet, and `read` checks it.

    A field that is None is not sent, so such a field needs None as its default.
    """

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # A field may hold a key.


Body: TypeAlias = Packet | Record
"""A request or a reply, as its sender gives it. It arrives as a `Packet`."""


def as_packet(body: Body) -> Packet:
    if not isinstance(body, Record):
        return body
    config, fields = body.__struct_config__, msgspec.structs.asdict(body)
    packet = {name: value for name, value in fields.items() if value is not None}
    return {config.tag_field: config.tag, **packet} if config.tag_field else packet


def read(packet: object, kind: type[_T]) -> _T:
    """The record that another party sent. Raises `MessageError` if a field is missing or wrong."""
    try:
        return msgspec.convert(packet, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise MessageError(f"malformed message: {error}") from None


def _checksum(blobs: Iterable[bytes]) -> str:
    """It finds damage on the way, and proves nothing about the sender."""
    state = xxhash.xxh3_64()
    for blob in blobs:
        state.update(len(blob).to_bytes(8))
        state.update(blob)
    return state.hexdigest()


def digest(*parts: object) -> bytes:
    """The SHA-256 of any values that a packet can hold."""
    state = hashlib.sha256()
    for blob in _split({"": parts}):
        state.update(len(blob).to_bytes(8))
        state.update(blob)
    return state.digest()


def _split(packet: Body) -> list[bytes]:
    """The packet as JSON, followed by the bytes that the JSON refers to."""
    blobs: list[bytes] = [b""]

    def refer(value: object) -> Packet:
        if isinstance(value, Record):
            return as_packet(value)
        if isinstance(value, bytes):
            blobs.append(value)
            return {"$": [len(blobs) - 1]}
        if isinstance(value, np.ndarray):
            blobs.append(as_bytes(value))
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


def to_record(packet: Body, checksum: bool = True) -> ArrayRecord:
    """A record that stays with its party needs no `checksum`."""
    blobs = _split(packet)
    head = f"{_FORMAT} {_checksum(blobs)}" if checksum else _FORMAT
    return array_record(
        {
            str(index): new_array("uint8", (len(blob),), "raw" if index else head, blob)
            for index, blob in enumerate(blobs)
        }
    )


def from_record(record: object, checksum: bool = True) -> Packet:
    if not isinstance(record, ArrayRecord) or "0" not in record:
        raise MessageError("foreign message: it is not one of blindsum's")
    arrays = dict(record.items())
    version, _, stated = arrays["0"].stype.partition(" ")
    if version != _FORMAT:
        raise MessageError(f"wrong version: {version[:20]!r} in place of {_FORMAT!r}")
    blobs = []
    for index in range(len(arrays)):
        if (part := arrays.get(str(index))) is None:
            raise MessageError("short message: a part is missing")
        if tuple(part.shape) != (len(part.data),):
            kind = "short" if (len(part.data),) < tuple(part.shape) else "oversized"
            raise MessageError(f"{kind} message: a part does not have its stated length")
        blobs.append(part.data)
    if checksum and _checksum(blobs) != stated:
        raise MessageError("damaged message: its checksum fails")
    return _assemble(blobs)


def wrap(packet: Body) -> RecordDict:
    return RecordDict({RECORD: to_record(packet)})


def payload_bytes(value: object) -> int:
    """Flower's own `count_bytes` raises on an empty text or list."""
    if isinstance(value, Mapping):
        return sum(len(name) + payload_bytes(item) for name, item in value.items())
    if isinstance(value, list):
        return sum(map(payload_bytes, value))
    data = value.data if isinstance(value, Array) else value
    return len(data) if isinstance(data, bytes | str) else 8


def check_size(content: RecordDict, limit: int) -> None:
    """Counts the bytes that Flower delivered, without parsing or copying any."""
    if (size := payload_bytes(content)) > limit:
        raise MessageError(f"oversized message: {size:,} bytes, and max_message_bytes is {limit:,}")


def unwrap(content: RecordDict) -> Packet:
    return from_record(content.get(RECORD))


def reply_to(message: Message, context: Context, answer: Callable[[Packet], Packet]) -> Message:
    """The answer to a message's packet, in the envelope that the server expects."""
    packet = unwrap(message.content)
    echo = {"run": packet.get("run"), "ask": packet.get("ask"), "node": context.node_id}
    return Message(wrap(answer(packet) | echo), reply_to=message)


def to_bytes(packet: Body) -> bytes:
    """A packet or record as one string of bytes, such as `PartyContext.seal` takes."""
    return b"".join(part for blob in _split(packet) for part in (len(blob).to_bytes(8), blob))


def from_bytes(data: bytes) -> Packet:
    """The packet that `to_bytes` wrote. Raises `MessageError` if it is short or malformed."""
    blobs, start = [], 0
    while start < len(data):
        end = start + 8 + int.from_bytes(data[start : start + 8])
        if end > len(data):
            raise MessageError("short message")
        blobs.append(data[start + 8 : end])
        start = end
    return _assemble(blobs)


def take(packet: Packet, name: str, kind: type[_T]) -> _T:
    """One field of a packet that came from another party. `read` takes a whole record."""
    value = packet.get(name)
    if not isinstance(value, kind):
        raise MessageError(f"malformed message: {name!r} is missing or of the wrong type")
    return value


def check_floats(values: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Another party's array, if it holds finite floats in this shape."""
    if values.shape != shape:
        kind = "short" if values.size < math.prod(shape) else "oversized"
        raise MessageError(f"{kind} {name}: shape {values.shape} in place of {shape}")
    if values.dtype.kind != "f" or not np.isfinite(values).all():
        raise MessageError(f"malformed message: {name!r} does not hold finite floats")
    return values


def to_bitmap(slots: Iterable[int]) -> bytes:
    """A set of parties, at one bit each."""
    bits = sum(1 << slot for slot in set(slots))
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")


def from_bitmap(bitmap: bytes, parties: int) -> list[int]:
    """The set that `to_bitmap` wrote, in rising order. All must be below `parties`."""
    bits = int.from_bytes(bitmap, "little")
    if bits >> parties:
        raise MessageError("foreign message: it names a party outside the run")
    return [slot for slot in range(bits.bit_length()) if bits >> slot & 1]
