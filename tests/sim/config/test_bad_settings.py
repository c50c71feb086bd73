"""Settings that cannot be used end in status 2 and their cause."""

import pytest

from blindsum.sim import load_runs
from blindsum.sim.cli.main import main
from blindsum.sim.cost.network import Network

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 15))
FILES = {
    "latin": ("# Köln\ndefaults: [digits]".encode("latin-1"), "Save it as UTF-8"),
    "wide": ("defaults: [digits]".encode("utf-16"), "Save it as UTF-8"),
    "list": (b"- digits", "must be a mapping"),
    "number": (b"3", "must be a mapping"),
    "deep": (b"a: " + b"[" * 3000 + b"]" * 3000, "nested too deeply"),
    "fairly deep": (b"a: " + b"[" * 150 + b"]" * 150, "nested too deeply"),
    "aliases": (BOMB.encode(), "aliases"),
    "own alias": (b"a: &a [*a]", "aliases"),
    "own default": (b"defaults: [mine]", "include themselves"),
    "defaults": (b"defaults: 3", "defaults must be a list"),
    "tag": (b"a: !!bool x", "mine.yaml"),
    "null key": (b"null: 3", "mine.yaml"),
    "no hidden": (b"name: digits", "task.hidden is missing"),
    "no mapping": (b"# @package _global_\ntask: 3", "task must be a mapping"),
}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_a_bad_task_file_exits_with_2_and_its_cause(tmp_path, capsys, name):
    content, cause = FILES[name]
    (tmp_path / "configs/task").mkdir(parents=True)
    (tmp_path / "configs/task/mine.yaml").write_bytes(content)
    assert main(["run", "task=mine"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("~clients", "clients is missing"),
        ("~scheme", "scheme is missing"),
        ("~task.hidden", "task.hidden is missing"),
        ("partition=dirichlet ~partition.alpha", "partition.alpha is missing"),
        ("task=psi scheme=plain ~task.id", "task.id is missing"),
        ("task.hidden=10000000000", "task.hidden must be"),
        ("task.threads=10000000000", "task.threads must be"),
        ("-m out=s/${seed} seed=0,1", "one folder for the whole sweep"),
        ("-m out=a,b", "one folder for the whole sweep"),
        ("-m out=s seed=range(0,1,0)", "must not be zero"),
    ],
)
def test_a_bad_setting_exits_with_2_and_its_cause(tmp_path, capsys, line, cause):
    assert main(["run", *line.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_model_too_large_to_build_exits_with_2(capsys, monkeypatch):
    import torch

    monkeypatch.setattr("blindsum.tasks.builtin.digits.mlp", lambda *_: torch.empty(2**55))
    assert main(["run"]) == 2
    assert "do not fit in memory" in capsys.readouterr().err


def test_a_sweeps_folder_may_be_an_interpolation(tmp_path, capsys):
    small = ["clients=3", "rounds=1", "task.steps=1"]
    assert main(["run", "-m", "out='s ${clients}/${now:%f}'", "seed=0,1", *small]) == 0
    (folder,) = (tmp_path / "s 3").iterdir()
    assert len(load_runs(folder)) == 2
    assert f"Runs: s 3/{folder.name}" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Köln", "é", "5 €", "São Paulo"])
def test_a_file_that_is_not_utf_8_is_read_with_a_warning(tmp_path, caplog, name, encoding):
    links = "up_mbit: 1, down_mbit: 1"
    text = f"server: {{{links}}}\nsites: [{{{links}, name: {name}}}]"
    (tmp_path / "sites.yaml").write_bytes(text.encode(encoding))
    assert Network.load("sites.yaml").site(0).name == name
    assert ("sites.yaml is not UTF-8" in caplog.text) == (encoding != "utf-8")
