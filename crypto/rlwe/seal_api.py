"""Microsoft SEAL, through `tenseal.sealapi`: checked parameters, keys, and objects as bytes."""

import functools
import hashlib
import math
import os
import secrets
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import xxhash
from tenseal import __version__, sealapi

from ..common import ConfigError, MessageError, check_whole

seal: Any = sealapi  # The bindings have no type stubs.

VERSIONS = {"TenSEAL": __version__}  # Releases refuse each other's objects.
RINGS = (1024, 2048, 4096, 8192, 16384, 32768)
ID_BYTES = 8

# SEAL's noise is a centred binomial of 2 x 21 coins, so it is sub-Gaussian with this variance.
NOISE_VARIANCE = 10.5
# A sub-Gaussian sum passes this many standard deviations with probability below 2**-71.
TAIL = 10

_IN_MEMORY = hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir()
_REFUSALS = (RuntimeError, ValueError, IndexError, OverflowError, MemoryError)
_HEADER = struct.Struct(f"<4sB8s{ID_BYTES}sQI")
_WORD = struct.Struct("<I")
_VERSION = 2


def secure_bits(ring: int) -> int:
    """The widest modulus with 128-bit security, by the Homomorphic Encryption Standard."""
    return seal.CoeffModulus.MaxBitCount(ring, seal.SEC_LEVEL_TYPE.TC128)


def fingerprint(*settings: object) -> bytes:
    """Eight bytes that tell one set of public settings from another."""
    return hashlib.sha256(repr(settings).encode()).digest()[:8]


@dataclass(frozen=True)
class Lattice:
    """A ring and moduli with 128-bit security: BFV with a plain modulus, CKKS without.

    Of several primes SEAL keeps the last for key switching, and ciphertexts use the others.
    `insecure` allows a modulus that is too wide for the ring.
    """

    ring: int
    prime_bits: tuple[int, ...]
    plain_modulus: int | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        ring = check_whole("ring", self.ring, RINGS[0], RINGS[-1])
        if ring not in RINGS:
            raise ConfigError(f"ring must be one of {RINGS}, not {ring}.")
        if not isinstance(self.prime_bits, Iterable) or not (sizes := tuple(self.prime_bits)):
            raise ConfigError(f"primes must be a list of bit sizes, not {self.prime_bits!r}.")
        sizes = tuple(check_whole("Each size in primes", bits, 2, 60) for bits in sizes)
        object.__setattr__(self, "ring", ring)
        object.__setattr__(self, "prime_bits", sizes)
        if sum(sizes) > secure_bits(ring) and not self.insecure:
            raise ConfigError(
                f"primes of {sum(sizes)} bits in all fall short of 128-bit security in a ring of "
                f"{ring}. Use at most {secure_bits(ring)} bits, or a larger ring."
            )
        _context(self)

    @property
    def context(self) -> Any:
        return _context(self)

    @property
    def primes(self) -> list[int]:
        """The primes of a fresh ciphertext."""
        moduli = self.context.first_context_data().parms().coeff_modulus()
        return [modulus.value() for modulus in moduli]

    @property
    def modulus_bits(self) -> int:
        return math.prod(self.primes).bit_length()

    def load(self, kind: Any, blob: bytes | memoryview, what: str) -> Any:
        """A SEAL object of this kind. SEAL checks its parameters and every coefficient's range."""
        loaded = kind()
        with _scratch_file() as path:
            path.write_bytes(blob)
            try:
                loaded.load(self.context, str(path))
            except _REFUSALS as error:
                raise MessageError(f"The {what} is malformed: {error}.") from None
        return loaded

    def load_ciphertext(
        self, blob: bytes | memoryview, what: str, *, scale: float = 1.0, level: Any = None
    ) -> Any:
        """A two-part ciphertext at `level` (a `parms_id`, by default that of a fresh one)."""
        if len(blob) > 17 * self.ring * len(self.prime_bits) + 1024:
            raise MessageError(f"The {what} holds more bytes than a ciphertext can take.")
        ciphertext = self.load(seal.Ciphertext, blob, what)
        if (
            ciphertext.size() != 2
            or ciphertext.parms_id() != (level or self.context.first_parms_id())
            or ciphertext.is_ntt_form() != (self.plain_modulus is None)
            or ciphertext.scale != scale
            or ciphertext.is_transparent()
        ):
            raise MessageError(f"The {what} holds a ciphertext of the wrong size, level or scale.")
        return ciphertext


@functools.lru_cache(maxsize=8)
def _context(lattice: Lattice) -> Any:
    ring, sizes = lattice.ring, list(lattice.prime_bits)
    scheme = seal.SCHEME_TYPE.CKKS if lattice.plain_modulus is None else seal.SCHEME_TYPE.BFV
    parameters = seal.EncryptionParameters(scheme)
    parameters.set_poly_modulus_degree(ring)
    try:
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(ring, sizes))
    except _REFUSALS:
        raise ConfigError(
            f"A ring of {ring} has too few primes of sizes {sizes}. Use larger primes."
        ) from None
    if lattice.plain_modulus is not None:
        parameters.set_plain_modulus(seal.Modulus(lattice.plain_modulus))
    level = seal.SEC_LEVEL_TYPE.NONE if lattice.insecure else seal.SEC_LEVEL_TYPE.TC128
    context = seal.SEALContext(parameters, True, level)
    if not context.parameters_set():
        raise ConfigError(f"SEAL refuses these parameters: {context.parameters_error_message()}.")
    return context


@contextmanager
def _scratch_file() -> Iterator[Path]:
    """A file that only this user can read: the bindings save and load by path alone."""
    if _IN_MEMORY:
        descriptor = os.memfd_create("blindsum")  # pyright: ignore[reportAttributeAccessIssue]
        try:
            yield Path(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)
    else:
        with tempfile.TemporaryDirectory(prefix="blindsum-") as folder:
            yield Path(folder, "object")


def save(item: Any) -> bytes:
    """A SEAL object in SEAL's own compressed format."""
    with _scratch_file() as path:
        item.save(str(path))
        return path.read_bytes()


@dataclass(frozen=True)
class Frame:
    """A versioned message: a header, parts that each follow their length, and 32 bits of XXH3.

    The checksum catches damage, which in a ciphertext would be a wrong sum. It proves nothing
    about the sender.
    """

    tag: bytes
    fingerprint: bytes
    key_id: bytes
    parts: list[Any] = field(repr=False)
    size: int = 0
    summands: int = 0

    def to_bytes(self) -> bytes:
        fields = (self.tag, _VERSION, self.fingerprint, self.key_id, self.size, self.summands)
        pieces = [_HEADER.pack(*fields)]
        for part in self.parts:
            pieces += [_WORD.pack(len(part)), part]
        checksum = xxhash.xxh3_64()
        for piece in pieces:
            checksum.update(piece)
        return b"".join([*pieces, checksum.digest()[: _WORD.size]])

    @classmethod
    def parse(
        cls, payload: bytes, tag: bytes, fingerprint: bytes, what: str, parts: int | None = None
    ) -> Self:
        """The frame in `payload`, whose parts are views of it."""
        view, end = memoryview(payload), len(payload) - _WORD.size
        if end < _HEADER.size:
            raise MessageError(f"The {what} is too short: {len(payload)} bytes.")
        found, version, settings, key_id, size, summands = _HEADER.unpack_from(view)
        if found != tag:
            raise MessageError(f"The {what} is foreign: it is another kind of message.")
        if version != _VERSION:
            raise MessageError(f"The {what} has format {version}; this release reads {_VERSION}.")
        if xxhash.xxh3_64_digest(view[:end])[: _WORD.size] != view[end:]:
            raise MessageError(f"The {what} is cut short or damaged: its checksum fails.")
        if settings != fingerprint:
            raise MessageError(f"The {what} was made with other settings than this party's.")
        pieces, offset = [], _HEADER.size
        while offset < end:
            (length,) = _WORD.unpack_from(view, offset)
            start, offset = offset + _WORD.size, offset + _WORD.size + length
            if not length:
                raise MessageError(f"The {what} is malformed: a part is empty.")
            pieces.append(view[start:offset])
        if offset != end or parts not in (None, len(pieces)):
            raise MessageError(f"The {what} is malformed: its parts do not add up.")
        return cls(tag, fingerprint, key_id, pieces, size, summands)


class SecretKey:
    """The key that clients share. `id` is public and random: it labels what the key encrypts."""

    def __init__(self, lattice: Lattice, secret: Any, key_id: bytes) -> None:
        self.lattice = lattice
        self.id = key_id
        self._secret = secret
        self.encryptor = seal.Encryptor(lattice.context, secret)
        self.decryptor = seal.Decryptor(lattice.context, secret)

    @classmethod
    def generate(cls, lattice: Lattice) -> Self:
        # SEAL seeds every key and every encryption afresh from the operating system.
        secret = seal.KeyGenerator(lattice.context).secret_key()
        return cls(lattice, secret, secrets.token_bytes(ID_BYTES))

    @classmethod
    def from_bytes(cls, lattice: Lattice, payload: bytes) -> Self:
        frame = Frame.parse(payload, b"SKEY", fingerprint(lattice), "secret key", parts=1)
        secret = lattice.load(seal.SecretKey, frame.parts[0], "secret key")
        return cls(lattice, secret, frame.key_id)

    def to_bytes(self) -> bytes:
        return Frame(b"SKEY", fingerprint(self.lattice), self.id, [save(self._secret)]).to_bytes()

    def generator(self) -> Any:
        """SEAL's maker of evaluation keys for this key."""
        return seal.KeyGenerator(self.lattice.context, self._secret)

    def __repr__(self) -> str:
        return f"SecretKey(id={self.id.hex()})"
