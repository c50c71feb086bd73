"""What BFV and CKKS share: keys, framing and the accumulator."""

import dataclasses
import pickle
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.common.errors import ConfigError, InputError, MessageError
from blindsum.crypto.rlwe import seal_api
from blindsum.crypto.rlwe.bfv import Bfv
from blindsum.crypto.rlwe.ckks import Ckks
from blindsum.crypto.rlwe.seal_api import Frame, Lattice, fingerprint, save, seal
from blindsum.crypto.rlwe.totals import SealTotal, uncompressed

SIZE = 2100


@pytest.fixture(scope="module", params=["bfv", "ckks", "bfv in whole words", "ckks unseeded"])
def case(request):
    """A cipher for four clients, its key, and values whose sums decrypt exactly."""
    values = np.arange(SIZE) % 9 - 4
    if request.param.startswith("bfv"):
        cipher = Bfv.smallest(16, 4)
    else:
        cipher, values = Ckks.smallest(4), values / 16
    cipher = dataclasses.replace(cipher, seeded=" " not in request.param)
    return cipher, cipher.generate_key(), values


def reframed(cipher, payload, **changes):
    frame = Frame.parse(payload, b"RLWE", fingerprint(cipher), "upload")
    if "last" in changes:
        changes["parts"] = [*frame.parts[:-1], changes.pop("last")]
    return dataclasses.replace(frame, **changes).to_bytes()


def test_a_key_survives_as_bytes_and_stays_out_of_repr(case):
    cipher, key, values = case
    copy = pickle.loads(pickle.dumps(cipher)).key_from_bytes(key.to_bytes())
    assert np.array_equal(cipher.decrypt(copy, cipher.encrypt(key, values)), values)
    assert repr(key) == f"SecretKey(id={key.id.hex()})"


def test_equal_values_encrypt_differently(case):
    cipher, key, values = case
    a, b = (cipher.encrypt(key, values) for _ in range(2))
    same = np.frombuffer(a, np.uint8)[:9000] == np.frombuffer(b, np.uint8)[:9000]
    assert same.mean() < (0.2 if cipher.compressed else 0.5)  # Whole words end in zeros.


def test_a_wrong_key_is_an_error_even_under_the_right_label(case):
    cipher, key, values = case
    upload, other = cipher.encrypt(key, values), cipher.generate_key()
    with pytest.raises(MessageError, match="another key"):
        cipher.decrypt(other, upload)
    with pytest.raises(MessageError, match="key is wrong"):
        cipher.decrypt(other, reframed(cipher, upload, key_id=other.id))


def test_keys_for_other_parameters_are_refused(case):
    cipher, key, values = case
    foreign = Bfv.smallest(8, 3).generate_key()
    with pytest.raises(ConfigError, match="other parameters"):
        cipher.encrypt(foreign, values)
    for payload in (foreign.to_bytes(), key.to_bytes()[:-1], cipher.encrypt(key, values)):
        with pytest.raises(MessageError, match="secret key"):
            cipher.key_from_bytes(payload)


def test_bad_uploads_are_rejected_and_leave_the_sum_as_it_was(case):
    cipher, key, values = case
    good = cipher.encrypt(key, values)
    total = cipher.accumulator(SIZE)
    total.add(good)
    before = total.to_bytes()

    last = Frame.parse(good, b"RLWE", fingerprint(cipher), "upload").parts[-1]
    negated = cipher.lattice.load_ciphertext(last, "upload", scale=cipher.scale)
    seal.Evaluator(cipher.lattice.context).negate_inplace(negated)
    rescaled = cipher.lattice.load_ciphertext(last, "upload", scale=cipher.scale)
    rescaled.scale = 4.0
    other = dataclasses.replace(cipher, clients=3)
    bad = [
        (b"", "too short"),
        (good[:-1], "checksum"),
        (good + b"\0", "checksum"),
        (good[:5000] + bytes([good[5000] ^ 1]) + good[5001:], "checksum"),
        (good[:4] + b"\1" + good[5:], "format 1"),
        (key.to_bytes(), "foreign"),
        (other.encrypt(key, values), "other settings"),
        (cipher.encrypt(key, values[:-1]), "2099 values"),
        (cipher.encrypt(cipher.generate_key(), values), "another key"),
        (reframed(cipher, good, size=2**60), "2 ciphertexts"),
        (reframed(cipher, good, summands=0), "claims 0"),
        (reframed(cipher, good, summands=4), "room for 4"),
        (reframed(cipher, good, last=b""), "empty"),
        (reframed(cipher, good, last=last[:-9]), "malformed"),
        (reframed(cipher, good, last=bytes(10**5)), "more bytes|wrong length"),
        (reframed(cipher, good, last=save(rescaled)), "malformed|scale"),
        (reframed(cipher, good, last=save(negated)), "cannot be added"),
    ]
    for payload, cause in bad:
        with pytest.raises(MessageError, match=cause):
            total.add(payload)
        assert (total.count, total.to_bytes()) == (1, before)
    total.add(good)
    assert np.array_equal(cipher.decrypt(key, total.to_bytes()), 2 * values)


def test_words_add_as_seal_adds_them_past_the_point_where_they_would_overflow():
    cipher = Bfv(16, 40, Lattice(4096, (60, 30, 16), 2**22 + 1), batched=False, seeded=False)
    key, own, seals = cipher.generate_key(), cipher.accumulator(1), SealTotal(cipher.lattice, 1.0)
    for value in range(40):
        own.add(upload := cipher.encrypt(key, [value]))
        seals.add(cipher._parse(upload, "upload").parts)
    (part,) = cipher._parse(own.to_bytes(), "sum").parts
    assert part == uncompressed(seals.parts()[0], cipher.lattice)
    assert cipher.decrypt(key, own.to_bytes()).tolist() == [780]


def test_a_word_beyond_its_prime_or_a_bare_ciphertext_is_rejected():
    cipher = Bfv.paper(16, 3, batched=False)
    total, good = cipher.accumulator(2), cipher.encrypt(cipher.generate_key(), [1, 2])
    last, (prime,) = bytes(cipher._parse(good, "upload").parts[-1]), cipher.lattice.primes
    for tail, cause in [(prime.to_bytes(8, "little"), "out of range"), (bytes(8 * 2048), "wrong")]:
        with pytest.raises(MessageError, match=cause):
            total.add(reframed(cipher, good, last=last[: -len(tail)] + tail))
    total.add(good)
    assert total.to_bytes() == good


@given(junk=st.binary(min_size=1, max_size=200), keep=st.integers(0, 120))
def test_junk_in_a_sound_frame_is_a_message_error(case, junk, keep):
    cipher, key, values = case
    good = cipher.encrypt(key, values[:5])
    start = bytes(Frame.parse(good, b"RLWE", fingerprint(cipher), "upload").parts[0][:keep])
    total = cipher.accumulator(5)
    with pytest.raises(MessageError):
        total.add(reframed(cipher, good, last=start + junk))
    assert (total.count, total.key_id) == (0, None)


def test_an_announced_key_keeps_a_foreign_first_upload_out(case):
    cipher, key, values = case
    total = cipher.accumulator(SIZE, key.id)
    with pytest.raises(MessageError, match="another key"):
        total.add(cipher.encrypt(cipher.generate_key(), values))
    with pytest.raises(InputError, match="empty"):
        total.to_bytes()


def test_merged_sums_add_up_and_stay_independent(case):
    cipher, key, values = case
    left, right = cipher.accumulator(SIZE), cipher.accumulator(SIZE)
    right.merge(left)
    right.add(cipher.encrypt(key, values))
    left.merge(right)
    left.add(cipher.encrypt(key, values))
    left.merge(right)
    assert cipher.summands(left.to_bytes()) == 3
    assert np.array_equal(cipher.decrypt(key, left.to_bytes()), 3 * values)
    assert np.array_equal(cipher.decrypt(key, right.to_bytes()), values)
    with pytest.raises(MessageError, match="room for 4"):
        left.merge(left)


def test_without_memory_files_nothing_is_left_on_disk(case, monkeypatch, tmp_path):
    cipher, key, values = case
    monkeypatch.setattr(seal_api, "_IN_MEMORY", False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with seal_api._scratch_file() as path:
        assert path.parent.parent == tmp_path
        assert path.parent.stat().st_mode & 0o077 == 0
    copy = cipher.key_from_bytes(key.to_bytes())
    assert np.array_equal(cipher.decrypt(copy, cipher.encrypt(key, values)), values)
    assert not list(tmp_path.iterdir())
