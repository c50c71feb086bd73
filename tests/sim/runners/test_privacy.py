"""`privacy` on `secure_mean`, `run` and the commands."""

import csv
import re
from pathlib import Path

import flwr.app
import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from blindsum.sim import LocalGrid, report, run, secure_mean
from blindsum.sim.cli.main import main
from blindsum.strategies import SecureAggregation, secure_mod
from blindsum.tasks import TorchTask, clipped_gradients

CLIENT = {"unit": "client", "epsilon": 8, "delta": 1e-5, "clip": 0.5}
FALKOR = {"name": "falkor", "open_sum": True}
SMALL_KEY = {"key_bits": 512, "insecure": True}


def updates(count, clients=6):
    """Half of them are within the clip."""
    rows = np.random.default_rng(0).normal(size=(clients, count))
    lengths = np.resize([0.2, 30], clients) / np.linalg.norm(rows, axis=1)
    return (rows * lengths[:, None]).astype(np.float32)


def noise(result, given):
    clipped = given / np.maximum(np.linalg.norm(given, axis=1, keepdims=True) / 0.5, 1)
    return (result.value - clipped.mean(0)) * len(given)


@pytest.mark.parametrize(
    ("scheme", "settings"),
    [(x, {}) for x in ("flashe", "quantized", "committee", "bfv", FALKOR)]
    + [("paillier", SMALL_KEY), ("batchcrypt", SMALL_KEY | {"bits": 24})],
)
def test_every_exact_scheme_opens_the_mean_of_the_clipped_updates(scheme, settings):
    given = updates(200)
    result = secure_mean(given, scheme, privacy=CLIENT | {"epsilon": 1e5}, **settings)
    deviation = 0.5 * result.privacy["noise_multiplier"]
    assert deviation < 0.002
    assert noise(result, given).std() == pytest.approx(deviation, rel=0.3)


@pytest.mark.parametrize(
    ("scheme", "privacy", "drop", "times"),
    [
        ("flashe", {}, (), 1),
        ("flashe", {"honest": 4}, (), 6 / 4),
        ("flashe", {"honest": 4}, (4, 5), 1),
        ("committee", {"honest": 4}, (5,), 5 / 4),
        ("flashe", {"noise": "local"}, (5,), 5),
        ("flashe", {"noise": "central"}, (5,), 1),
        ("committee", {"noise": "central"}, (), 1),
    ],
)
def test_the_opened_sum_has_the_accountants_variance(scheme, privacy, drop, times):
    given = updates(100_000)
    result = secure_mean(given, scheme, drop=drop, privacy=CLIENT | privacy)
    accounted = (0.5 * result.privacy["noise_multiplier"]) ** 2
    assert noise(result, given[: 6 - len(drop)]).var() == pytest.approx(times * accounted, rel=0.03)
    assert result.privacy["epsilon"] == pytest.approx(8, abs=1e-4)
    assert result.privacy["trusts_server"] == (privacy.get("noise") == "central")


@pytest.mark.parametrize("kind", ["distributed", "local", "central"])
def test_two_runs_with_one_seed_get_unrelated_noise(kind):
    given, privacy = updates(5000), CLIENT | {"noise": kind}
    noises = [noise(secure_mean(given, seed=0, privacy=privacy), given) for _ in range(2)]
    assert abs(np.corrcoef(noises)[0, 1]) < 0.08


def test_an_upload_takes_20_bits_a_value_with_no_padding():
    result = secure_mean(updates(2**16 + 1, 10), privacy=CLIENT)
    assert result.upload_bytes / (2**16 + 1) < 2.53


def test_buffers_and_counts_are_withheld():
    given = [{"w": x, "bn.running_mean": x, "steps": np.array(7)} for x in updates(50)]
    with pytest.warns(RuntimeWarning, match="zeros for 'bn.running_mean', 'steps'"):
        result = secure_mean(given, privacy=CLIENT)
    assert result.value["w"].any() and not result.value["bn.running_mean"].any()
    assert (result.value["steps"], result.clipped) == (0, None)


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (updates(9), {"weights": range(1, 7)}, "withholds weights"),
        (updates(9), {"drop": [0], "privacy": CLIENT | {"honest": 6}}, "too little noise"),
        (updates(9), {"privacy": CLIENT | {"unit": "row"}}, "sees no rows"),
        (updates(9), {"privacy": "client"}, "must be a mapping"),
        (updates(9) * np.nan, {}, "client 0.*NaN"),
    ],
)
def test_secure_mean_refuses_by_name(given, settings, message):
    with pytest.raises(ValueError, match=message):
        secure_mean(given, **{"privacy": CLIENT} | settings)


def test_a_sweep_over_epsilon_shows_it_everywhere(tmp_path, capsys):
    settings = ["privacy=client", "clients=3", "rounds=2", "task.steps=1", f"out={tmp_path}"]
    assert main(["run", "-m", "privacy.epsilon=1,4", *settings]) == 0
    printed = capsys.readouterr()
    assert "4 (client)" in printed.out
    assert "will drown the signal" in printed.err
    assert (tmp_path / "epsilon.png").read_bytes().startswith(b"\x89PNG")
    assert "against epsilon" in report(tmp_path).read_text()
    with (tmp_path / "report/results.csv").open() as file:
        spent = [float(row["epsilon"]) for row in csv.DictReader(file)]
    assert spent == pytest.approx([1, 4], abs=1e-4)
    again = {"privacy": CLIENT | {"epsilon": 1, "clip": 1.0}, "clients": 3, "task.steps": 1}
    again |= {"out": tmp_path / "privacy.epsilon=1", "resume": True}
    done = run(rounds=2, **again)
    assert (done["privacy"]["unit"], done["privacy"]["delta"]) == ("client", 1e-5)
    assert 0 < done.history["epsilon"][0] < done.history["epsilon"][1] == done["privacy"]["epsilon"]
    assert done["clipped"] is None and "train_metrics.loss" not in done.history
    with pytest.raises(ValueError, match="rounds was 2 and is now 3"):
        run(rounds=3, **again)


def rows(count=60):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(count, 4, generator=generator) * torch.rand(count, 1, generator=generator)
    return inputs, (inputs[:, 0] > 0).long()


def one_by_one(model, inputs, targets, clip):
    total = 0
    for x, y in zip(inputs, targets, strict=True):
        loss = nn.functional.cross_entropy(model(x[None]), y[None])
        gradient = nn.utils.parameters_to_vector(torch.autograd.grad(loss, model.parameters()))
        total += gradient * min(1, clip / gradient.norm()) if gradient.isfinite().all() else 0
    return total


def test_clipped_gradients_are_those_of_one_row_at_a_time():
    model, (inputs, targets) = (
        nn.Sequential(nn.Linear(4, 5), nn.ELU(1, True), nn.Linear(5, 2)),
        rows(),
    )
    inputs[7] = torch.nan

    def losses(batch):
        return nn.functional.cross_entropy(model(inputs[batch]), targets[batch], reduction="none")

    config = {"privacy-clip": 1.0, "privacy-sampling": 1.0}
    sums, metrics = clipped_gradients(model.eval(), losses, 60, config)
    found = nn.utils.parameters_to_vector(sums.values())
    assert torch.allclose(found, one_by_one(model, inputs, targets, 1.0), atol=1e-4)
    assert metrics == config and not model.training and model[1].inplace
    assert vars(model[0]).keys() == vars(nn.Linear(1, 1)).keys()


def test_rows_are_sampled_in_secret_at_the_rate():
    model, samples = nn.Linear(1, 1), []

    def losses(batch):
        samples.append(set(batch.tolist()))
        return model(torch.ones(len(batch), 1))[:, 0]

    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        clipped_gradients(model, losses, 40_000, {"privacy-clip": 1, "privacy-sampling": 0.25})
    assert len(samples[0]) == pytest.approx(10_000, rel=0.06)
    assert len(samples[0] & samples[1]) == pytest.approx(2500, rel=0.12)


def test_a_round_under_row_is_a_step_of_dp_sgd_on_the_pooled_rows(tmp_path):
    from safetensors.torch import load_file

    model, data = nn.Linear(4, 2), rows()
    privacy = {"unit": "row", "epsilon": 1e5, "clip": 0.6, "sampling": 1}
    task = TorchTask(model, data, data, lr=3.0, batch_size=20)
    run(task=task, clients=3, rounds=1, privacy=privacy, out=tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    found = torch.cat([saved["weight"].flatten(), saved["bias"]])
    start = nn.utils.parameters_to_vector(model.parameters())
    assert torch.allclose(found, start - 3 * one_by_one(model, *data, 0.6) / 60, atol=1e-3)


def test_the_manuals_flower_app_learns():
    page = (Path(__file__).parents[3] / "docs/privacy.md").read_text("utf-8")
    app, (inputs, targets) = ClientApp(mods=[secure_mod]), rows(600)
    names = vars(flwr.app) | {"SecureAggregation": SecureAggregation, "FedAvg": FedAvg, "app": app}
    names |= {"make_model": lambda: nn.Linear(4, 2), "cross_entropy": nn.functional.cross_entropy}
    names["load_rows"] = lambda context: [
        x[context.node_config["partition-id"] :: 3] for x in (inputs, targets)
    ]
    exec(re.search(r"(?s)```python\n(from blindsum.tasks.*?)```", page)[1], names)
    initial = flwr.app.ArrayRecord({"weight": torch.zeros(2, 4), "bias": torch.zeros(2)})
    with LocalGrid(app, 3) as grid:
        model = names["strategy"].start(grid, initial, 8).arrays.to_torch_state_dict()
    assert (nn.functional.linear(inputs, **model).argmax(1) == targets).float().mean() > 0.7


class Centred(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs - inputs.mean(0))


class Running(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs.cumsum(0))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (nn.Sequential(nn.BatchNorm1d(4, affine=False), nn.Linear(4, 2)), {}, "BatchNorm mixes"),
        (lambda: Centred(4, 2), {}, "does not mix the rows"),
        (lambda: Running(4, 2), {}, "does not mix the rows"),
        (nn.Linear(4, 2), {"task.momentum": 0.9}, "Set task.momentum=0"),
        (nn.Linear(4, 2), {"privacy.honest": 11}, "a round has 10 clients"),
    ],
)
def test_row_refuses_what_it_cannot_bound(model, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(task=TorchTask(model, rows(), rows()), privacy="row", out=tmp_path / "a", **settings)
    assert not (tmp_path / "a").exists()


def test_a_studys_statistics_and_the_cross_silo_tasks_are_refused(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{n * 0.37},{n % 2}\n" for n in range(100)))
    with pytest.raises(ValueError, match="a study's statistics"):
        run(task={"name": "csv", "path": path, "label": "y"}, privacy="client", out=tmp_path / "a")
    with pytest.raises(ValueError, match="privacy does not cover task=psi"):
        run(task="psi", privacy="row", out=tmp_path / "b")
