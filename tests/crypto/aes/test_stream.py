import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from Crypto.Cipher import AES

from blindsum.crypto.aes import Stream, aes_engine, stream
from blindsum.crypto.common import InputError

# Counters that start within a batch, carry into the upper half, and wrap.
COUNTERS = [0, 5, 2**32 - 3, 2**64 - 21, 2**128 - 1, 2**128 - 40]


@pytest.fixture(params=["VAES", "OpenSSL"])
def engine(request, monkeypatch):
    if request.param not in ("OpenSSL", aes_engine()):
        pytest.skip("This CPU has no VAES.")
    monkeypatch.setattr(stream, "aes_engine", lambda: request.param)


@pytest.mark.parametrize("counter", COUNTERS)
def test_any_mix_of_reads_and_additions_follows_pycryptodome(engine, counter):
    rng = np.random.default_rng(counter)
    key = rng.bytes(32)
    ours = Stream(key + counter.to_bytes(16))
    theirs = AES.new(key, AES.MODE_CTR, nonce=b"", initial_value=counter)
    for length in [*rng.choice([0, 1, 3, 31, 32, 64, 65, 1000], 60), 70_001]:
        word, sign = np.dtype(rng.choice(["u1", "u2", "u4", "u8"])), rng.choice([1, -1])
        expected = np.frombuffer(theirs.encrypt(bytes(length * word.itemsize)), word)
        if word.itemsize < 4 or rng.random() < 0.3:
            assert np.array_equal(ours.read(length, word), expected)
            continue
        before = np.frombuffer(rng.bytes((length + 2) * word.itemsize), word)
        after = before.copy()
        ours.add_to(after[1:-1], sign)
        assert np.array_equal(after - before, np.pad(expected if sign > 0 else -expected, 1))


def test_a_stream_refuses_a_short_seed_and_a_copy(engine):
    with pytest.raises(InputError, match="48 bytes, not 32"):
        Stream(bytes(32))
    with pytest.raises(TypeError, match="serve twice"):
        pickle.dumps(Stream(bytes(48)))


def test_a_cpu_without_vaes_compiles_none_of_it_and_gives_the_same_stream():
    code = """
from blindsum.crypto.aes import Stream, aes_engine
print(aes_engine(), Stream(bytes(48)).read(1)[0])
"""
    env = os.environ | {"NUMBA_CPU_NAME": "generic"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["OpenSSL", str(Stream(bytes(48)).read(1)[0])], done.stderr
