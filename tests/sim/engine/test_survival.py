"""Runs that are killed and resumed, and runs that are wide or long."""

import gc
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from blindsum.sim.engine.simulation import Simulation, State
from blindsum.strategies.common.wire import from_bytes, read, to_bytes
from blindsum.strategies.interface.parameters import PublicParameters
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.model.optimizer import Optimizer
from blindsum.strategies.protocol import StoredModel, registry
from blindsum.strategies.protocol.global_model import Model
from blindsum.tasks.interface.task import Trained
from damage import SMALL_FLHHE

# The children are forked from one parent that has paid for the imports. The undisturbed run
# sets the scale of their lifetimes, so that the kills fall all over a run on any machine.
KILLER = """
import json, os, random, signal, time
from pathlib import Path
from blindsum.sim import run
from blindsum.tasks.training import Supervised

settings = {"clients": 5, "participation": 0.8, "dropout": 0.1, "optimizer": "fedadam",
            "sparsity": 0.5, "device": "cpu", "task.epochs": 1, "task.batch_size": 128}
run(out="warm", rounds=1, **settings)
start = time.monotonic()
run(out="whole", rounds=40, **settings)
span, chance, reached = time.monotonic() - start, random.Random(0), []
rows, train = Path("killed/rounds.jsonl"), Supervised.train
while len(reached) < 20:
    # Every other child gets as far as a given round, and the rest may die as they start.
    # However late the kill comes, none gets as far as the next such round.
    goal = 3 * ((len(reached) + 1) // 2)
    least = goal * (len(reached) % 2)
    if not (child := os.fork()):
        try:
            Supervised.train = lambda *a: time.sleep(3600) if a[3] > goal + 2 else train(*a)
            run(out="killed", rounds=40, resume=True, **settings)
        finally:
            os._exit(1)
    while least and not (rows.exists() and rows.read_bytes().count(b"\\n") >= least):
        assert os.waitpid(child, os.WNOHANG) == (0, 0), "a resumed run failed"
        time.sleep(0.002)
    time.sleep(chance.uniform(0, span / (20 if least else 6)))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL, "a resumed run failed"
    reached.append(rows.read_bytes().count(b"\\n") if rows.exists() else 0)
run(out="killed", rounds=40, resume=True, **settings)
Path("reached.json").write_text(json.dumps(reached))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="torch does not survive a fork elsewhere")
def test_a_run_killed_twenty_times_ends_with_the_undisturbed_model(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    subprocess.run([sys.executable, "-c", KILLER], cwd=tmp_path, check=True, timeout=600)
    reached = json.loads((tmp_path / "reached.json").read_text())
    assert len(reached) == 20
    assert len(set(reached)) >= 10
    whole, killed = (tmp_path / name for name in ("whole", "killed"))
    assert (killed / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    rows = [
        [(row["round"], row["accuracy"], row["summed"]) for row in map(json.loads, lines)]
        for lines in ((f / "rounds.jsonl").read_text().splitlines() for f in (whole, killed))
    ]
    assert rows[0] == rows[1]


def simulation(scheme, clients, size, **terms):
    def train(arrays, client, round_):
        step = np.random.default_rng([client, round_]).uniform(0.01, 0.1, size)
        return Trained({"w": arrays["w"] + step.astype(np.float32)}, 10.0 + client, {})

    zeros = {"w": np.zeros(size, np.float32)}
    layout = Layout.of(zeros)
    terms = PublicParameters(layout, clients, **terms)
    return Simulation(registry.build(scheme), terms, train, clients, True), Model.of(layout, zeros)


def trained(scheme, stops, forget=False, **terms):
    """Three rounds. After each of `stops`, all that goes on is the bytes of a checkpoint."""
    state, first = None, 1
    for last in [*stops, 3]:
        (engine, start), results = simulation(scheme, 3, 24, **terms), []
        engine.run(state or start, range(first, last + 1), results.append)
        assert not any(result.outcome.skipped for result in results)
        state = engine.state()
        saved = from_bytes(to_bytes({"model": state.model.stored(), "memories": state.memories}))
        memories = [{} if forget else memory for memory in saved["memories"]]
        model = Model.restore(start.layout, read(saved["model"], StoredModel))
        state, first = State(model, memories), last + 1
    return state.model.arrays["w"]


ADAM = {"optimizer": Optimizer("fedadam", 0.1, 0.9, 0.99)}
SHARES = {"name": "falkor", "servers": 2}


@pytest.mark.parametrize("name", sorted(set(registry.built_in()) - {"falkor"}))
def test_every_scheme_resumes_to_the_undisturbed_model(name):
    scheme = registry.build(name)
    spec = {"name": name, **({"workers": 1} if hasattr(scheme, "workers") else {})}
    spec |= SMALL_FLHHE if name == "flhhe" else {}
    # An inexact scheme is held against clear sums, which costs less than a second run of it.
    whole = trained(spec if scheme.exact else "plain", [])
    bound = scheme.error_bound(PublicParameters(Layout.of({"w": whole}), 3))
    error = 0 if scheme.exact else 3 * (0.1 * bound.relative + bound.absolute) + 1e-7
    np.testing.assert_allclose(trained(spec, [1]), whole, atol=error, rtol=0)


@pytest.mark.parametrize(
    ("scheme", "terms", "error"), [(SHARES, ADAM, 1e-4), ("flashe", {"sparsity": 0.75}, 0)]
)
def test_optimiser_shares_and_sparse_remainders_survive_a_resume(scheme, terms, error):
    whole = trained(scheme, [], **terms)
    np.testing.assert_allclose(trained(scheme, [1, 2], **terms), whole, atol=error, rtol=0)
    assert np.abs(trained(scheme, [2], forget=True, **terms) - whole).max() > 100 * error


def aggregators_peak(scheme, clients, size):
    """The most that a round holds in memory, less what the simulated nodes keep for themselves."""
    engine, start = simulation(scheme, clients, size)
    app, kept, peak = engine.grid._app, 0, 0

    def node(message, context):
        nonlocal kept, peak
        before, highest = tracemalloc.get_traced_memory()
        peak = max(peak, highest - kept)
        reply = app(message, context)
        sent = sum(len(part.data) for part in reply.content["blindsum"].values())
        kept += tracemalloc.get_traced_memory()[0] - before - sent
        tracemalloc.reset_peak()
        return reply

    def dropouts(round_):  # Set-up is over.
        engine.grid._app = node
        tracemalloc.start()
        return {}

    def on_round(result):
        assert len(result.outcome.summed) == clients
        peaks.append(peak)

    peaks = []
    try:
        engine.run(start, range(1, 3), on_round, dropouts)
    finally:
        tracemalloc.stop()
    return peaks[0]


def test_the_aggregator_keeps_no_clients_upload():
    size = 50_000
    few, many = (aggregators_peak("flashe", clients, size) for clients in (10, 40))
    assert few > 2 * size
    assert (many - few) / 30 < 2 * size / 10


def memory_by_round(scheme, rounds, every):
    (engine, start), levels = simulation(scheme, 3, 2000), []

    def on_round(result):
        if result.outcome.turn.round % every == 0:
            sys._clear_type_cache()  # It holds on to the names of attributes, up to a limit.
            gc.collect()
            levels.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        engine.run(start, range(1, rounds + 2), on_round)
    finally:
        tracemalloc.stop()
    return levels


def test_memory_levels_off_over_the_rounds():
    _, *levels = memory_by_round("flashe", 30, 6)
    # The strategy keeps about 500 bytes of each round's costs. A kept sum would take 4,000.
    # A leak shows in every span, and the growth of one of the interpreter's tables in one.
    assert np.diff(levels).min() / 6 < 1000
