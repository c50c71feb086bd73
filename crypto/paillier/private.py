"""What only the key holder can do: make keys, decrypt, and encrypt at less cost."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from ..bigint import gmp
from ..common import ConfigError, InputError, MessageError, counted
from ..encoding import decode
from . import core
from .public import EncryptedArray, PublicKey, import_phe

_MAGIC = b"PAS\x01"


@dataclass(frozen=True)
class PrivateKey:
    """The two primes of `public`."""

    public: PublicKey
    p: int = field(repr=False)
    q: int = field(repr=False)

    def __post_init__(self) -> None:
        p, q, n = self.p, self.q, self.public.n
        primes = p * q == n and p != q and gmp.is_bpsw_prp(abs(p)) and gmp.is_bpsw_prp(abs(q))
        if not primes or p < 0 or math.gcd(n, (p - 1) * (q - 1)) != 1:
            raise InputError("The private key is damaged, or belongs to another public key.")

    def encrypt(self, values: ArrayLike, *, bits: int = 64) -> EncryptedArray:
        """As `PublicKey.encrypt`. The primes give the textbook's noise at a table's speed."""
        public = self.public
        integers, scale, bound = public._encode(values, bits)
        with counted("encrypt", integers.size):
            numbers = core.holder_encrypt(self.p, self.q, integers.ravel().tolist(), public.workers)
            return EncryptedArray._loaded(public, numbers, scale, bound).reshape(integers.shape)

    def decrypt(self, array: EncryptedArray) -> NDArray[Any]:
        """float64 if a float went in. Otherwise int64, or Python integers if one is too large."""
        if not isinstance(array, EncryptedArray):
            raise InputError("decrypt takes an EncryptedArray. See its from_bytes and from_phe.")
        if array.public != self.public:
            raise InputError("The array was encrypted under another key.")
        with counted("decrypt", array.size):
            numbers = core.decrypt(self.p, self.q, array._ciphertexts(), array.public.workers)
        if any(abs(m) > array._bound for m in numbers):
            raise MessageError(
                "A value is beyond the array's bound: a ciphertext is damaged, or from_phe was "
                "given too few `bits`."
            )
        return decode(numbers, array.shape, array.scale)

    def to_bytes(self) -> bytes:
        """The primes, unencrypted."""
        return _MAGIC + core.write_numbers(self.p, self.q)

    @classmethod
    def from_bytes(cls, data: bytes, **settings: Any) -> Self:
        """The key that `to_bytes` wrote. The settings are those of `PublicKey`."""
        p, q = core.read_numbers(data, _MAGIC, 2, "private")
        public = PublicKey(p * q, **settings)
        try:
            return cls(public, p, q)
        except InputError:
            raise MessageError("The Paillier private key is damaged.") from None

    def to_phe(self) -> Any:
        """The same key as a `phe.PaillierPrivateKey`."""
        return import_phe().PaillierPrivateKey(self.public.to_phe(), self.p, self.q)

    @classmethod
    def from_phe(cls, key: Any, **settings: Any) -> Self:
        """The key of a `phe.PaillierPrivateKey`. The settings are those of `PublicKey`."""
        return cls(PublicKey.from_phe(key.public_key, **settings), int(key.p), int(key.q))


def generate_keypair(
    bits: int = 2048, *, insecure: bool = False, **settings: Any
) -> tuple[PublicKey, PrivateKey]:
    """A new pair with a modulus of `bits` bits. The settings are those of `PublicKey`."""
    if not isinstance(bits, int) or bits % 2:
        raise ConfigError(f"A key of {bits!r} bits is not possible. Give an even number: 2048.")
    core.check_length(bits, insecure)
    p, q = core.generate_primes(bits)
    public = PublicKey(p * q, insecure=insecure, **settings)
    return public, PrivateKey(public, p, q)
