"""What two parties say to each other through a server that must not read it."""

import os
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .errors import ConfigError, MessageError

KEY_BYTES = 32
_NONCE_BYTES = 12
SEALING_BYTES = _NONCE_BYTES + 16
"""What sealing adds to a message's length."""


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def derive(secret: bytes, purpose: bytes, length: int = KEY_BYTES) -> bytes:
    """A key that says nothing about the keys for other purposes."""
    if not secret:
        raise ConfigError("a key cannot be derived from nothing: the scheme needs a dealer")
    return HKDF(hashes.SHA256(), length, salt=None, info=b"blindsum 1 " + purpose).derive(secret)


def seal(key: bytes, message: bytes, subject: bytes) -> bytes:
    """Encrypt `message`, so that it opens only under the same key and subject."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, message, subject)


def unseal(key: bytes, sealed: bytes, subject: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(
            sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], subject
        )
    except (InvalidTag, ValueError):
        raise MessageError("wrong key or damaged bytes: a sealed message does not open") from None


@dataclass(frozen=True)
class Identity:
    """An X25519 key pair."""

    secret: bytes = field(default_factory=new_key, repr=False)

    @property
    def public(self) -> bytes:
        return X25519PrivateKey.from_private_bytes(self.secret).public_key().public_bytes_raw()

    def agree(self, peer: bytes, purpose: bytes, length: int = KEY_BYTES) -> bytes:
        """A key that only this party and the owner of the public key `peer` can compute."""
        own = X25519PrivateKey.from_private_bytes(self.secret)
        try:
            shared = own.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError:
            raise MessageError("malformed public key") from None
        both = sorted([own.public_key().public_bytes_raw(), peer])
        return derive(shared, b"".join(both) + purpose, length)
