import tracemalloc

import numpy as np
import pytest
from Crypto.Cipher import AES
from Crypto.Hash import SHA256
from Crypto.Protocol.KDF import PBKDF2
from hypothesis import given
from hypothesis import strategies as st

from blindsum.crypto.common.errors import ConfigError, InputError, MessageError
from blindsum.crypto.masking.falkor import UPLOAD, Masking, new_key
from blindsum.crypto.masking.falkor_funnel import Funnel, read_upload
from blindsum.crypto.masking.falkor_stream import Stream, sum_streams

NONCE = b"round 1, attempt 1"


def reference(seed, length, word="<u8"):
    cipher = AES.new(seed[:32], AES.MODE_CTR, nonce=b"", initial_value=seed[32:])
    return np.frombuffer(cipher.encrypt(bytes(length * np.dtype(word).itemsize)), word)


class Round:
    def __init__(self, values, servers=3, bits=64, nonce=NONCE):
        self.masking = Masking(values.shape[1], nonce, bits)
        self.keys = [{c: new_key() for c in range(len(values))} for _ in range(servers)]
        self.uploads = [
            self.masking.upload(c, [own[c] for own in self.keys], row, clients=len(values))
            for c, row in enumerate(values)
        ]

    def funnel(self, clients):
        funnel = Funnel(self.masking)
        for client in clients:
            funnel.add(self.uploads[client])
        return funnel

    def shares(self, clients):
        return [
            self.masking.pack_share(i, clients, self.masking.share(own, clients))
            for i, own in enumerate(self.keys)
        ]

    def open(self, adder):
        shares = self.shares(adder.clients)
        return self.masking.open(adder.to_bytes(), shares, servers=len(self.keys))


@pytest.fixture
def values():
    return np.random.default_rng(0).integers(-1000, 1000, (6, 40))


def test_stream_matches_the_nist_vector():
    # SP 800-38A, F.5.5: the output blocks of CTR-AES256.
    seed = bytes.fromhex(
        "603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4"
        "f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff"
    )
    blocks = bytes.fromhex(
        "0bdf7df1591716335e9a8b15c860c502 5a6e699d536119065433863c8f657b94"
        "1bc12c9c01610d5d0d8bd6a3378eca62 2956e1c8693536b1bee99c73a31576b6"
    )
    assert Stream(seed).read(8).tobytes() == blocks
    assert sum_streams([seed], 8).tobytes() == blocks


@pytest.mark.parametrize("wrap", [32, 64, 96, 128])
def test_stream_matches_pycryptodome_across_a_wrap_of_the_counter(wrap):
    key, first = bytes(range(32)), 2**wrap - 3
    seed = key + first.to_bytes(16, "big")
    counters = b"".join(((first + i) % 2**128).to_bytes(16, "big") for i in range(40))
    assert sum_streams([seed], 80).tobytes() == AES.new(key, AES.MODE_ECB).encrypt(counters)
    assert np.array_equal(Stream(seed).read(80), reference(seed, 80))


def test_a_stream_read_in_parts_is_the_same_stream():
    stream = Stream(bytes(48))
    parts = [stream.read(length) for length in (1, 0, 70_001, 2)]
    assert np.array_equal(np.concatenate(parts), reference(bytes(48), 70_004))


@pytest.mark.parametrize(("bits", "word"), [(64, "<u8"), (24, "<u4")])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_mask_sum_matches_pycryptodome_on_any_number_of_threads(bits, word, threads):
    keys, length = [bytes([i]) * 48 for i in range(35)], 131_075
    seeds = [PBKDF2(key, NONCE, 48, count=1, hmac_hash_module=SHA256) for key in keys]
    expected = sum(reference(seed, length, word) for seed in seeds)
    assert np.array_equal(Masking(length, NONCE, bits).mask_sum(keys, threads=threads), expected)


def test_reordered_keys_and_other_nonces_give_unrelated_masks():
    key = bytes(range(48))
    mask = Masking(500, NONCE).mask_sum([key])
    assert not set(mask) & set(Masking(500, NONCE).mask_sum([key[4:8] + key[:4] + key[8:]]))
    assert not set(mask) & set(Masking(500, b"round 1, attempt 2").mask_sum([key]))


@given(
    bits=st.sampled_from(range(8, 65, 8)),
    servers=st.integers(2, 5),
    order=st.lists(st.integers(0, 8), min_size=3, unique=True),
)
def test_sum_is_exact_for_any_ring_and_dropouts(bits, servers, order):
    top = (2 ** (bits - 1) - 1) // 9
    values = np.random.default_rng(bits).integers(-top, top, (9, 11))
    values[:, :3] = top, 0, -top
    round_result = Round(values, servers, bits)
    opened = round_result.open(round_result.funnel(order))
    assert np.array_equal(opened, values[order].sum(0))
    assert len(round_result.uploads[0]) == round_result.masking.upload_bytes == 48 + 11 * bits // 8


def test_shares_add_up_to_the_sum_and_not_its_negative(values):
    round_result, clients = Round(values), [0, 2, 5]
    total = round_result.funnel(clients).to_bytes()
    shares = [
        round_result.masking.share(own, clients, None if i else total)
        for i, own in enumerate(round_result.keys)
    ]
    assert np.array_equal(sum(shares).view(np.int64), values[clients].sum(0))


def test_without_one_servers_key_an_upload_stays_uniform():
    round_result = Round(np.zeros((3, 4000), int))
    masked = round_result.masking.unpack(UPLOAD, round_result.uploads[0])[1]
    keys = [own[0] for own in round_result.keys]
    assert not (masked - round_result.masking.mask_sum(keys)).any()
    for missing in range(3):
        rest = masked - round_result.masking.mask_sum(keys[:missing] + keys[missing + 1 :])
        ones = np.unpackbits(rest.view(np.uint8)).reshape(-1, 64).mean(0)
        assert np.abs(ones - 0.5).max() < 0.06


def test_bad_uploads_are_named_and_leave_the_sum_alone(values):
    round_result = Round(values)
    adder, upload = Funnel(round_result.masking), round_result.uploads[4]
    for good in round_result.uploads[:4]:
        adder.add(good)
    for payload, reason in [
        (round_result.uploads[1], "Duplicate: client 1"),
        (Round(values).uploads[2], "Duplicate: client 2"),
        (upload[:10], "short"),
        (upload[:-1], "short"),
        (upload + b"0", "long"),
        (b"X" + upload[1:], "foreign"),
        (adder.to_bytes(), "foreign"),
        (Round(values, nonce=b"round 0").uploads[4], "stale"),
        (Round(values, bits=32).uploads[4], "32 bits"),
    ]:
        with pytest.raises(MessageError, match=reason):
            adder.add(payload)
    with pytest.raises(MessageError, match="in the name of 4"):
        read_upload(round_result.masking, upload, 5)
    assert np.array_equal(round_result.open(adder), values[:4].sum(0))


def test_subtrees_join_unless_they_share_a_client(values):
    round_result = Round(values)
    funnel = round_result.funnel([0, 1, 3])
    with pytest.raises(MessageError, match="Duplicate: client 3"):
        funnel.merge(round_result.funnel([4, 3]).to_bytes())
    with pytest.raises(MessageError, match="stale"):
        funnel.merge(Round(values, nonce=b"round 0").funnel([4]).to_bytes())
    funnel.merge(round_result.funnel([2]).to_bytes())
    funnel.merge(round_result.funnel([4, 5]).to_bytes())
    assert np.array_equal(round_result.open(funnel), values.sum(0))


def test_funnel_keeps_nothing_of_a_client_but_its_id():
    masking, keys, zeros = Masking(5000, NONCE), [new_key(), new_key()], np.zeros(5000, int)
    funnel = Funnel(masking)
    tracemalloc.start()
    for client in range(1000):
        funnel.add(masking.upload(client, keys, zeros, clients=1000))
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 1000 * 200


def test_a_server_refuses_small_padded_and_mismatched_sets_of_clients(values):
    round_result = Round(values)
    for clients, total, reason in [
        ([0, 1], None, "min_clients"),
        ([0, 0, 0], None, "twice"),
        ([0, 1, 99], None, "no key with client 99"),
        ([0, 1, 2], round_result.funnel([0, 1, 3]).to_bytes(), "other clients"),
    ]:
        with pytest.raises(MessageError, match=reason):
            round_result.masking.share(round_result.keys[0], clients, total)


def test_opening_refuses_missing_repeated_and_mismatched_shares(values):
    round_result = Round(values)
    total, good = round_result.funnel([0, 1, 2]).to_bytes(), round_result.shares([2, 1, 0])
    for shares in (good[:2], [*good[:2], good[0]], [*good[:2], round_result.shares([0, 1, 3])[2]]):
        with pytest.raises(MessageError, match="share"):
            round_result.masking.open(total, shares, servers=3)


def test_uploads_that_could_wrap_or_leak_are_refused():
    masking, keys = Masking(1, NONCE, 16), [new_key(), new_key()]
    for values in ([3277], [-3277], [0.5], [1, 2]):
        with pytest.raises(InputError, match="Client 7"):
            masking.upload(7, keys, np.array(values), clients=10)
    for bad in (keys[:1], [keys[0], keys[0]], [keys[0], b"short"]):
        with pytest.raises(ConfigError, match="key"):
            masking.upload(7, bad, np.array([1]), clients=10)


@pytest.mark.parametrize(
    "settings", [(0, NONCE), (float("nan"), NONCE), (1, b""), (1, NONCE, 0), (1, NONCE, 20)]
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ConfigError):
        Masking(*settings)
