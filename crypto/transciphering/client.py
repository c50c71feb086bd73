"""FLHHE's dealer and clients. A client uploads under Rubato, and downloads a BFV or CKKS sum."""

import math
import secrets
import struct
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common import ConfigError, InputError, MessageError, check_whole
from ..rlwe import ID_BYTES, RINGS, TAIL, Frame, Lattice, SecretKey, fingerprint, save, seal
from . import circuit, fourier, half_boot, rubato
from .evaluator import evaluation_keys
from .key_switch import dense_secret, secret_key
from .slot_to_coeff import SPARE_PRIMES

MAX_CLIENTS = 10_000
SECURE_RINGS = {"bfv": 16384, "ckks": 32768}
CLIENT = struct.Struct("<I")
EVALUATION_KEYS, ENCRYPTED_KEY, CLIENT_KEY = b"HEVK", b"HENC", b"HKEY"
UPLOAD, SUM = b"HUPL", b"HSUM"


@dataclass(frozen=True)
class Flhhe:
    """Public parameters for clients numbered from 0.

    The caller's part: at each position, the magnitudes of the clients' values add up to at most
    `limit`. A decrypted sum is then the sum of the values and of Rubato's noise: exactly under
    BFV, and within `half_boot_error` under CKKS.

    Attributes:
        output: The cipher that the server turns uploads into, "bfv" or "ckks".
        small_ring: For tests, a ring below the one that gives 128-bit security.
    """

    clients: int
    output: str = "bfv"
    small_ring: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "clients", check_whole("clients", self.clients, 1, MAX_CLIENTS))
        if self.output not in tuple(SECURE_RINGS):
            raise ConfigError(f"scheme.output must be bfv or ckks, not {self.output!r}.")
        small = [ring for ring in RINGS if ring < SECURE_RINGS[self.output]]
        if self.insecure and check_whole("scheme.small_ring", self.small_ring, 1) not in small:
            raise ConfigError(
                f"scheme.small_ring must be null or one of {small}, not {self.small_ring}."
            )

    @property
    def insecure(self) -> bool:
        return self.small_ring is not None

    @property
    def ring(self) -> int:
        return self.small_ring or SECURE_RINGS[self.output]

    @property
    def ckks(self) -> half_boot.CkksRing | None:
        return half_boot.CkksRing(self.ring, self.insecure) if self.output == "ckks" else None

    @property
    def bfv(self) -> Lattice:
        """Where the keystream is evaluated."""
        primes = circuit.PRIMES + (SPARE_PRIMES if self.ckks else 0) + 1
        return Lattice(self.ring, (60,) * primes, rubato.MODULUS, self.insecure)

    @property
    def shared(self) -> Lattice:
        """That of a sum, and of the key that the clients share."""
        return self.ckks.result if self.ckks else self.bfv

    @property
    def half_boot_error(self) -> int:
        return half_boot.ERROR * self.clients if self.ckks else 0

    @property
    def noise_bound(self) -> int:
        """The most that a full sum is moved. Rubato's noise passes its part once in 2**71."""
        spread = math.ceil(TAIL * rubato.SIGMA * math.sqrt(self.clients))
        return min(spread, rubato.MAX_NOISE * self.clients) + self.half_boot_error

    @property
    def limit(self) -> int:
        return rubato.MODULUS // (half_boot.RATIO if self.ckks else 2) - self.noise_bound

    @property
    def values_per_ciphertext(self) -> int:
        return self.ring // rubato.STATE_WORDS * rubato.BLOCK_WORDS

    def ciphertexts(self, size: int) -> int:
        return -(-size // self.values_per_ciphertext)

    def summands(self, payload: bytes) -> int:
        """How many uploads a sum holds, on the server's word."""
        return self.parse(payload, SUM, "sum").summands

    def frame(
        self, tag: bytes, key_id: bytes, parts: list[Any], size: int = 0, summands: int = 0
    ) -> bytes:
        return Frame(tag, fingerprint(self), key_id, parts, size, summands).to_bytes()

    def parse(self, payload: bytes, tag: bytes, what: str, parts: int | None = None) -> Frame:
        return Frame.parse(payload, tag, fingerprint(self), what, parts)

    def client_in(self, part: memoryview, what: str) -> int:
        if len(part) != CLIENT.size or (client := CLIENT.unpack(part)[0]) >= self.clients:
            raise MessageError(f"The {what} names none of the {self.clients} clients.")
        return client


class Dealer:
    """Makes every key of a run. It could open anything, so it must collude with no one."""

    def __init__(self, params: Flhhe) -> None:
        self.params = params
        if params.ckks:
            self._secrets = dense_secret(params.ring), dense_secret(params.ring)
            self._key = secret_key(params.bfv, self._secrets[0], secrets.token_bytes(ID_BYTES))
            shared = secret_key(params.shared, self._secrets[1], self._key.id)
        else:
            shared = self._key = SecretKey.generate(params.bfv)
        self._key_bytes = shared.to_bytes()
        self._enrolled: set[int] = set()

    def evaluation_keys(self) -> bytes:
        """For the server: BFV's relinearisation and rotation keys, and then HalfBoot's keys."""
        params, elements, later = self.params, circuit.galois_elements(self.params.ring), []
        if params.ckks:
            elements += fourier.galois_elements(params.ring, inverse=False)
            later = params.ckks.keys(*self._secrets)
        keys = [*evaluation_keys(self._key, elements), *later]
        return params.frame(EVALUATION_KEYS, self._key.id, keys)

    def enrol(self, client: int) -> tuple["ClientKey", bytes]:
        """A client's secret keys, and for the server its Rubato key encrypted under BFV.

        The clients' shared key leads to the second, so the server must show it to none.
        """
        client = check_whole("client", client, 0, self.params.clients - 1)
        if client in self._enrolled:
            raise InputError(f"Client {client} already has a key. A new one needs a new dealer.")
        self._enrolled.add(client)
        words = rubato.generate_key()
        encrypted = self._key.encryptor.encrypt_symmetric(circuit.encode(words, self.params.bfv))
        parts = [CLIENT.pack(client), save(encrypted)]
        return (
            ClientKey(self.params, client, self._key.id, words, self._key_bytes),
            self.params.frame(ENCRYPTED_KEY, self._key.id, parts),
        )


@dataclass(frozen=True, eq=False)
class Keystream:
    """A client's offline work: secret, and good for one upload."""

    client: int
    key_id: bytes
    nonce: bytes
    words: NDArray[np.int32] = field(repr=False)


@dataclass(eq=False)
class ClientKey:
    """A client's own Rubato key, the key that all clients share, and the nonces it has used."""

    params: Flhhe
    client: int
    key_id: bytes
    _words: rubato.Words = field(repr=False)
    _shared_bytes: bytes = field(repr=False)
    _used: set[bytes] = field(default_factory=set, repr=False)

    @classmethod
    def from_bytes(cls, params: Flhhe, payload: bytes) -> Self:
        frame = params.parse(payload, CLIENT_KEY, "client key")
        if len(frame.parts) < 3 or len(frame.parts[1]) != 4 * rubato.STATE_WORDS:
            raise MessageError("The client key is malformed: a part is missing or short.")
        number, words, shared, *used = frame.parts
        client = params.client_in(number, "client key")
        words = np.frombuffer(words, "<u4").astype(np.int64)
        if words.max() >= rubato.MODULUS:
            raise MessageError("The client key is malformed: a word is out of range.")
        return cls(params, client, frame.key_id, words, bytes(shared), set(map(bytes, used)))

    def to_bytes(self) -> bytes:
        parts = [CLIENT.pack(self.client), self._words.astype("<u4").tobytes(), self._shared_bytes]
        return self.params.frame(CLIENT_KEY, self.key_id, [*parts, *sorted(self._used)])

    def keystream(self, nonce: bytes, size: int) -> Keystream:
        """The offline step, which needs only the size of the update."""
        rubato.check_nonce(nonce)
        self._refuse_used(nonce)
        words = rubato.keystream(self._words, nonce, check_whole("size", size, 1, 2**48))
        return Keystream(self.client, self.key_id, nonce, words)

    def encrypt(self, stream: Keystream, values: ArrayLike, summands: int | None = None) -> bytes:
        """The online step. It uses up the nonce, so store `to_bytes()` again afterwards.

        A sum of at most `summands` of the clients has less noise, and so a higher limit.
        """
        vector, size = np.asarray(values), len(stream.words)
        limit = replace(self.params, clients=summands or self.params.clients).limit
        if (stream.client, stream.key_id) != (self.client, self.key_id):
            raise InputError("The keystream was made by another key.")
        if vector.shape != (size,) or vector.dtype.kind not in "iu":
            raise InputError(
                f"The keystream is for {size} integers, not {vector.dtype} of shape {vector.shape}."
            )
        if max(int(vector.max()), -int(vector.min())) > limit:
            raise InputError(f"A value's magnitude is above {limit}, so the sum could wrap.")
        self._refuse_used(stream.nonce)
        self._used.add(stream.nonce)
        parts = [CLIENT.pack(self.client), stream.nonce, rubato.encrypt(stream.words, vector)]
        return self.params.frame(UPLOAD, self.key_id, parts, size, 1)

    def decrypt(self, payload: bytes) -> NDArray[np.int64]:
        """The sum of values and noise.

        The server must never see it exactly: the uploads minus this sum are the sum of the
        keystreams without the noise that Rubato's security rests on.
        """
        frame = self._parse_sum(payload)
        rows = []
        for part in frame.parts:
            states = self._states(part)
            # Each block's last four slots are zero, unless the key or the noise is wrong.
            if np.abs(states[:, rubato.BLOCK_WORDS :]).max() > self.params.half_boot_error:
                raise MessageError("The sum does not decrypt: the key is wrong, or the server is.")
            rows.append(states[:, : rubato.BLOCK_WORDS])
        return np.concatenate(rows).reshape(-1)[: frame.size]

    @cached_property
    def _shared(self) -> SecretKey:
        # Loaded late: a client that only encrypts never pays for SEAL's tables.
        return SecretKey.from_bytes(self.params.shared, self._shared_bytes)

    def _states(self, part: memoryview) -> rubato.Words:
        ckks, plaintext = self.params.ckks, seal.Plaintext()
        self._shared.decryptor.decrypt(self._load(part), plaintext)
        if ckks:
            return circuit.to_states(np.rint(ckks.decode(plaintext)).astype(np.int64))
        return circuit.to_states(circuit.decode_slots(plaintext, self.params.bfv))

    def _refuse_used(self, nonce: bytes) -> None:
        if nonce in self._used:
            raise MessageError(
                f"Client {self.client} has used this nonce, and a second upload under it would "
                "reveal the difference of the two. Each round and attempt needs a new one."
            )

    def _parse_sum(self, payload: bytes) -> Frame:
        frame = self.params.parse(payload, SUM, "sum")
        if frame.key_id != self.key_id:
            raise MessageError("The sum was encrypted under another key than this client's.")
        if not frame.parts or len(frame.parts) != self.params.ciphertexts(frame.size):
            raise MessageError(
                f"The sum has {len(frame.parts)} ciphertexts for {frame.size} values."
            )
        return frame

    def _load(self, part: memoryview) -> Any:
        lattice, scale = self.params.shared, half_boot.SCALE if self.params.ckks else 1.0
        level = lattice.context.last_parms_id()
        return lattice.load_ciphertext(part, "sum", scale=scale, level=level)
