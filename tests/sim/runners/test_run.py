import json
import os
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from blindsum.sim import load_runs, run
from blindsum.sim.records import writer
from blindsum.sim.records.reader import read_rounds
from blindsum.tasks.builtin import digits
from blindsum.tasks.models.networks import mlp
from blindsum.tasks.training.supervised import Supervised

SMALL = {"clients": 5, "rounds": 3, "task.epochs": 1, "task.batch_size": 64}


def model_bytes(result):
    return (result.folder / "model.safetensors").read_bytes()


def fail_in_round(monkeypatch, bad_round, error):
    train = Supervised.train

    def failing(self, arrays, client, round_):
        if round_ == bad_round:
            raise error
        return train(self, arrays, client, round_)

    monkeypatch.setattr(Supervised, "train", failing)


def test_a_run_folder_holds_the_promised_files_and_keys(tmp_path):
    result = run(out=tmp_path, **SMALL)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary == dict(result)
    assert (summary["format"], summary["status"], summary["insecure"]) == (1, "finished", [])
    assert summary["parameters"] == 64 * 32 + 32 + 32 * 10 + 10
    assert all(
        summary["seconds"][stage] > 0 for stage in ("train", "encrypt", "aggregate", "decrypt")
    )
    assert {summary["source"][key] for key in ("accuracy", "upload_bytes", "seconds")} == {
        "measured"
    }
    assert summary["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert list(result.history["round"]) == [1, 2, 3]
    assert result.config["scheme"]["bits"] == 16
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_reported_accuracy_is_that_of_the_saved_model(tmp_path):
    result = run(out=tmp_path, **SMALL)
    model = mlp(64, 32, 10)
    saved = load_file(tmp_path / "model.safetensors")
    model.load_state_dict({name: torch.tensor(array) for name, array in saved.items()})
    images, labels = digits.load_digits(return_X_y=True)
    predicted = model(torch.tensor(images[::5] / 16).float()).argmax(1).numpy()
    assert result["accuracy"] == np.mean(predicted == labels[::5]) > 0.3


@pytest.mark.parametrize(
    "settings",
    [
        {"partition": {"name": "dirichlet", "alpha": 0.1}},
        {"clients": 10, "participation": 0.5, "dropout": 0.2, "rounds": 12},
        {"optimizer": "fedadam"},
        {"recipe": "gradient"},
    ],
    ids=["skewed", "sampled", "fedadam", "gradient"],
)
def test_flashe_trains_the_very_model_that_quantized_does(tmp_path, settings):
    first, second = (
        run(scheme=s, out=tmp_path / s, **SMALL | settings) for s in ("flashe", "quantized")
    )
    assert model_bytes(first) == model_bytes(second)
    assert list(first.history["summed"]) == list(second.history["summed"])


def test_the_seed_fixes_dropouts_alike_for_all_schemes(tmp_path):
    settings = SMALL | {"clients": 8, "dropout": 0.3, "rounds": 5}
    plain, flashe = (run(scheme=s, out=tmp_path / s, **settings) for s in ("plain", "flashe"))
    assert list(plain.history["summed"]) == list(flashe.history["summed"])
    assert min(plain.history["summed"]) < 8
    for name, weights in load_file(plain.folder / "model.safetensors").items():
        assert np.allclose(weights, load_file(flashe.folder / "model.safetensors")[name], atol=1e-3)
    assert model_bytes(run(seed=1, out=tmp_path / "other", **settings)) != model_bytes(flashe)


def test_a_skipped_round_says_so_and_changes_nothing(tmp_path, capsys):
    result = run(out=tmp_path, **SMALL | {"clients": 3, "dropout": 0.2})
    rows = read_rounds(tmp_path)
    assert "min_clients is 3" in rows[1]["skipped"]
    assert rows[1]["metrics"] == rows[0]["metrics"]
    assert result["skipped_rounds"] == sum(bool(row["skipped"]) for row in rows)
    assert "round 2 is skipped" in capsys.readouterr().err


@pytest.mark.parametrize("scheme", ["plain", "flashe"])
def test_bytes_are_the_payload_and_a_small_header(tmp_path, scheme):
    result = run(scheme=scheme, out=tmp_path, **SMALL | {"task.hidden": 1000})
    payload = result["parameters"] * (4 if scheme == "plain" else 19 / 8)
    assert payload < result["upload_bytes"] < payload + 2500
    assert payload < result["download_bytes"] < payload + 2500


def test_clipped_values_are_counted(tmp_path):
    assert run("scheme.clip=1e-3", out=tmp_path, **SMALL)["clipped"] > 1000


@pytest.mark.parametrize("scheme", ["plain", "flashe"])
def test_an_interrupted_run_resumes_to_the_undisturbed_model(tmp_path, monkeypatch, scheme):
    settings = SMALL | {"scheme": scheme, "rounds": 5, "optimizer": "fedyogi", "participation": 0.8}
    whole = run(out=tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        fail_in_round(patch, 4, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            run(out=tmp_path / "cut", **settings)
    (cut,) = load_runs(tmp_path / "cut").to_dict("records")
    assert (cut["status"], cut["completed_rounds"]) == ("interrupted", 3)
    resumed = run(out=tmp_path / "cut", resume=True, **settings)
    assert model_bytes(resumed) == model_bytes(whole)
    assert list(resumed.history["accuracy"]) == list(whole.history["accuracy"])


def test_resume_skips_a_finished_run_and_extends_a_shorter_one(tmp_path, monkeypatch):
    run(out=tmp_path / "a", **SMALL | {"rounds": 2})
    longer = run(out=tmp_path / "a", resume=True, **SMALL)
    assert model_bytes(longer) == model_bytes(run(out=tmp_path / "b", **SMALL))
    fail_in_round(monkeypatch, 3, AssertionError("trained again"))
    assert run(out=tmp_path / "a", resume=True, **SMALL) == longer


def test_a_run_never_overwrites_another(tmp_path):
    run(out=tmp_path, **SMALL)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for settings, cause in [
        ({}, "already holds"),
        ({"resume": True, "seed": 1}, "seed was 0 and is now 1"),
        ({"resume": True, "rounds": 2}, "has done 3 rounds"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(out=tmp_path, **SMALL | settings)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_runs_with_no_folder_each_get_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({writer.fresh_folder() for _ in range(3)}) == 3
    assert run(**SMALL).folder.parent.name == "outputs"
    assert len(load_runs()) == 1


def test_a_damaged_checkpoint_is_an_error_and_not_a_model(tmp_path):
    run(out=tmp_path, **SMALL)
    data = bytearray((tmp_path / "checkpoint.bin").read_bytes())
    data[-100] ^= 1
    (tmp_path / "checkpoint.bin").write_bytes(data)
    with pytest.raises(ValueError, match=r"checkpoint\.bin: it is damaged"):
        run(out=tmp_path, resume=True, **SMALL | {"rounds": 4})


def test_a_full_disk_is_a_clear_error_that_leaves_the_checkpoint_whole(tmp_path, monkeypatch):
    run(out=tmp_path / "a", **SMALL | {"rounds": 2})
    checkpoint, fsync = (tmp_path / "a/checkpoint.bin").read_bytes(), os.fsync

    def full(handle):
        if (tmp_path / "a/.checkpoint.bin.partial").exists():
            raise OSError(28, "No space left on device")
        fsync(handle)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"Cannot write .*checkpoint\.bin: No space left"):
            run(out=tmp_path / "a", resume=True, **SMALL)
    assert (tmp_path / "a/checkpoint.bin").read_bytes() == checkpoint
    resumed = run(out=tmp_path / "a", resume=True, **SMALL)
    assert model_bytes(resumed) == model_bytes(run(out=tmp_path / "b", **SMALL))


def test_divergence_names_the_client_and_marks_the_run_failed(tmp_path):
    with pytest.raises(ValueError, match=r"client 0: .* holds NaN or infinity"):
        run("task.lr=1e30", out=tmp_path, **SMALL)
    assert list(load_runs(tmp_path)["status"]) == ["failed"]


@pytest.mark.parametrize("scheme", ["paillier", "batchcrypt", "bfv", "ckks"])
def test_a_projected_run_has_the_real_ones_bytes_and_says_that_it_is_projected(
    tmp_path, monkeypatch, scheme
):
    monkeypatch.setattr("blindsum.sim.runners.training._SAMPLE_SECONDS", 0)
    settings = SMALL | {"scheme": scheme, "clients": 3, "rounds": 2, "task.hidden": 200}
    real = run(out=tmp_path / "real", **settings)
    projected = run(out=tmp_path / "projected", execution="projected", **settings)
    assert projected["sample"] < projected["parameters"] / 2
    for key in ("upload_bytes", "download_bytes"):
        assert projected[key] == pytest.approx(real[key], rel=0.02)
        assert (projected["source"][key], real["source"][key]) == ("projected", "measured")
    assert projected["cpu_seconds"] is None and real["cpu_seconds"] > 0
    if scheme == "ckks":
        assert projected["source"]["accuracy"] == "projected"
    else:
        assert model_bytes(projected) == model_bytes(real)


def test_a_sample_grows_to_the_whole_model_if_there_is_time(tmp_path, monkeypatch):
    monkeypatch.setattr("blindsum.sim.runners.training._SAMPLE_SECONDS", 1e6)
    settings = SMALL | {"clients": 3, "rounds": 1, "task.hidden": 200}
    projected = run(scheme="bfv", execution="projected", out=tmp_path, **settings)
    assert projected["sample"] == projected["parameters"]


def test_a_long_real_run_starts_with_an_estimate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("blindsum.sim.runners.training._SAMPLE_SECONDS", 0)
    fail_in_round(monkeypatch, 1, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        run(scheme="paillier", out=tmp_path, **SMALL | {"rounds": 5000})
    assert "the cipher will take about" in capsys.readouterr().err


def test_a_cipher_too_slow_to_sample_is_estimated_from_its_declared_pace(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("blindsum.sim.runners.training.Projection", None)
    monkeypatch.setattr(
        "blindsum.strategies.schemes.flhhe.Dealer", Mock(side_effect=KeyboardInterrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        run(scheme="flhhe", out=tmp_path, **SMALL | {"scheme.output": "ckks", "rounds": 100})
    assert "the cipher will take roughly" in capsys.readouterr().err
