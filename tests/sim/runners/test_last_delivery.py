"""Bringing every client up to date at the end is no part of a round's download."""

import numpy as np
import pytest

from blindsum.sim import estimate_costs, run, secure_mean
from blindsum.sim.benchmarks import secagg
from blindsum.sim.engine import flower, timed_round
from blindsum.sim.engine.local_grid import LocalGrid
from blindsum.sim.records.reader import read_rounds
from blindsum.strategies.protocol import Model
from blindsum.tasks.training import Supervised

pytestmark = pytest.mark.usefixtures("no_curves")
FEW = {"clients": 30, "participation": 0.1, "task.steps": 1}


def test_the_last_delivery_is_in_the_totals_and_in_no_rounds_download(tmp_path, monkeypatch):
    carry, carried = LocalGrid._carry, []

    def counted(self, message, counter, party):
        before, arrived = counter[party], carry(self, message, counter, party)
        carried.append(counter[party] - before)
        return arrived

    longer = run(rounds=5, out=tmp_path / "longer", **FEW)
    monkeypatch.setattr(LocalGrid, "_carry", counted)
    result = run(rounds=4, out=tmp_path / "run", **FEW)
    going_on = longer.history["download_bytes"][1:4].mean()
    assert result["download_bytes"] == pytest.approx(going_on, rel=0.01)
    assert result["last_delivery"]["download_bytes"] > result["download_bytes"]
    traffic = estimate_costs(result.folder)["traffic_bytes"][0]
    assert traffic == pytest.approx(sum(carried) - result["setup"]["bytes"])
    assert traffic == pytest.approx(read_rounds(result.folder)[-1]["total_bytes"])


def test_a_single_sum_downloads_as_much_in_a_run_as_in_a_mean(tmp_path):
    result = run(rounds=1, clients=3, out=tmp_path, **{"task.steps": 1, "task.hidden": 500})
    mean = secure_mean(np.ones((3, result["parameters"]), np.float32))
    assert result["parameters"] * 18 / 8 < mean.download_bytes
    assert result["download_bytes"] == pytest.approx(mean.download_bytes, rel=0.02)
    assert result["seconds"]["decrypt"] > 0


def test_a_projected_run_counts_the_sums_that_clients_catch_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr("blindsum.sim.runners.training._SAMPLE_SECONDS", 0)
    real, projected = (
        run(scheme="bfv", rounds=3, execution=how, out=tmp_path / how, **FEW)
        for how in ("real", "projected")
    )
    for ours, theirs in ((projected, real), (projected["last_delivery"], real["last_delivery"])):
        assert ours["download_bytes"] == pytest.approx(theirs["download_bytes"], rel=0.03)


def test_the_secagg_benchmark_counts_every_message_in_its_first_figure(monkeypatch):
    """The clock ticks only when a message is sent."""
    transmit, ticks = flower.transmit, []
    monkeypatch.setattr(flower, "transmit", lambda m: ticks.append(1) or transmit(m))
    monkeypatch.setattr("time.process_time", lambda: len(ticks))
    cost = secagg._cost(timed_round("flashe", np.ones((secagg.CLIENTS, 100), np.float32)))
    # Ranges, the upload and the sum: three requests to each client, and three replies.
    assert cost.seconds == pytest.approx(6 * secagg.CLIENTS)


def test_cpu_seconds_charge_each_client_for_every_sum_and_nobody_for_training(
    tmp_path, monkeypatch
):
    """The CPU clock ticks once in applying a sum, and in what must not count."""
    ticks = []

    def ticking(owner, name, seconds):
        work = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: ticks.append(seconds) or work(*a, **k))

    ticking(Model, "advance", 1)
    for owner, name in ((Supervised, "train"), (Supervised, "score"), (flower, "transmit")):
        ticking(owner, name, 1000)
    monkeypatch.setattr("time.process_time", lambda: sum(ticks))
    result = run(rounds=2, clients=4, out=tmp_path, **{"task.steps": 1})
    assert [row["cpu_seconds"] for row in read_rounds(result.folder)] == pytest.approx([0, 4])
    assert result["last_delivery"]["cpu_seconds"] == result["cpu_seconds"] == pytest.approx(4)
    assert ticks.count(1) == 2 and result["source"]["cpu_seconds"] == "measured"
