"""All of `secure_mean`: its CPU time beside AES and SecAgg+, and its memory up to 135M values."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from ...crypto.aes import SEED_BYTES, openssl
from ..common import interleave, resident_peak, zero_encrypter
from ..engine import random_updates, secure_mean
from ..reporting import Column, Table

_CLIENTS, _VALUES = 10, 1_200_000


def _aes(values: int) -> None:
    """Two masks of 4 bytes a value for each client, and two to open the sum."""
    encrypt = zero_encrypter()
    for _ in range(2 * (_CLIENTS + 1)):
        encrypt(openssl(bytes(SEED_BYTES)), 4 * values)


def _speed(values: int, repeats: int) -> Table:
    mean = partial(secure_mean, random_updates(_CLIENTS, values))
    cases: dict[str, Callable[[], object]] = {
        "OpenSSL's AES for FLASHE's masks": partial(_aes, values),
        "flashe": partial(mean, "flashe"),
        "committee": partial(mean, "committee"),
        "secaggplus, 5 shares": partial(mean, "secaggplus", shares=5),
    }
    seconds = interleave(cases, repeats, clock=time.process_time)
    aes, *_, secagg = seconds.values()
    columns = [
        *(Column("case"), Column("CPU ms", "{:.0f}")),
        *(Column("times AES", "{:.1f}"), Column("times less than SecAgg+", "{:.1f}")),
    ]
    rows = [[name, 1e3 * spent, spent / aes, secagg / spent] for name, spent in seconds.items()]
    note = "A call includes set-up, all the parties' work and every message."
    return Table(f"secure_mean: {_CLIENTS} clients, {values:,} values", columns, rows, [note])


class _Cost(NamedTuple):
    peak: int  # Bytes, beyond the inputs.
    slowdown: float  # CPU time for each value, over that of a small model.


def _cost(scheme: str, clients: int, values: int, small: int | None) -> _Cost:
    """It needs a process of its own, since a process's peak never falls."""
    updates = random_updates(clients, values)

    def seconds_a_value(count: int) -> float:
        start = time.process_time()
        found = secure_mean(updates[:, :count], scheme).value
        spent = time.process_time() - start
        sample = slice(None, None, max(count // 1000, 1))
        if np.abs(found[sample] - updates[:, :count][:, sample].mean(axis=0)).max() > 1e-4:
            raise RuntimeError(f"{scheme} gave a wrong mean.")
        return spent / count

    seconds_a_value(100)  # Imports and compilation.
    before = resident_peak()
    large, peak = seconds_a_value(values), resident_peak() - before
    if small is None:
        return _Cost(peak, np.nan)
    return _Cost(peak, large / statistics.median(seconds_a_value(small) for _ in range(5)))


def _memory(scale: int) -> Table:
    sizes = [(10, 10_000_000), (100, 2_000_000)]
    cases = [(name, *size, None) for size in sizes for name in ("flashe", "committee")]
    cases += [(x, 4, 135_000_000, _VALUES // scale) for x in ("flashe", "committee", "falkor")]
    rows, context = [], multiprocessing.get_context("forkserver")
    for name, clients, values, small in cases[:: 1 if scale == 1 else 4]:
        with ProcessPoolExecutor(1, context) as pool:
            peak, slowdown = pool.submit(_cost, name, clients, values // scale, small).result()
        count = values // scale
        rows.append([name, clients, count, peak / 1e9, peak / (4 * count), small and slowdown])
    columns = [
        *(Column("scheme"), Column("clients"), Column("values", "{:,}")),
        *(Column("peak GB", "{:.2f}"), Column("copies of the model", "{:.1f}")),
        Column(f"time a value, over that at {_VALUES // scale:,}", "{:.2f}"),
    ]
    note = "The peak is the growth of the process's resident memory, beyond the clients' updates."
    return Table("secure_mean's memory", columns, rows, [note])


def run(quick: bool = False) -> list[Table]:
    scale = 1000 if quick else 1
    return [_speed(_VALUES // scale, 1 if quick else 9), _memory(scale)]
