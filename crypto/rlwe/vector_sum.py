"""What BFV and CKKS share: vectors of any length as rows of ciphertexts, and sums of those."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

from ..common import ConfigError, InputError, MessageError, check_whole
from .seal_api import Frame, Lattice, SecretKey, fingerprint, save, seal
from .totals import SealTotal, WordTotal, uncompressed

MAX_CLIENTS = 2**20
_TAG = b"RLWE"


class RlweCipher(ABC):
    """Public parameters. Clients share one secret key, and the aggregator holds none."""

    lattice: Lattice
    clients: int
    # A seeded ciphertext replaces its uniform half by the seed that it grew from.
    seeded: bool

    @property
    @abstractmethod
    def values_per_ciphertext(self) -> int: ...

    @property
    def scale(self) -> float:
        return 1.0

    @property
    def compressed(self) -> bool:
        return True

    def ciphertexts(self, size: int) -> int:
        """How many ciphertexts `size` values take."""
        return -(-size // self.values_per_ciphertext)

    def generate_key(self) -> SecretKey:
        return SecretKey.generate(self.lattice)

    def key_from_bytes(self, payload: bytes) -> SecretKey:
        return SecretKey.from_bytes(self.lattice, payload)

    def accumulator(self, size: int, key_id: bytes | None = None) -> "LatticeAccumulator":
        """An empty sum of `size` values. Without `key_id`, the first upload names the key."""
        return LatticeAccumulator(self, size, key_id)

    def summands(self, payload: bytes) -> int:
        """How many uploads a sum holds, on the word of whoever made it."""
        return self._parse(payload, "sum").summands

    def _encrypt(self, key: SecretKey, plaintexts: Iterable[Any], size: int) -> bytes:
        self._check_key(key)
        parts = []
        for plaintext in plaintexts:
            if self.seeded:
                ciphertext = key.encryptor.encrypt_symmetric(plaintext)
            else:
                ciphertext = seal.Ciphertext()
                key.encryptor.encrypt_symmetric(plaintext, ciphertext)
            part = save(ciphertext)
            parts.append(part if self.compressed else uncompressed(part, self.lattice))
        return self._frame(key.id, parts, size, 1)

    def _open(self, key: SecretKey, payload: bytes) -> tuple[int, Iterator[Any]]:
        """The number of values in a sum, and its ciphertexts."""
        self._check_key(key)
        frame = self._parse(payload, "sum")
        if frame.key_id != key.id:
            raise MessageError("The sum was encrypted under another key than this client's.")
        load = self.lattice.load_ciphertext
        return frame.size, (load(part, "sum", scale=self.scale) for part in frame.parts)

    def _check_key(self, key: SecretKey) -> None:
        if key.lattice != self.lattice:
            raise ConfigError("The key was made for other parameters. Generate one for these.")

    def _frame(self, key_id: bytes, parts: list[Any], size: int, summands: int) -> bytes:
        return Frame(_TAG, fingerprint(self), key_id, parts, size, summands).to_bytes()

    def _parse(self, payload: bytes, what: str) -> Frame:
        frame = Frame.parse(payload, _TAG, fingerprint(self), what)
        if len(frame.parts) != self.ciphertexts(frame.size):
            raise MessageError(
                f"The {what} has {len(frame.parts)} ciphertexts for {frame.size} values."
            )
        if not 1 <= frame.summands <= self.clients:
            raise MessageError(f"The {what} claims {frame.summands} of {self.clients} clients.")
        return frame


class LatticeAccumulator:
    """A running sum of at most `cipher.clients` uploads. `count` says how many it holds."""

    def __init__(self, cipher: RlweCipher, size: int, key_id: bytes | None = None) -> None:
        self.cipher = cipher
        self.size = check_whole("size", size, 0, 2**48)
        self.key_id = key_id
        self.count = 0
        lattice, scale = cipher.lattice, cipher.scale
        self._total = (
            SealTotal(lattice, scale)
            if cipher.seeded
            else WordTotal(lattice, scale, cipher.ciphertexts(self.size), cipher.compressed)
        )

    def add(self, payload: bytes, /) -> None:
        """Add an upload, or another accumulator's `to_bytes()`."""
        frame = self.cipher._parse(payload, "upload")
        self._add(frame.parts, frame.size, frame.key_id, frame.summands)

    def merge(self, other: Self, /) -> None:
        if other.cipher != self.cipher:
            raise MessageError("The other sum was made with other settings than this one.")
        if other.count:
            self._add(other._total.parts(), other.size, other.key_id, other.count)

    def to_bytes(self) -> bytes:
        if not self.count or self.key_id is None:
            raise InputError("The sum is empty. Add an upload first.")
        return self.cipher._frame(self.key_id, self._total.parts(), self.size, self.count)

    def _add(self, parts: list[Any], size: int, key_id: bytes | None, count: int) -> None:
        if size != self.size:
            raise MessageError(f"The upload holds {size} values, and the sum {self.size}.")
        if self.key_id not in (None, key_id):
            raise MessageError("The upload was encrypted under another key than the sum.")
        if self.count + count > self.cipher.clients:
            raise MessageError(
                f"The parameters have room for {self.cipher.clients} uploads, and this would "
                f"make {self.count + count}."
            )
        self._total.add(parts)
        self.key_id = key_id
        self.count += count
