"""FLHHE beside plain homomorphic encryption, on a model of the FLHHE paper's size."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...crypto.rlwe import Bfv, Ckks, SecretKey, seal
from ...crypto.transciphering import Dealer, Flhhe, TranscipherServer, encode
from ..common import interleave
from ..reporting import Column, Table

_WEIGHTS, _CLIENTS, _LARGEST_RING = 25_408, 3, 32768
_STEPS = ("encrypt", "add", "decrypt")

_Cases = dict[str, Callable[[], object]]


@dataclass(frozen=True)
class _Scheme:
    cases: _Cases
    upload: int
    download: int


def _round(
    payloads: list[bytes],
    accumulator: Callable[[], Any],
    encrypt: Callable[[], bytes],
    decrypt: Callable[[bytes], np.ndarray],
    expected: np.ndarray,
    tolerance: float,
) -> _Scheme:
    def add() -> bytes:
        total = accumulator()
        for payload in payloads:
            total.add(payload)
        return total.to_bytes()

    total = add()
    if np.abs(decrypt(total) - expected).max() > tolerance:
        raise RuntimeError("The benchmark's round trip gave a wrong sum.")
    cases = {"encrypt": encrypt, "add": add, "decrypt": lambda: decrypt(total)}
    return _Scheme(cases, len(payloads[0]), len(total))


def _homomorphic(cipher: Any, values: np.ndarray, tolerance: float) -> _Scheme:
    key = cipher.generate_key()
    encrypt = functools.partial(cipher.encrypt, key, values)
    return _round(
        [encrypt() for _ in range(_CLIENTS)],
        functools.partial(cipher.accumulator, _WEIGHTS),
        encrypt,
        functools.partial(cipher.decrypt, key),
        _CLIENTS * values,
        tolerance,
    )


def _hybrid(weights: np.ndarray, turns: int) -> tuple[_Scheme, list[list[str]]]:
    params = Flhhe(_CLIENTS)
    dealer = Dealer(params)
    evaluation = dealer.evaluation_keys()
    keys, encrypted = zip(*map(dealer.enrol, range(_CLIENTS)), strict=True)
    server = TranscipherServer(params, evaluation, encrypted, workers=1)
    values = np.rint(weights * (params.limit // _CLIENTS)).astype(np.int64)
    nonces = (count.to_bytes(16, "little") for count in itertools.count())
    nonce, client = next(nonces), keys[0]
    streams = [client.keystream(next(nonces), _WEIGHTS) for _ in range(turns)]
    scheme = _round(
        [key.encrypt(key.keystream(nonce, _WEIGHTS), values) for key in keys],
        server.prepare(dict.fromkeys(range(_CLIENTS), nonce), _WEIGHTS).accumulator,
        lambda: client.encrypt(streams.pop(), values),
        client.decrypt,
        _CLIENTS * values,
        params.noise_bound,
    )
    scheme.cases["keystream"] = lambda: client.keystream(next(nonces), _WEIGHTS)
    scheme.cases["offline"] = lambda: server.prepare({0: next(nonces)}, _WEIGHTS)
    scheme.cases["product"] = _product()
    sizes = [
        ["evaluation keys", f"{len(evaluation) / 1e6:.2f} MB"],
        ["one encrypted Rubato key", f"{len(encrypted[0]) / 1e6:.2f} MB"],
    ]
    return scheme, sizes


def _product() -> Callable[[], None]:
    """One relinearised product of two fresh ciphertexts, under the server's parameters."""
    lattice = Flhhe(_CLIENTS).bfv
    key, evaluator = SecretKey.generate(lattice), seal.Evaluator(lattice.context)
    relin, a, b, product = seal.RelinKeys(), *(seal.Ciphertext() for _ in range(3))
    key.generator().create_relin_keys(relin)
    for ciphertext in (a, b):
        key.encryptor.encrypt_symmetric(encode(np.arange(64), lattice), ciphertext)

    def multiply() -> None:
        evaluator.multiply(a, b, product)
        evaluator.relinearize_inplace(product, relin)

    return multiply


def run(quick: bool = False) -> list[Table]:
    repeats = 1 if quick else 11
    weights = np.random.default_rng(0).uniform(-1, 1, _WEIGHTS)
    hybrid, sizes = _hybrid(weights, repeats + 1)
    integers = np.rint(weights * (2**15 - 1)).astype(np.int64)
    schemes = {"flhhe": hybrid, "bfv": _homomorphic(Bfv.smallest(16, _CLIENTS), integers, 0)}
    for name, cipher in {
        "ckks": Ckks.smallest(_CLIENTS),
        f"ckks, ring {_LARGEST_RING}": Ckks.paper(_CLIENTS, ring=_LARGEST_RING),
        f"ckks, ring {_LARGEST_RING}, one prime": Ckks.custom(
            _CLIENTS, ring=_LARGEST_RING, primes=[48], scale_bits=45
        ),
    }.items():
        schemes[name] = _homomorphic(cipher, weights / _CLIENTS, cipher.error_bound)

    seconds = interleave(
        {f"{name} {step}": case for name, s in schemes.items() for step, case in s.cases.items()},
        repeats,
    )
    online = [
        [
            name,
            *(seconds[f"{name} {step}"] * 1e3 for step in _STEPS),
            seconds[f"{name} encrypt"] / seconds["flhhe encrypt"],
            scheme.upload / 1e3,
            scheme.download / 1e3,
        ]
        for name, scheme in schemes.items()
    ]
    offline, product = seconds["flhhe offline"], seconds["flhhe product"]
    return [
        Table(
            f"Online work for {_WEIGHTS:,} weights and {_CLIENTS} clients, one core",
            [
                Column("scheme"),
                *(Column(f"{step} ms", "{:.2f}") for step in _STEPS),
                Column("encrypt / flhhe", "{:.0f}"),
                *(Column(f"{way} kB", "{:,.1f}") for way in ("up", "down")),
            ],
            online,
            [
                "encrypt: from scaled values to the upload's bytes; flhhe has its keystream ready.",
                f"add: the server's work from {_CLIENTS} uploads to the sum's bytes.",
                "bfv and ckks: the default parameters, with 16-bit values for bfv.",
                f"Ring {_LARGEST_RING} is TenSEAL's largest. The first row with it has SEAL's "
                "default modulus; the second is seeded and as narrow as the default ckks.",
            ],
        ),
        Table(
            "FLHHE's offline work for one client, one core, and its keys",
            [Column("item"), Column("cost", str)],
            [
                ["client's keystream", f"{seconds['flhhe keystream'] * 1e3:.2f} ms"],
                ["server's keystream under BFV", f"{offline * 1e3:.0f} ms"],
                ["one relinearised product", f"{product * 1e3:.1f} ms"],
                ["server's keystream / product", f"{offline / product:.1f}"],
                *sizes,
            ],
        ),
    ]
