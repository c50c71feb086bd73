import sys

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from blindsum.sim import compare, run
from blindsum.sim.cli.main import main
from blindsum.sim.config.composition import compose
from blindsum.sim.config.plan import Plan
from blindsum.tasks import TorchTask

pytestmark = pytest.mark.usefixtures("no_curves")
X = np.random.default_rng(0).normal(size=(120, 4))
Y = (X[:, 0] > 0).astype(np.int32)
MODULE = """
import torch
from blindsum.tasks import TorchTask

def build(width, seed):
    x = torch.randn(30, 2)
    data = (x, (x[:, 0] > 0).long())
    model = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.Linear(width, 2))
    return TorchTask(model, [data] * 3, data, lr=0.25, name=f"seed{seed}")
"""


def test_a_round_is_the_weighted_mean_of_the_sites_gradient_steps(tmp_path):
    model, y = nn.Linear(4, 1), X @ [1, 2, 3, 4]
    sites = {str(a): (X[a:b], y[a:b]) for a, b in [(0, 10), (10, 40), (40, 120)]}
    mae = {"mae": lambda outputs, targets: (outputs - targets).abs().mean()}
    task = TorchTask(model, sites, (X, y), metrics=mae, batch_size=120, lr=0.1)
    result = run(task=task, rounds=1, out=tmp_path)
    weight, bias = (tensor.detach().numpy() for tensor in model.parameters())
    error = X @ weight[0] + bias - y
    weight, bias = weight - 0.2 * error @ X / 120, bias - 0.2 * error.mean()
    assert np.allclose(load_file(tmp_path / "model.safetensors")["weight"], weight, atol=1e-3)
    assert result["metrics"]["mae"] == pytest.approx(abs(X @ weight[0] + bias - y).mean(), 1e-3)
    assert (result["accuracy"], result["clients"]) == (None, 3)
    stored = yaml.safe_load((tmp_path / "config.yaml").read_text())["task"]
    assert all(isinstance(value, str | int | float | None) for value in stored.values())
    assert stored["batch_size"] == 120


def test_frozen_tensors_stay_at_home_and_the_saved_model_is_whole(tmp_path):
    model = nn.Sequential(nn.Linear(4, 500), nn.Linear(500, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    model[:2].requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    data = TensorDataset(torch.tensor(X).float(), torch.tensor(Y))
    task = TorchTask(model, data, data, batch_size=20)
    runs = compare(task=task, schemes=["quantized", "flashe"], clients=3, rounds=2, out=tmp_path)
    clear, secure = (load_file(r.folder / "model.safetensors") for r in runs.values())
    assert all(torch.equal(clear[name], secure[name]) for name in before)
    assert all(torch.equal(before[name], t) for name, t in model.state_dict().items())
    assert torch.equal(secure["1.weight"], before["1.weight"])
    assert not torch.equal(secure["3.weight"], before["3.weight"])
    assert secure["2.num_batches_tracked"] == 4
    assert runs["flashe"]["parameters"] == 34
    assert runs["flashe"]["upload_bytes"] < 4000
    model.load_state_dict(secure, strict=True)


def test_a_target_in_the_working_folder_serves_every_entry_point(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "own_study.py").write_text(MODULE)
    (tmp_path / "configs/task").mkdir(parents=True)
    (tmp_path / "configs/task/mine.yaml").write_text(
        "defaults: [own]\n_target_: own_study.build\nwidth: 3\nseed: ${seed}\n"
    )
    assert main(["run", "task=mine", "seed=7", "rounds=1", "out=a"]) == 0
    assert main(["compare", "task=mine", "schemes=[flashe]", "seed=7", "rounds=1", "out=b"]) == 0
    result = run(task="mine", seed=7, rounds=1, out="c")
    models = {(tmp_path / out / "model.safetensors").read_bytes() for out in ("a", "b/flashe", "c")}
    assert len(models) == 1
    assert (result["task"], result["clients"], result.config["task"]["lr"]) == ("seed7", 3, 0.25)
    given = {"_target_": "own_study.build", "width": 2, "seed": 0, "lr": 0.5}
    assert Plan.of(compose([], {"task": given})).task().parameters == 12
    with pytest.raises(ValueError, match=r"do not fit own_study\.build.*depth"):
        run(task={**given, "depth": 1})
    with pytest.raises(ValueError, match="cannot be imported"):
        run(task={"_target_": "own_study.built"})
    with pytest.raises(ValueError, match="settings are stored"):
        run(task={**given, "width": X})


def test_faults_in_the_data_and_the_settings_come_in_one_list(tmp_path):
    holed = np.where(np.arange(120)[:, None] == 7, np.nan, X)
    sites = [(X[:0], Y[:0]), (holed, Y), (X, Y[:5]), DataLoader(range(3))]
    task = TorchTask(nn.Linear(4, 2), sites, (X, Y))
    with pytest.raises(ValueError, match="5 problems") as caught:
        run(task=task, scheme="paillier", sparsity=0.5, out=tmp_path / "run")
    for part in ("sparsity=0", "train[0] has no rows", "row 7", "5 targets", ".dataset"):
        assert part in str(caught.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (nn.Linear(4, 2), "must give a blindsum.tasks.TorchTask"),
        (TorchTask(nn.Linear(4, 2), [(X, Y), (X[:, :3], Y), (X, Y)], (X, Y)), r"on train\[1\]:"),
        (TorchTask(nn.Linear(4, 2).requires_grad_(False), (X, Y), (X, Y)), "nothing to train"),
        (TorchTask(nn.Linear(4, 2), (X, Y * 1.0), (X, Y * 1.0)), "classes must be integers"),
        (TorchTask(nn.Linear(4, 1), (X, Y), (X, Y)), "needs loss="),
        (TorchTask(nn.Linear(4, 2), (X, Y), (X, Y), lr=-1), "task.lr must be"),
    ],
)
def test_a_task_that_cannot_train_is_refused_with_the_cause(task, message):
    with pytest.raises(ValueError, match=message):
        Plan.of(compose([], {"task": task})).task()


def test_an_own_accuracy_replaces_the_built_in_one_unless_it_is_no_share(tmp_path):
    def scored(value):
        task = TorchTask(nn.Linear(4, 2), (X, Y), (X, Y), metrics={"accuracy": lambda *_: value})
        return run(task=task, scheme="plain", clients=3, rounds=1, out=tmp_path / str(value))

    assert scored(0.125)["accuracy"] == 0.125
    with pytest.raises(ValueError, match=r"accuracy gave 12\.5"):
        scored(12.5)
