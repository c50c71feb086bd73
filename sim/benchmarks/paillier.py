"""Paillier at 2048 bits, beside phe, sf-heu and fate-utils where they are installed."""

import functools
import hashlib
import importlib
import operator
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from ...crypto.bigint import has_ifma
from ...crypto.common import thread_count
from ...crypto.paillier import PrivateKey, generate_keypair, packed
from ..common import interleave, turns
from ..reporting import Column, Table

_BITS, _TERMS, _FEATURES, _BINS = 2048, 1024, 8, 32
_OURS = "blindsum"
Vector = NDArray[np.int64]
Case = Callable[[], object]


@dataclass(frozen=True)
class _Library:
    """A library's own batched calls. `encode` makes its plaintexts, and is not timed."""

    encode: Callable[[Vector], Any]
    encrypt: Callable[[Any], Any]
    decrypt: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    add: Callable[[Any, Any], Any]
    times: Callable[[Any, Any], Any]
    dot: Callable[[Any, Any], Any]
    histogram: Callable[[Any, Vector], Any]  # Of a row of bins for each value.
    # Long vectors repeat a short one, since textbook encryption would take most of the run.
    repeat: Callable[[Any, int], Any]


def _blindsum(private: PrivateKey, workers: int) -> _Library:
    return _Library(
        encode=np.asarray,
        encrypt=private.public.configure(workers=workers).encrypt,
        decrypt=private.decrypt,
        decode=np.asarray,
        add=operator.add,
        times=operator.mul,
        dot=operator.matmul,
        histogram=lambda x, bins: x.histogram(bins, _BINS),
        repeat=lambda x, times: x[np.tile(np.arange(len(x)), times)],
    )


def _add_at(values: NDArray[Any], bins: Vector) -> NDArray[Any]:
    sums = np.full((bins.shape[1], _BINS), values[0] * 0)
    np.add.at(sums, (np.arange(bins.shape[1]), bins), values[:, None])
    return sums


def _phe() -> _Library:
    public, private = importlib.import_module("phe").generate_paillier_keypair(n_length=_BITS)
    return _Library(
        encode=lambda x: x.astype(object),
        encrypt=np.frompyfunc(public.encrypt, 1, 1),
        decrypt=np.frompyfunc(private.decrypt, 1, 1),
        decode=np.asarray,
        add=operator.add,
        times=operator.mul,
        dot=operator.matmul,
        histogram=_add_at,
        repeat=np.tile,
    )


def _heu() -> _Library:
    heu = importlib.import_module("heu")
    kit = heu.numpy.setup(heu.phe.SchemaType.ZPaillier, _BITS)
    return _Library(
        encode=kit.array,
        encrypt=kit.encryptor().encrypt,
        decrypt=kit.decryptor().decrypt,
        decode=lambda x: x.to_numpy(kit.bigint_encoder()),
        add=kit.evaluator().add,
        times=kit.evaluator().mul,
        dot=kit.evaluator().matmul,
        histogram=lambda x, bins: kit.evaluator().feature_wise_bucket_sum(
            x, np.ones((1, len(bins)), np.int8), bins.astype(np.int8), _BINS, False
        ),
        repeat=lambda x, times: x[list(range(x.size)) * times],
    )


def _fate() -> _Library:
    fate = importlib.import_module("fate_utils").paillier
    private, public, coder = fate.keygen(_BITS)

    def histogram(x: Any, bins: Vector) -> Any:
        sums = fate.CiphertextVector.zeros(_FEATURES * _BINS)
        sums.iupdate(x, (bins + _BINS * np.arange(_FEATURES)).tolist(), 1, public)
        return sums

    return _Library(
        encode=coder.encode_i64_vec,
        encrypt=lambda x: public.encrypt_encoded(x, True),
        decrypt=private.decrypt_to_encoded,
        decode=coder.decode_i64_vec,
        add=lambda x, y: x.add(public, y),
        times=lambda x, y: x.mul(public, y),
        dot=lambda x, y: x.matmul(public, y, [1, len(x)], [len(x), 1]),
        histogram=histogram,
        repeat=lambda x, times: x.slice_indexes(list(range(len(x))) * times),
    )


def _cases(name: str, library: _Library, count: int) -> dict[str, tuple[int, Case]]:
    """Each operation's number of values and its call, after a check against NumPy."""
    rng = np.random.default_rng(0)
    x, w = rng.integers(-(2**15), 2**15, count), rng.integers(-(2**31), 2**31, _TERMS)
    plain, weights, few = library.encode(x), library.encode(w), library.encode(w[:count])
    hidden = library.encrypt(plain)
    long, tiled = library.repeat(hidden, _TERMS // count), np.tile(x, _TERMS // count)
    bins = rng.integers(0, _BINS, (_TERMS, _FEATURES))
    cases = {
        "encrypt": (count, lambda: library.encrypt(plain)),
        "decrypt": (count, lambda: library.decrypt(hidden)),
        "add": (_TERMS, lambda: library.add(long, long)),
        "times 32 bits": (count, lambda: library.times(hidden, few)),
        f"@, {_TERMS:,} terms of 32 bits": (_TERMS, lambda: library.dot(long, weights)),
        f"histogram, {_BINS} bins": (bins.size, lambda: library.histogram(long, bins)),
    }
    for result, expected in [
        (library.add(hidden, hidden), x + x),
        (library.times(hidden, few), x * w[:count]),
        (library.dot(long, weights), tiled @ w),
        (library.histogram(long, bins), _add_at(tiled, bins)),
    ]:
        if not np.array_equal(
            np.ravel(library.decode(library.decrypt(result))), np.ravel(expected)
        ):
            raise RuntimeError(f"{name} gave a wrong result, so it cannot be timed.")
    return cases


def rates_of(cases: dict[str, tuple[int, Case]], repeats: int) -> dict[str, float]:
    seconds = interleave({name: call for name, (_, call) in cases.items()}, repeats)
    return {name: count / seconds[name] for name, (count, _) in cases.items()}


def rate_columns(*titles: str) -> list[Column]:
    """An operation's name, then its rates."""
    return [Column(""), *(Column(title, "{:,.0f}") for title in titles)]


def beside_peers(private: PrivateKey, count: int, repeats: int) -> Table:
    cases = {_OURS: _cases(_OURS, _blindsum(private, 1), count)}
    notes = ["In brackets: blindsum's rate over the peer's. Tables are built before the timing."]
    # sf-heu reads its number of threads once, at its first parallel call.
    with mock.patch.dict(os.environ, YACL_NUM_THREADS="1"):
        for name, load in {"phe": _phe, "sf-heu": _heu, "fate-utils": _fate}.items():
            try:
                cases[name] = _cases(name, load(), count)
            except ImportError:
                notes.append(f"{name} is not installed, or cannot be imported.")
    rows = []
    for operation in cases[_OURS]:
        rates = rates_of({name: cases[name][operation] for name in cases}, repeats)
        ours = rates.pop(_OURS)
        rows.append([operation, ours, *(cell(r, ours / r) for r in rates.values())])
    notes.append("blindsum and sf-heu draw noise from a table; phe and fate-utils by the textbook.")
    notes.append(f"blindsum ran {'with' if has_ifma() else 'without'} AVX-512 IFMA.")
    return Table(
        "Paillier, 2048 bits, one core: values a second", rate_columns(*cases), rows, notes
    )


def _kinds_of_noise(private: PrivateKey, count: int, repeats: int) -> Table:
    x, public = np.arange(count), private.public.configure(workers=1)
    calls = {
        "public key, textbook": public.configure(randomness="textbook").encrypt,
        "public key, fast": public.encrypt,
        "private key, textbook (the schemes)": functools.partial(
            packed.encrypt, private, packed.UploadFormat(count, 64, packed=False)
        ),
    }
    rates = rates_of({k: (count, functools.partial(call, x)) for k, call in calls.items()}, repeats)
    rows = [[k, cell(rate, rate / rates["public key, textbook"])] for k, rate in rates.items()]
    return Table(
        "Encryption by kind of noise, one core", rate_columns("ciphertexts a second"), rows
    )


def _two_cores(private: PrivateKey, count: int, repeats: int) -> Table:
    title = "Two cores against one: values a second"
    columns = [
        *rate_columns("one core", "two cores"),
        Column("in each one's fastest turn", "{:.2f}x"),
    ]
    if thread_count(None) < 2:
        return Table(title, columns, [], ["This process may use only one core."])
    rng = np.random.default_rng(0)
    x, w = rng.integers(-(2**15), 2**15, _TERMS), rng.integers(-(2**31), 2**31, (_TERMS, 8))
    layout, blocks = packed.UploadFormat(_TERMS * 102, 20), [bytes(1 << 20)] * 128

    def hash_blocks(workers: int) -> None:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(hashlib.sha512, blocks))

    def cases(workers: int) -> dict[str, tuple[int, Case]]:
        public, vector = private.public.configure(workers=workers), np.resize(x, layout.count)
        hidden = public.encrypt(x)
        return {
            "encrypt": (x.size, lambda: public.encrypt(x)),
            "encrypt, packed in 20 bits": (
                layout.count,
                lambda: packed.encrypt(private, layout, vector, workers=workers),
            ),
            "decrypt": (4 * count, lambda: private.decrypt(hidden[: 4 * count])),
            "@, 8 columns": (w.size, lambda: hidden @ w),
            "control: MiB of SHA-512": (len(blocks), lambda: hash_blocks(workers)),
        }

    one, two, rows = cases(1), cases(2), []
    for operation in one:
        (size, alone), (_, both) = one[operation], two[operation]
        first, second = turns({"1": alone, "2": both}, 3 * repeats).values()
        slow, fast = size / statistics.median(first), size / statistics.median(second)
        rows.append([operation, slow, cell(fast, fast / slow), min(first) / min(second)])
    note = "Rates are medians. Virtual cores may share a real one at times, and gain nothing then."
    return Table(title, columns, rows, [note])


def cell(rate: float, ratio: float) -> str:
    return f"{rate:,.0f} ({ratio:.2f}x)"


def run(quick: bool = False) -> list[Table]:
    private = generate_keypair(_BITS)[1]
    count, repeats = (16, 1) if quick else (64, 5)
    return [table(private, count, repeats) for table in (beside_peers, _kinds_of_noise, _two_cores)]
