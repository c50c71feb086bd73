"""`scheme=module.Class`, for a module that lies in the working folder."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from blindsum.sim import check_scheme, compare, load_runs, run, secure_mean
from blindsum.sim.cli.main import main
from blindsum.sim.conformance import suite
from blindsum.sim.records.reader import Run
from blindsum.strategies.protocol import registry

pytestmark = pytest.mark.usefixtures("no_curves")
EXAMPLE = Path(__file__).parents[3] / "examples/pairwise_masks/pairwise.py"
OWN = "masks.Pairwise"
SMALL = ["clients=3", "rounds=1", "task.epochs=1", "task.batch_size=256", "device=cpu"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path / "masks.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    monkeypatch.setattr(registry, "_adopted", {})
    yield
    sys.modules.pop("masks", None)


def test_bench_round_times_it_beside_a_built_in_scheme(capsys):
    assert main(["bench", "round", f"schemes=[plain,{OWN}]", "--quick", "dropout=0.2"]) == 0
    assert "pairwise" in capsys.readouterr().out.partition("A whole round")[2]


def test_it_runs_and_resumes_and_its_run_is_read_without_the_module(capsys):
    command = ["run", f"scheme={OWN}", "scheme.clip=8", "out=one", *SMALL]
    assert main(command) == 0
    assert main([*command, "rounds=2", "resume=true"]) == 0
    assert (Run("one")["rounds"], Run("one").config["scheme"]["clip"]) == (2, 8)
    Path("masks.py").unlink()
    del sys.modules["masks"], registry._adopted["pairwise"]
    capsys.readouterr()
    assert main(["cost", "one"]) == 0
    assert "mean round" in capsys.readouterr().out
    assert main(["report", "one", "out=page"]) == 0
    assert "pairwise" in next(Path("page").glob("*.html")).read_text()


def test_it_is_swept_and_compared():
    assert main(["run", "-m", f"scheme=plain,{OWN}", "out=a", *SMALL]) == 0
    assert sorted(load_runs("a")["scheme"]) == ["pairwise", "plain"]
    assert main(["run", "-m", "scheme=masks:Pairwise", "scheme.clip=4,8", "out=b", *SMALL]) == 0
    assert Run("b/scheme.clip=4").config["scheme"]["clip"] == 4
    assert main(["compare", f"schemes=[plain,{OWN}]", "scheme.clip=4", "out=c", *SMALL]) == 0
    assert Run("c/pairwise").config["scheme"]["clip"] == 4


@pytest.mark.parametrize("choice", [OWN, f"scheme={OWN}"])
def test_it_is_listed_with_its_settings(choice, capsys):
    assert main(["list", choice, "scheme.clip=12.5"]) == 0
    printed = capsys.readouterr().out
    assert "X25519" in printed
    assert "12.5" in printed


def test_it_is_checked(monkeypatch):
    monkeypatch.setattr(suite.Suite, "run", lambda self: self.scheme)
    assert check_scheme(OWN, clip=2).clip == 2


def test_secure_mean_takes_it():
    result = secure_mean([np.array([x, 9.0]) for x in (1.0, 2.0, 6.0)], OWN, clip=8)
    assert (result.value.tolist(), result.clipped) == ([3, 8], 3)


def test_run_and_compare_take_it_from_python():
    first = run(f"scheme={OWN}", "scheme.clip=4", *SMALL, out="a")
    second = run(*SMALL, scheme=OWN, out="b", **{"scheme.clip": 4})
    (third,) = compare(*SMALL, schemes=[{"name": OWN, "clip": 4}], out="c").values()
    assert first.config["scheme"] == second.config["scheme"] == third.config["scheme"]


def test_ray_trains_the_same_model_with_it():
    pytest.importorskip("ray")
    for engine in ("local", "ray"):
        assert main(["run", f"scheme={OWN}", f"engine={engine}", f"out={engine}_run", *SMALL]) == 0
    ours, theirs = (Path(f"{e}_run/model.safetensors").read_bytes() for e in ("local", "ray"))
    assert ours == theirs


@pytest.mark.parametrize("command", ["run", "run -m", "check", "list"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scheme=mask.Pairwise"], "No module named 'mask'"),
        (["scheme=masks.Pair"], "no attribute 'Pair'"),
        (["scheme=masks.Client"], "not a subclass"),
        ([f"scheme={OWN}", "scheme.clap=1"], "Did you mean 'clip'"),
    ],
)
def test_a_mistake_is_named(command, arguments, message, capsys):
    assert main([*command.split(), *arguments]) == 2
    assert message in capsys.readouterr().err
