"""A resumed run loses nothing that is stored, and trains on the data that it began with."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

from blindsum.sim import estimate_costs, report, run, sweep
from blindsum.sim.records import writer
from blindsum.sim.records.reader import Run, read_rounds
from blindsum.sim.reporting.groups import settings_of
from blindsum.tasks import TorchTask
from blindsum.tasks.training.supervised import Supervised

pytestmark = pytest.mark.usefixtures("no_curves")
SMALL = {"clients": 3, "task.steps": 2}
RELEASED = Path(__file__).parents[2] / "released/0.1/runs"
AS_RELEASED = {"clients": 3, "rounds": 3, "device": "cpu", "task.hidden": 3, "task.steps": 4}
AS_RELEASED |= {"scheme.bits": 32, "optimizer": "fedadam"}
INPUTS = np.random.default_rng(0).normal(size=(60, 2))
LABELS = (INPUTS[:, 0] > 0).astype(int)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_table(path, classes=("sick", "well"), inputs=INPUTS):
    columns = {"a": inputs[:, 0], "b": inputs[:, 1], "y": np.array(classes)[LABELS]}
    pd.DataFrame(columns).to_csv(path, index=False)
    return {"task.path": path, "task.label": "y", "clients": 3, "scheme": "plain"}


@pytest.mark.parametrize("rounds", [2, 5])
@pytest.mark.parametrize(
    "settings", [SMALL, {"task": "horizontal_logreg", "scheme": "plain"}], ids=["mean", "flash"]
)
def test_a_finished_run_without_a_checkpoint_is_not_overwritten(tmp_path, settings, rounds):
    done = run(out=tmp_path, rounds=3, **settings)
    (tmp_path / "checkpoint.bin").unlink(missing_ok=True)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"checkpoint.* would overwrite"):
        run(out=tmp_path, rounds=rounds, resume=True, **settings)
    assert run(out=tmp_path, rounds=3, resume=True, **settings) == done
    assert contents(tmp_path) == before


@pytest.mark.parametrize("change", [{"classes": ("yes", "no")}, {"inputs": INPUTS * [1, 10]}])
@pytest.mark.parametrize(("task", "rounds"), [("csv", 2), ("csv", 3), ("horizontal_logreg", 2)])
def test_a_run_does_not_resume_on_a_changed_table(tmp_path, task, rounds, change):
    settings = {"task": task, "out": tmp_path / "run", **write_table(tmp_path / "t.csv")}
    before = contents(run(rounds=2, **settings).folder)
    write_table(tmp_path / "t.csv", **change)
    with pytest.raises(ValueError, match="data has changed"):
        run(rounds=rounds, resume=True, **settings)
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("task", ["csv", "horizontal_logreg"])
def test_a_finished_run_outlives_its_table_and_does_not_pass_for_anothers(tmp_path, task):
    settings = {"task": task, "rounds": 1, "out": tmp_path / "run", "resume": True}
    settings |= write_table(tmp_path / "t.csv")
    done = run(**settings)
    (tmp_path / "t.csv").unlink()
    assert run(**settings) == done
    with pytest.raises(ValueError, match=r"task\.path was"):
        run(**settings | {"task.path": tmp_path / "other.csv"})


def test_a_run_resumes_on_the_same_table_in_another_place(tmp_path):
    first, moved = (write_table(tmp_path / name) for name in ("a.csv", "b.csv"))
    run(task="csv", rounds=1, out=tmp_path / "run", **first)
    runs = [
        run(task="csv", rounds=2, out=tmp_path / name, resume=True, **moved)
        for name in ("run", "whole")
    ]
    resumed, whole = (contents(each.folder) for each in runs)
    assert resumed["model.safetensors"] == whole["model.safetensors"]
    assert resumed["fingerprint.txt"] != whole["fingerprint.txt"]


@pytest.mark.parametrize("dataset", [False, True])
def test_a_torch_task_resumes_on_equal_arrays_and_not_on_one_changed_label(tmp_path, dataset):
    def attempt(labels, rounds):
        pair = torch.tensor(INPUTS).float(), torch.tensor(labels)
        train = Subset(TensorDataset(*pair), range(50)) if dataset else pair
        task = TorchTask(torch.nn.Linear(2, 2), train, (INPUTS, LABELS))
        return run(task=task, clients=3, rounds=rounds, out=tmp_path, resume=True)

    attempt(LABELS, 1)
    assert attempt(LABELS.copy(), 2)["completed_rounds"] == 2
    with pytest.raises(ValueError, match="data has changed"):
        attempt(LABELS ^ (np.arange(60) == 7), 3)


@pytest.mark.parametrize("rounds", [2, 3])
def test_a_run_resumed_on_another_network_has_that_networks_times_throughout(tmp_path, rounds):
    slow = run(rounds=2, out=tmp_path, **SMALL)
    fast = run(rounds=rounds, out=tmp_path, resume=True, network="lan", insecure=True, **SMALL)
    assert (fast["network"], fast.config["network"]) == ("lan", "lan")
    expected = estimate_costs(tmp_path, network="lan")["seconds"][0]
    assert fast["simulated_seconds"] == pytest.approx(expected)
    assert read_rounds(tmp_path)[-1]["simulated_seconds"] == fast["simulated_seconds"]
    assert read_rounds(tmp_path)[1]["simulated_seconds"] < slow["simulated_seconds"]


def test_a_run_that_ends_at_its_checkpoint_keeps_no_later_round(tmp_path, monkeypatch):
    save, train = writer.RunFolder.save, Supervised.train

    def killed(self, arrays, client, round_):
        if round_ == 4:
            raise KeyboardInterrupt
        return train(self, arrays, client, round_)

    settings = SMALL | {"score_every": 3, "resume": True}
    with monkeypatch.context() as patch:
        patch.setattr(Supervised, "train", killed)
        patch.setattr(writer.RunFolder, "save", lambda f, n, state: n > 1 or save(f, n, state))
        with pytest.raises(KeyboardInterrupt):
            run(rounds=9, out=tmp_path / "cut", **settings)
    cut, whole = (run(rounds=1, out=tmp_path / name, **settings) for name in ("cut", "whole"))
    assert (len(read_rounds(cut.folder)), cut.config["rounds"]) == (1, 1)
    assert cut["accuracy"] == whole["accuracy"]
    assert Path(report(tmp_path)).exists()


def test_a_released_run_with_rounds_beyond_its_end_opens_without_them(tmp_path):
    released = RELEASED / "finished"
    rows = shutil.copytree(released, tmp_path / "run") / "rounds.jsonl"
    lines = rows.read_text().splitlines(keepends=True)
    rows.write_text("".join([*lines, lines[-1].replace('"round": 3,', '"round": 4,')]))
    assert len(Run(rows.parent).history) == 3
    assert estimate_costs(tmp_path)["seconds"][0] == estimate_costs(released)["seconds"][0]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({"algorithm": "scaffold"}, "algorithm.name was 'fedavg' and is now 'scaffold'"),
        ({"task.weight_decay": 0.1}, "task.weight_decay was 0.0 and is now 0.1"),
        ({"dropout_at": "any"}, "dropout_at was 'upload'"),
        ({"attack": "scale"}, "attack.name was 'none'"),
    ],
)
def test_an_older_run_does_not_pass_for_one_with_a_later_setting(tmp_path, later, cause):
    folder = shutil.copytree(RELEASED / "finished", tmp_path / "run")
    with pytest.raises(ValueError, match=cause):
        run(out=folder, resume=True, **AS_RELEASED, **later)


def test_an_older_run_shares_a_row_with_todays_of_another_seed(tmp_path):
    today = run(out=tmp_path, seed=1, **AS_RELEASED)
    assert settings_of(Run(RELEASED / "finished")) == settings_of(today)


def linear(bias=True):
    return TorchTask(torch.nn.Linear(2, 2, bias), (INPUTS, LABELS), (INPUTS, LABELS))


def test_a_run_does_not_pass_for_one_whose_function_gets_another_argument(tmp_path):
    settings = {"clients": 3, "rounds": 1, "out": tmp_path, "resume": True}
    run(task={"_target_": f"{__name__}.linear"}, **settings)
    with pytest.raises(ValueError, match=r"task\.bias was not set and is now False"):
        run(task={"_target_": f"{__name__}.linear", "bias": False}, **settings)


def test_a_sweep_of_studies_resumes_and_a_round_counts_only_its_own_exchanges(tmp_path):
    settings = {"task": "csv", "rounds": 3, "out": tmp_path / "runs"}
    settings |= write_table(tmp_path / "t.csv") | {"scheme": "falkor"}
    done = sweep({"seed": [0]}, **settings)
    assert sweep({"seed": [0]}, resume=True, **settings) == done
    counts = done["seed=0"].history.helper_exchanges
    assert counts[1] == counts[2] > 0
