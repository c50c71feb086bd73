"""AES-256-CTR streams, from which every mask is made.

`Stream` reads one as words, or adds it to a vector. It runs on VAES where the CPU has that, and
on OpenSSL elsewhere. `aes_engine` says which.
"""

from .stream import SEED_BYTES, Stream, aes_engine, openssl

__all__ = ["SEED_BYTES", "Stream", "aes_engine", "openssl"]
