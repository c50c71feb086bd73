"""The codec and FLASHE together, beside the AES that no implementation can avoid."""

from collections.abc import Callable

import numpy as np

from ...crypto.aes import aes_engine
from ...crypto.common import new_key
from ...crypto.encoding import EncodedUpdate, QuantizationGrid, Ring, RingSum, magnitudes
from ...crypto.masking import Masks, Pad
from ..common import interleave, zero_encrypter
from ..reporting import Column, Table

_CLIENTS, _BITS, _WIDTH = 10, 16, 20


def _cases(count: int) -> dict[str, Callable[[], object]]:
    values = np.random.default_rng(0).standard_normal(count, np.float32)
    sizes, ring, masks = [count], Ring(_WIDTH, count), Masks(new_key(), bytes(8))
    tensor_ranges = _CLIENTS * magnitudes(values, sizes)
    quantization = QuantizationGrid.spanning(
        sizes, tensor_ranges, _CLIENTS * (2 ** (_BITS - 1) - 1)
    )
    encrypt_zeros = zero_encrypter()

    def openssl() -> None:
        for index in range(2):
            encrypt_zeros(masks.stream(index), 4 * count)

    def encrypt(slot: int = 0, pad: Pad | None = None) -> bytes:
        encoding = EncodedUpdate(
            values, 1.0, magnitudes(values, sizes), quantization, [slot], ring.signed
        )
        return masks.encrypt(encoding, slot, ring, pad)

    total = RingSum(ring)
    for slot in range(_CLIENTS):
        total.add(encrypt(slot))
    payload = total.to_bytes()

    def decrypt() -> np.ndarray:
        return quantization.decode(
            masks.decrypt(payload, range(_CLIENTS), ring), _CLIENTS, values.dtype
        )

    if np.abs(decrypt() - values).max() > quantization.steps[0]:
        raise RuntimeError("The benchmark's round trip gave a wrong mean.")
    pads: list[Pad] = []
    return {
        "openssl": openssl,
        "encrypt": encrypt,
        "decrypt": decrypt,
        "offline": lambda: pads.append(Pad(masks, 0, ring)),
        "online": lambda: encrypt(0, pads.pop()),
    }


def _nanoseconds(count: int, names: list[str], repeats: int) -> list[float]:
    cases = _cases(count)
    seconds = interleave({name: cases[name] for name in names}, repeats)
    return [spent / count * 1e9 for spent in seconds.values()]


def _columns(*titles: str) -> list[Column]:
    return [Column("values", "{:,}"), *(Column(title, "{:.2f}") for title in titles)]


def run(quick: bool = False) -> list[Table]:
    counts, repeats = ([120_000], 3) if quick else ([1_200_000, 4_000_000, 12_000_000], 31)
    rows, ahead = [], []
    for count in counts:
        openssl, *ours = _nanoseconds(count, ["openssl", "encrypt", "decrypt"], repeats)
        rows.append([count, openssl, *ours, *(x / openssl for x in ours)])
    for count in counts:
        # Other work comes between making a pad and using it, as training would.
        offline, whole, online = _nanoseconds(count, ["offline", "encrypt", "online"], repeats)
        ahead.append([count, offline, whole, online, whole / online])
    times = ["OpenSSL ns", "encrypt ns", "decrypt ns"]
    return [
        Table(
            f"FLASHE for {_CLIENTS} clients at {_BITS} bits, one core, time for each value",
            _columns(*times, "encrypt / OpenSSL", "decrypt / OpenSSL"),
            rows,
            [
                "OpenSSL: two AES-256-CTR streams of 4 bytes a value, written to cache.",
                "encrypt: find the range, clip, round, add two masks, pack.",
                "decrypt: unpack, remove two masks, scale to float32.",
                f"On this CPU, blindsum's masks come from {aes_engine()}.",
            ],
        ),
        Table(
            "The same encryption with masks made ahead",
            _columns("offline ns", "encrypt ns", "online ns", "encrypt / online"),
            ahead,
            ["offline: make two masks and keep their difference.", "online: all the rest."],
        ),
    ]
