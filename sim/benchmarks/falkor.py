"""Falkor: a server's masks against OpenSSL's raw rate, the funnel at scale, and the norm bound."""

import os
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ...crypto.aes import SEED_BYTES, aes_engine, openssl
from ...crypto.common import thread_count
from ...crypto.masking import Funnel, Masking, derive_seed, find_gpu, new_key
from ..common import interleave, zero_encrypter
from ..engine import secure_mean
from ..reporting import Column, Table

WORDS = 186_657  # The paper's BiLSTM.
SERVERS = 3


def run(quick: bool = False) -> list[Table]:
    if quick:
        return [_masks(20, 1), _funnel([5, 10]), _bound(1_000, 1)]
    return [_masks(1_000, 7), _funnel([1_000, 3_000, 10_000]), _bound(1_000_000, 7)]


def _bound(values: int, repeats: int) -> Table:
    updates = np.random.default_rng(0).standard_normal((10, values), np.float32) / values**0.5
    mean = partial(secure_mean, updates, "falkor")
    cases = {"no bound": mean, "norm_bound=2": partial(mean, norm_bound=2)}
    seconds = interleave(cases, repeats, clock=time.process_time)
    return Table(
        f"secure_mean on shares: 10 clients, {values:,} values",
        [Column("case"), Column("CPU ms", "{:.0f}"), Column("times no bound", "{:.2f}")],
        [[name, 1e3 * spent, spent / seconds["no bound"]] for name, spent in seconds.items()],
        ["A call includes set-up, all the parties' work and every message."],
    )


def _raw(size: int, threads: int) -> None:
    """One key a thread, and no sum."""

    def encrypt(part: int) -> None:
        zero_encrypter()(openssl(os.urandom(SEED_BYTES)), part)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(encrypt, [size // threads] * threads))


def _masks(clients: int, repeats: int) -> Table:
    masking, keys = Masking(WORDS, b"bench"), [new_key() for _ in range(clients)]
    size = clients * WORDS * 8
    cases = {}
    cores = thread_count(None)
    for threads in sorted({1, min(2, cores), cores}):
        cases[f"OpenSSL alone, threads={threads}"] = partial(_raw, size, threads)
        cases[f"Falkor, threads={threads}"] = partial(masking.mask_sum, keys, threads=threads)
    notes = [f"Falkor's time includes PBKDF2, key schedules and additions, on {aes_engine()}."]
    if gpu := find_gpu():
        cases["Falkor, GPU"] = lambda: gpu.sum_streams(
            (derive_seed(key, masking.nonce) for key in keys), WORDS
        )
    else:
        notes.append("No GPU was measured: that takes an NVIDIA device and the `gpu` extra.")
    seconds = interleave(cases, repeats)
    raw, single = seconds["OpenSSL alone, threads=1"], seconds["Falkor, threads=1"]
    return Table(
        f"A server sums {clients:,} masks of {WORDS:,} words",
        [
            Column("case"),
            Column("seconds", "{:.3f}"),
            Column("GB/s", "{:.2f}"),
            *(Column(f"times {peer} on one core", "{:.2f}") for peer in ("OpenSSL", "Falkor")),
        ],
        [[name, t, size / t / 1e9, raw / t, single / t] for name, t in seconds.items()],
        notes,
    )


def _round(clients: int) -> tuple[float, float]:
    """Seconds of the funnel and of one server in a real round, whose sum is checked."""
    masking = Masking(WORDS, b"bench")
    keys = [{client: new_key() for client in range(clients)} for _ in range(SERVERS)]
    values = np.arange(WORDS) - WORDS // 2
    funnel, adding = Funnel(masking), 0.0
    for client in range(clients):
        upload = masking.upload(client, [own[client] for own in keys], values, clients=clients)
        start = time.perf_counter()
        funnel.add(upload)
        adding += time.perf_counter() - start
    start = time.perf_counter()
    total, ids = funnel.to_bytes(), funnel.clients
    middle = time.perf_counter()
    shares = [masking.pack_share(i, ids, masking.share(own, ids)) for i, own in enumerate(keys)]
    end = time.perf_counter()
    if not np.array_equal(masking.open(total, shares, servers=SERVERS), values * clients):
        raise RuntimeError(f"Falkor opened a wrong sum of {clients} clients.")
    return adding + middle - start, (end - middle) / SERVERS


def _funnel(sizes: list[int]) -> Table:
    rows = []
    _round(3)  # Whatever is loaded once is not charged to the first row.
    for clients in sizes:
        tracemalloc.start()
        try:
            funnel, server = _round(clients)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        each = [seconds / clients * 1e6 for seconds in (funnel, server)]
        rows.append([clients, funnel, server, *each, peak / 1e6])
    return Table(
        f"Clients of {WORDS:,} words through the funnel to {SERVERS} servers",
        [
            Column("clients", "{:,}"),
            *(Column(f"{party} s", "{:.2f}") for party in ("funnel", "server")),
            *(Column(f"{party} µs a client", "{:.0f}") for party in ("funnel", "server")),
            Column("peak MB", "{:.1f}"),
        ],
        rows,
        [
            "Every upload is really masked, and the opened sum is checked.",
            "Memory is the peak that Python and NumPy allocate for all parties, keys included.",
        ],
    )
