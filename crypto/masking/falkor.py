"""Falkor: a client adds one mask for each server, and the servers end with shares of the sum.

From "Falkor: Federated Learning Secure Aggregation Powered by AES-CTR GPU Implementation".
"""

import hashlib
import io
import secrets
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ..aes import SEED_BYTES, Stream
from ..common import ConfigError, InputError, MessageError, check_whole
from .falkor_gpu import find_gpu, warn_of_fallback
from .falkor_stream import sum_streams

KEY_BYTES = 48
_PIECE = 1 << 15
_GPU_BYTES = 1 << 26  # A core sums less than this sooner than a GPU is woken.

# Format, kind, ring bits, values, client ids, digest of the nonce. The ids and the values follow.
_HEADER = struct.Struct("<4sHHQQ16s")
_FORMAT = b"FLK\x01"
_ID = np.dtype("<u8")
UPLOAD, SUM, SHARE = 1, 2, 3
_KINDS = {UPLOAD: "a client's upload", SUM: "a funnel's sum", SHARE: "a server's share"}


def new_key() -> bytes:
    """A key for one client and one server."""
    return secrets.token_bytes(KEY_BYTES)


def derive_seed(key: bytes, nonce: bytes) -> bytes:
    """The AES key and first counter block of one mask."""
    if len(key) != KEY_BYTES:
        raise ConfigError(f"A Falkor key has {KEY_BYTES} bytes, not {len(key)}. Use new_key().")
    # The key is uniformly random, so more iterations would add time and no strength.
    return hashlib.pbkdf2_hmac("sha256", key, nonce, 1, SEED_BYTES)


@dataclass(frozen=True)
class Masking:
    """One attempt at one round: vectors of `length` integers modulo 2**bits.

    `nonce` must name the round and the attempt. Two different uploads under one key and nonce
    give away their difference, and this class keeps no state with which to prevent that.
    """

    length: int
    nonce: bytes
    bits: int = 64

    def __post_init__(self) -> None:
        check_whole("length", self.length, 1)
        if not isinstance(self.bits, Integral) or self.bits not in range(8, 65, 8):
            raise ConfigError(f"The ring must have 8, 16, 24, ... or 64 bits, not {self.bits!r}.")
        if not isinstance(self.nonce, bytes) or not self.nonce:
            raise ConfigError("The nonce must be bytes that name the round and the attempt.")

    @property
    def word(self) -> np.dtype:
        """What a value takes of the stream. Rings up to 32 bits need half of the AES."""
        return np.dtype("<u4" if self.bits <= 32 else "<u8")

    @property
    def upload_bytes(self) -> int:
        return self._size(1)

    def largest_value(self, clients: int) -> int:
        """The greatest magnitude that each of so many clients may send."""
        if not isinstance(clients, Integral) or not 1 <= clients < 1 << self.bits - 1:
            raise ConfigError(
                f"A {self.bits}-bit ring adds from 1 to {(1 << self.bits - 1) - 1} clients, "
                f"not {clients!r}. Change the number of clients or widen the ring."
            )
        return ((1 << self.bits - 1) - 1) // int(clients)

    def upload(
        self, client: int, keys: Sequence[bytes], values: np.ndarray, *, clients: int | None
    ) -> bytes:
        """Mask signed integers with the client's key for each server.

        Values are refused if those of `clients` clients could wrap. None leaves that check to
        the caller, as when `_shares` has encoded them.
        """
        if values.shape != (self.length,) or values.dtype.kind not in "iu":
            raise InputError(
                f"Client {client} must send {self.length} integers in a flat array, "
                f"not {values.dtype} of shape {values.shape}."
            )
        if clients is not None:
            largest = self.largest_value(clients)
            if int(values.max()) > largest or int(values.min()) < -largest:
                raise InputError(
                    f"Client {client} has values beyond ±{largest}, so a sum of {clients} could "
                    f"wrap in {self.bits} bits. Quantise to fewer bits or widen the ring."
                )
        return self.upload_pieces(client, keys, np.array_split(values, -(-self.length // _PIECE)))

    def upload_pieces(
        self, client: int, keys: Sequence[bytes], values: Iterable[np.ndarray]
    ) -> bytes:
        """As `upload` with no range check, masking each piece while it is in cache."""
        if len(keys) < 2 or len(set(keys)) < len(keys):
            raise ConfigError("Falkor needs 2 servers or more, and a different key for each.")
        check_whole("A client's id", client, 0, 2**64 - 1)
        streams = [Stream(derive_seed(key, self.nonce)) for key in keys]
        payload = io.BytesIO()  # It hands its buffer over without a copy.
        payload.seek(self.upload_bytes - 1)
        payload.write(b"\0")
        payload.seek(0)
        payload.write(self._head(UPLOAD, [client]))
        for piece in values:
            masked = piece.astype(self.word)
            for stream in streams:
                stream.add_to(masked)
            payload.write(self._body(masked))
        if payload.tell() != self.upload_bytes:
            raise InputError(f"Client {client} must send {self.length} integers.")
        return payload.getvalue()

    def mask(self, key: bytes) -> Iterator[np.ndarray]:
        """One key's mask, in pieces that stay in the cache."""
        stream = Stream(derive_seed(key, self.nonce))
        for start in range(0, self.length, _PIECE):
            yield stream.read(min(_PIECE, self.length - start), self.word)

    def mask_sum(self, keys: Sequence[bytes], *, threads: int | None = None) -> np.ndarray:
        """The sum of these keys' masks, on a GPU or all cores. `threads` keeps it on the CPU."""
        large = len(keys) * self.length * self.word.itemsize >= _GPU_BYTES
        if threads is None and large and (gpu := find_gpu()):
            try:
                lazy = (derive_seed(key, self.nonce) for key in keys)
                return gpu.sum_streams(lazy, self.length, self.word)
            except (MemoryError, RuntimeError) as error:
                warn_of_fallback(error)
        seeds = [derive_seed(key, self.nonce) for key in keys]
        return sum_streams(seeds, self.length, self.word, threads)

    def share(
        self,
        keys: Mapping[int, bytes],
        clients: Sequence[int],
        total: bytes | None = None,
        *,
        min_clients: int = 3,
        threads: int | None = None,
    ) -> np.ndarray:
        """One server's additive share of the sum of `clients`, given its key for each.

        To compute on shares, exactly one server passes the funnel's `total`. To open the sum,
        none does. A server must answer for one set of clients only under each nonce.
        """
        if len(set(clients)) < len(clients):
            raise MessageError("The list of clients names one of them twice.")
        if len(clients) < min_clients:
            raise MessageError(
                f"A sum of {len(clients)} clients stays masked: min_clients is {min_clients}."
            )
        for client in clients:
            if client not in keys:
                raise MessageError(f"This server has agreed no key with client {client}.")
        masked = self.word.type(0)
        if total is not None:
            summed, masked = self.unpack(SUM, total)
            if set(summed) != set(clients):
                raise MessageError("The funnel's sum is of other clients than those listed.")
        # Algorithm 2 of the paper has the opposite sign, which gives the negated sum.
        masks = self.mask_sum([keys[client] for client in clients], threads=threads)
        return np.subtract(masked, masks, out=masks)

    def pack_share(self, server: int, clients: Sequence[int], share: np.ndarray) -> bytes:
        """A share for `open`. It names its server, and its clients by a digest."""
        return self.pack(SHARE, [server, _digest(clients)], share)

    def open(self, total: bytes, shares: Sequence[bytes], *, servers: int) -> np.ndarray:
        """The clients' signed sum, from the funnel's sum and a share from each server."""
        clients, masked = self.unpack(SUM, total)
        result, digest, senders = masked.copy(), _digest(clients), []
        for payload in shares:
            ids, share = self.unpack(SHARE, payload)
            if ids[1:] != [digest]:
                raise MessageError(f"Server {ids[0]}'s share is for another set of clients.")
            senders.append(ids[0])
            result += share
        if sorted(senders) != list(range(servers)):
            raise MessageError(
                f"Opening takes one share from each of {servers} servers, numbered from 0, "
                f"but these came from {sorted(senders)}."
            )
        return self.signed(result)

    def signed(self, words: np.ndarray) -> np.ndarray:
        """The integers that these words stand for in the ring. It overwrites them."""
        spare = 8 * self.word.itemsize - self.bits
        signed = words.view(f"<i{self.word.itemsize}")
        if spare:
            signed <<= spare
            signed >>= spare
        return signed.astype(np.int64, copy=False)

    def pack(self, kind: int, ids: Sequence[int], words: np.ndarray) -> bytes:
        """A message of this round. Bits above the ring are dropped."""
        return b"".join([self._head(kind, ids), self._body(words)])

    def _head(self, kind: int, ids: Sequence[int]) -> bytes:
        header = _HEADER.pack(_FORMAT, kind, self.bits, self.length, len(ids), self._tag)
        return header + np.array(ids, _ID).tobytes()

    def _body(self, words: np.ndarray) -> memoryview:
        raw = np.ascontiguousarray(words, self.word).view(np.uint8).reshape(len(words), -1)
        return np.ascontiguousarray(raw[:, : self.bits // 8]).data

    def unpack(self, kind: int, payload: bytes) -> tuple[list[int], np.ndarray]:
        """The ids and the words of a message, which must be of this round and of this kind."""
        if len(payload) < _HEADER.size:
            raise MessageError(f"{len(payload)} bytes are too short for a Falkor message.")
        version, found, bits, length, count, tag = _HEADER.unpack_from(payload)
        if version != _FORMAT or found != kind:
            raise MessageError(f"The message is foreign: it is not {_KINDS[kind]} under Falkor.")
        if tag != self._tag:
            raise MessageError("The message is stale: it belongs to another round or attempt.")
        if (bits, length) != (self.bits, self.length):
            raise MessageError(
                f"The message holds {length} values of {bits} bits, "
                f"not {self.length} of {self.bits}."
            )
        if kind != SUM:
            count = 1 if kind == UPLOAD else 2
        if len(payload) != self._size(count):
            raise MessageError(
                f"The message is short or long: {len(payload)} bytes, not {self._size(count)}."
            )
        ids = np.frombuffer(payload, _ID, count, _HEADER.size).tolist()
        start, width = _HEADER.size + _ID.itemsize * count, bits // 8
        if width == self.word.itemsize:
            return ids, np.frombuffer(payload, self.word, offset=start)
        raw = np.zeros((length, self.word.itemsize), np.uint8)
        raw[:, :width] = np.frombuffer(payload, np.uint8, offset=start).reshape(length, width)
        return ids, raw.view(self.word).ravel()

    def _size(self, ids: int) -> int:
        return _HEADER.size + _ID.itemsize * ids + self.length * self.bits // 8

    @property
    def _tag(self) -> bytes:
        return hashlib.sha256(self.nonce).digest()[:16]


def _digest(clients: Sequence[int]) -> int:
    ids = np.array(sorted(clients), _ID).tobytes()
    return int.from_bytes(hashlib.sha256(ids).digest()[:8], "little")
