"""Drop-outs at any exchange of a run, and what serving costs."""

import json

import numpy as np
import pytest

from blindsum.sim import run
from blindsum.sim.cost import Network, with_running_totals, with_total
from blindsum.sim.engine import Simulation
from blindsum.sim.records import find_runs
from blindsum.sim.reporting.groups import studies
from blindsum.strategies.protocol import Model, registry
from blindsum.strategies.scheme import ConfigError, Layout, PublicParameters
from blindsum.tasks.interface import Trained

pytestmark = pytest.mark.usefixtures("no_curves")
SMALL = {"clients": 6, "device": "cpu", "task.epochs": 1, "task.batch_size": 256}


def model(summary):
    return (summary.folder / "model.safetensors").read_bytes()


def test_the_exchange_decides_whether_a_drop_out_is_in_the_sum(tmp_path):
    def trained(name, **settings):
        return run(scheme="committee", rounds=2, out=tmp_path / name, **SMALL, **settings)

    steady, usual = trained("steady"), trained("usual", dropout=0.25)
    assert model(steady) != model(usual)
    assert model(trained("upload", dropout=0.25, dropout_at=3)) == model(usual)
    assert model(trained("late", dropout=0.25, dropout_at=4)) == model(steady)


def test_any_is_drawn_alike_after_a_resume(tmp_path, monkeypatch):
    drawn, real = [], Simulation.before_round

    def note(simulation, request):
        real(simulation, request)
        if simulation._terms.layout.count > 32:
            drawn.append(simulation._leaving)

    monkeypatch.setattr(Simulation, "before_round", note)
    settings = {"scheme": "committee", "dropout": 0.3, "dropout_at": "any", **SMALL}
    whole = run(rounds=6, out=tmp_path / "whole", **settings)
    run(rounds=2, out=tmp_path / "parts", **settings)
    assert model(run(rounds=6, out=tmp_path / "parts", resume=True, **settings)) == model(whole)
    assert drawn[:6] == drawn[6:]
    assert {at for leaving in drawn for at in leaving.values()} == {1, 2, 3, 4}


@pytest.mark.parametrize("at", [0, -1, 1.5, True, "late", None, 3])
def test_a_moment_that_no_round_has_is_refused_before_a_folder_is_made(at, tmp_path):
    with pytest.raises(ConfigError, match="dropout_at"):
        run(scheme="flashe", dropout=0.1, dropout_at=at, out=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


def test_a_run_from_before_the_setting_is_grouped_with_those_at_its_default(tmp_path):
    for seed in (0, 1):
        run(scheme="plain", rounds=1, seed=seed, out=tmp_path / str(seed), **SMALL)
    old = tmp_path / "0/config.yaml"
    old.write_text(old.read_text().replace("dropout_at: upload\n", ""))
    assert "dropout_at" not in old.read_text()
    summary = json.loads((path := tmp_path / "0/summary.json").read_text())
    summary["versions"]["blindsum"] = "0.1.0"
    path.write_text(json.dumps(summary))
    (study,) = studies(find_runs(tmp_path))
    assert [len(group.runs) for group in study.groups] == [2]


def one_round(leaving, sampled=6, **settings):
    zeros, results = {"w": np.zeros(8, np.float32)}, []
    terms = PublicParameters(Layout.of(zeros), 6)

    def train(arrays, client, round_):
        return Trained({"w": arrays["w"] + np.float32(client + 1)}, 1.0, {})

    simulation = Simulation(registry.build("committee", settings), terms, train, sampled, False)
    simulation.run(Model.of(terms.layout, zeros), range(1, 2), results.append, lambda _: leaving)
    assert not results[0].outcome.skipped
    return results[0]


def test_a_repeated_request_counts_in_exchanges_bytes_and_time():
    calm, enough, repeated = (one_round(dict.fromkeys(range(lost), 4)) for lost in (0, 1, 2))
    assert [result.exchanges for result in (calm, enough, repeated)] == [4, 4, 5]
    assert enough.usage.sent[0] < calm.usage.sent[0] == pytest.approx(repeated.usage.sent[0], abs=9)
    assert repeated.usage.received[0] > calm.usage.received[0] - 9 > enough.usage.received[0]
    row = {"asked": 6, **with_total(repeated.usage.figures(6, range(6)))}
    network = Network.load("wan40")
    four, five = (
        with_running_totals([row | {"exchanges": n}], network, 6, 0)[0]["simulated_seconds"]
        for n in (4, 5)
    )
    assert five - four == pytest.approx(2 * network.site(0).latency_ms / 1000)


def test_a_member_that_was_not_sampled_is_charged_for_serving():
    result = one_round({}, sampled=3)
    usage, summed = result.usage, result.outcome.summed
    figures, idle = usage.figures(3, summed), set(range(6)) - set(summed)
    assert len(idle) == 3
    assert all(usage.sent[member] for member in idle)
    assert 3 * figures["upload_bytes"] == pytest.approx(usage.sent.total())
    assert 3 * figures["download_bytes"] == pytest.approx(usage.received.total())
    usage.seconds[min(idle), "aggregate"] += 100
    assert usage.figures(3, summed)["seconds"]["helpers"] > 100
