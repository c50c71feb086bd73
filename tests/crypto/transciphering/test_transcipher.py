import dataclasses
import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from blindsum.crypto.common.errors import ConfigError, InputError, MessageError
from blindsum.crypto.rlwe.seal_api import SecretKey, seal
from blindsum.crypto.transciphering import rubato
from blindsum.crypto.transciphering.circuit import decode_slots
from blindsum.crypto.transciphering.client import (
    EVALUATION_KEYS,
    SUM,
    UPLOAD,
    ClientKey,
    Dealer,
    Flhhe,
)
from blindsum.crypto.transciphering.server import TranscipherServer

Q = 33_292_289
SIZE = 25_408
PARAMS = Flhhe(4)


def upload(key, nonce, values):
    """A client's payload, and the noise that it added."""
    stream = key.keystream(nonce, len(values))
    clean = rubato.noise_free_blocks(key._words, nonce, range(len(values) // 60 + 1))
    noise = (stream.words - clean.reshape(-1)[: len(values)] + 99) % Q - 99
    return key.encrypt(stream, values), noise


def summed(prepared, payloads):
    total = prepared.accumulator()
    for payload in payloads:
        total.add(payload)
    return total.to_bytes()


@pytest.fixture(scope="module")
def run():
    """One round of the paper's model, prepared for the first three of four clients."""
    dealer = Dealer(PARAMS)
    evaluation = dealer.evaluation_keys()
    keys, encrypted = zip(*map(dealer.enrol, range(4)), strict=True)
    server = TranscipherServer(PARAMS, evaluation, encrypted, workers=1)
    nonces = {client: os.urandom(16) for client in range(3)}
    prepared = server.prepare(nonces, SIZE)
    weights = np.random.default_rng(0).uniform(-1, 1, (3, SIZE))
    weights[:, :3] = [1, 0, -1]
    scale = PARAMS.limit // 3
    values = np.rint(weights * scale).astype(np.int64)
    payloads, noise = zip(*map(upload, keys, nonces.values(), values), strict=False)
    return SimpleNamespace(**locals(), exact=values + noise)


def test_any_subset_decrypts_to_exactly_its_values_and_noise(run):
    for count in (1, 2, 3):
        for clients in itertools.combinations(range(3), count):
            total = summed(run.prepared, [run.payloads[client] for client in reversed(clients)])
            assert np.array_equal(run.keys[3].decrypt(total), run.exact[list(clients)].sum(axis=0))
            assert PARAMS.summands(total) == count


def test_the_mean_is_within_1e_5_with_budget_to_spare(run):
    total = summed(run.prepared, run.payloads)
    key = ClientKey.from_bytes(PARAMS, run.keys[0].to_bytes())
    assert np.abs(key.decrypt(total) / (3 * run.scale) - run.weights.mean(axis=0)).max() < 1e-5
    budget = key._shared.decryptor.invariant_noise_budget
    assert min(budget(key._load(part)) for part in key._parse_sum(total).parts) >= 24


def test_messages_and_keys_are_small(run):
    assert len(run.payloads[0]) <= 85_000
    assert len(summed(run.prepared, run.payloads)) <= 550_000
    assert len(run.encrypted[0]) <= 1_000_000
    assert len(run.evaluation) <= 30_000_000


@pytest.mark.parametrize("size", [1, 61, 15_360])
def test_any_size_works_and_spare_slots_show_no_keystream(run, size):
    nonce, key, values = os.urandom(16), run.keys[3], np.full(size, -PARAMS.limit)
    payload, noise = upload(key, nonce, values)
    total = summed(run.server.prepare({3: nonce}, size), [payload])
    assert np.array_equal(key.decrypt(total), values + noise)
    (part,), plaintext = PARAMS.parse(total, SUM, "sum").parts, seal.Plaintext()
    key._shared.decryptor.decrypt(key._load(part), plaintext)
    assert np.count_nonzero(decode_slots(plaintext, PARAMS.bfv)) == size


def test_merged_sums_equal_one_sum(run):
    left, right = run.prepared.accumulator(), run.prepared.accumulator()
    left.merge(right)
    right.add(run.payloads[0])
    left.merge(right)
    left.add(run.payloads[1])
    assert left.to_bytes() == summed(run.prepared, run.payloads[:2])
    assert right.to_bytes() == summed(run.prepared, run.payloads[:1])
    with pytest.raises(MessageError, match="duplicate"):
        left.merge(right)
    with pytest.raises(MessageError, match="another round"):
        left.merge(run.server.prepare({}, SIZE).accumulator())


def test_bad_uploads_are_rejected_and_leave_the_sum_as_it_was(run):
    total, good = run.prepared.accumulator(), run.payloads[1]
    with pytest.raises(InputError, match="empty"):
        total.to_bytes()
    total.add(run.payloads[0], sender=0)
    frame = PARAMS.parse(good, UPLOAD, "upload")
    client, nonce, words = frame.parts
    bad = [
        (b"", "too short"),
        (good[:-1], "checksum"),
        (run.encrypted[1], "foreign"),
        (run.payloads[0], "client 0 is a duplicate"),
        (upload(run.keys[1], os.urandom(16), run.values[1])[0], "client 1 is stale"),
        (upload(run.keys[3], os.urandom(16), run.values[1])[0], "not in this round"),
        (dataclasses.replace(frame, key_id=bytes(8)).to_bytes(), "another dealer"),
        (dataclasses.replace(frame, size=2**60).to_bytes(), "values"),
        (dataclasses.replace(frame, parts=[b"\x09\0\0\0", nonce, words]).to_bytes(), "none of"),
        (dataclasses.replace(frame, parts=[client, nonce, words[1:]]).to_bytes(), "words"),
        (dataclasses.replace(frame, parts=[client, nonce]).to_bytes(), "malformed"),
    ]
    for payload, cause in bad:
        with pytest.raises(MessageError, match=cause):
            total.add(payload)
    with pytest.raises(MessageError, match="client 2 names client 1"):
        total.add(good, sender=2)
    assert total.to_bytes() == summed(run.prepared, run.payloads[:1])


def test_a_nonce_is_never_used_twice(run):
    key, nonce = run.keys[0], os.urandom(16)
    first, second = key.keystream(nonce, 2), key.keystream(nonce, 2)
    key.encrypt(first, [1, 2])
    for stream in (first, second):
        with pytest.raises(MessageError, match="used this nonce"):
            key.encrypt(stream, [3, 4])
    with pytest.raises(MessageError, match="used this nonce"):
        ClientKey.from_bytes(PARAMS, key.to_bytes()).keystream(nonce, 2)


def test_keys_differ_between_clients_and_stay_out_of_repr(run):
    assert len({key._words.tobytes() for key in run.keys}) == 4
    stream = run.keys[0].keystream(os.urandom(16), 1)
    assert "array" not in repr(stream) + repr(run.keys[0])
    assert len(repr(run.keys[0])) < 120
    with pytest.raises(InputError, match="another key"):
        run.keys[1].encrypt(stream, [0])
    with pytest.raises(InputError, match="already has a key"):
        run.dealer.enrol(0)


def test_nothing_that_the_server_receives_holds_a_key_or_the_values(run):
    received = [run.evaluation, *run.encrypted, *run.payloads]
    key = run.keys[0]
    hidden = [key._shared_bytes[5000:5032], *(key._words[:4].astype(t).tobytes() for t in "il")]
    assert [secret in key.to_bytes() for secret in hidden[:2]] == [True, True]
    assert not any(secret in message for secret in hidden for message in received)
    evaluation = PARAMS.parse(run.evaluation, EVALUATION_KEYS, "keys").parts
    for blob in (*evaluation, run.server._keys[0], *run.prepared.streams[0]):
        with pytest.raises(MessageError):
            PARAMS.bfv.load(seal.SecretKey, blob, "secret key")
    words = rubato.unpack(PARAMS.parse(run.payloads[0], UPLOAD, "upload").parts[2], SIZE)
    assert ((words - run.values[0]) % Q).std() == pytest.approx(Q / 12**0.5, rel=0.03)


def test_another_dealers_keys_open_nothing(run):
    key, encrypted = Dealer(PARAMS).enrol(0)
    total = summed(run.prepared, run.payloads)
    with pytest.raises(MessageError, match="another key"):
        key.decrypt(total)
    with pytest.raises(MessageError, match="key is wrong"):
        dataclasses.replace(key, key_id=run.server.key_id).decrypt(total)
    with pytest.raises(MessageError, match="another dealer"):
        TranscipherServer(PARAMS, run.evaluation, [encrypted])
    with pytest.raises(MessageError, match="foreign"):
        SecretKey.from_bytes(PARAMS.bfv, encrypted)


@pytest.mark.parametrize("values", [[0.5, 1], [1], [0, PARAMS.limit + 1], [-(2**63), 0]])
def test_values_outside_the_contract_are_refused(run, values):
    with pytest.raises(InputError):
        run.keys[0].encrypt(run.keys[0].keystream(os.urandom(16), 2), values)


@pytest.mark.parametrize("clients", [0, -1, float("nan"), 10**6])
def test_bad_client_counts_are_refused(clients):
    with pytest.raises(ConfigError, match="clients"):
        Flhhe(clients)


def test_workers_give_the_same_bytes_from_a_script_with_no_main_guard(run, tmp_path):
    (tmp_path / "evaluation").write_bytes(run.evaluation)
    (tmp_path / "key").write_bytes(run.encrypted[0])
    (tmp_path / "script.py").write_text(f"""
from pathlib import Path
from blindsum.crypto.transciphering.client import Flhhe
from blindsum.crypto.transciphering.server import TranscipherServer
print("started")
keys = Path("evaluation").read_bytes(), [Path("key").read_bytes()]
server = TranscipherServer(Flhhe(4), *keys, workers=2)
Path("streams").write_bytes(b"".join(server.prepare({{0: {run.nonces[0]!r}}}, {SIZE}).streams[0]))
import time
from blindsum.crypto.common import cpu_time
print(server._worker is None and cpu_time() > time.process_time() + 0.01)
""")
    command = [sys.executable, "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stdout, result.stderr) == (0, "started\nTrue\n", "")
    assert (tmp_path / "streams").read_bytes() == b"".join(run.prepared.streams[0])
