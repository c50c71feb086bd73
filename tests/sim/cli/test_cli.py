import json
import subprocess
import sys

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from blindsum.sim import load_runs
from blindsum.sim.cli.main import main
from blindsum.sim.records.reader import read_rounds
from blindsum.strategies.protocol import registry

SMALL = ["clients=3", "rounds=2", "task.epochs=1", "task.batch_size=128"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wandb_records(folder):
    """A .wandb file is a log of 32 KiB blocks, in which a record may be split into parts."""
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        parts, at = parts + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def of_kind(records, kind):
    return [getattr(record, kind) for record in records if record.WhichOneof("record_type") == kind]


def history(records):
    return [
        {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in entry.item}
        for entry in of_kind(records, "history")
    ]


def test_help_answers_without_torch():
    code = (
        "import sys; from blindsum.sim.cli.main import main; main(['--help']); main(['run', '-h'])"
    )
    check = "; assert not {'torch', 'flwr', 'numba'} & set(sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code + check], text=True)
    assert "blindsum compare" in output


def test_lists_and_mistakes_answer_without_the_slow_libraries():
    code = """
import sys
from blindsum.sim.cli.main import main
mistakes = ["lst", "list flash", "run rounds=-1", "run scheme=flash", "run task=mnist task.lr=x",
    "run scheme=committee scheme.bits=0", "compare schemes=[plain,flash]", "check scheme=flash",
    "cost nowhere", "report nowhere", "keys"]
assert [main(line.split()) for line in ("list", "list committee")] == [0, 0]
assert {main(line.split()) for line in mistakes} == {2}
slow = {"matplotlib", "numba", "pandas", "scipy", "sklearn", "torch", "wandb"} & set(sys.modules)
assert not slow, slow
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_compare_prints_a_row_and_makes_a_folder_for_each_scheme(tmp_path, capsys):
    schemes = "schemes=[plain,flashe,{name:flashe,bits:4}]"
    assert main(["compare", schemes, *SMALL, "scheme.masking=single", "out=cmp"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "%" in line]
    assert [row.split()[0] for row in rows] == ["plain", "flashe", "flashe,bits=4"]
    assert "every update" in rows[0]
    assert "ciphertexts only" in rows[1]
    assert set(load_runs("cmp").query("scheme == 'flashe'")["config.scheme.masking"]) == {"single"}
    assert (tmp_path / "cmp/curve.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "scheme=flash"], "Did you mean 'flashe'"),
        (["run", "round=3"], "Did you mean 'rounds'"),
        (["run", "scheme.bit=3"], "Did you mean 'bits'"),
        (["run", "clients=0"], "clients must be"),
        (["run", "scheme.clip=nan"], "scheme.clip must be"),
        (["run", "scheme=plain,flashe"], "blindsum run -m"),
        (["run", "network=wan4"], "Did you mean 'wan40'"),
        (["run", "wandb=ofline"], "Did you mean 'offline'"),
        (["run", "resume=true"], "needs out=DIR"),
        (["run", "flashe"], "flashe"),
        (["compare", "schemes=[plain,cks]"], "Did you mean 'ckks'"),
        (["compar"], "Did you mean 'compare'"),
        (["bench", "flsahe"], "Did you mean 'flashe'"),
        (["report", "nowhere"], "no folder nowhere"),
        (["cost", ".", "target=high"], "target must be"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_nothing_behind(tmp_path, capsys, arguments, message):
    assert main(arguments) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


def test_list_shows_every_scheme(capsys):
    assert main(["list"]) == 0
    first_words = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert first_words >= {*registry.names(), "digits", "wan40"}


def test_bench_prints_ratios(capsys):
    assert main(["bench", "flashe", "--quick"]) == 0
    assert "encrypt / OpenSSL" in capsys.readouterr().out


def test_a_sweep_logs_one_wandb_run_for_each_job(tmp_path):
    sweep = ["run", "-m", "scheme=plain,flashe,bfv", "seed=0,1", *SMALL, "out=sw", "wandb=offline"]
    assert main(sweep) == 0
    folders = sorted((tmp_path / "sw").glob("scheme=*"))
    assert len(folders) == 6
    ids, table_sizes = set(), []
    for folder in folders:
        records, rows = list(wandb_records(folder)), read_rounds(folder)
        start, (*logged, last) = of_kind(records, "run")[0], history(records)
        ids.add(start.run_id)
        assert start.run_group == "sw"
        assert "scheme" in {item.key for item in start.config.update}
        for key in ("round", "accuracy", "total_bytes", "simulated_seconds"):
            assert [entry[key] for entry in logged] == [row[key] for row in rows]
        table_sizes.append(last["comparison.nrows"])
    assert (len(ids), sorted(table_sizes)) == (6, [1, 2, 3, 4, 5, 6])
    assert main([*sweep, "resume=true"]) == 0
    assert len(list(tmp_path.glob("sw/*/wandb/offline-run-*"))) == 6


def test_a_failed_job_is_marked_and_the_sweep_goes_on(tmp_path):
    assert main(["run", "-m", "task.lr=0.1,1e30,0.2", *SMALL, "out=sw", "wandb=offline"]) != 0
    runs = load_runs("sw").set_index("config.task.lr")
    assert runs["status"].to_dict() == {0.1: "finished", 1e30: "failed", 0.2: "finished"}
    codes = runs["folder"].map(
        lambda folder: of_kind(wandb_records(tmp_path / folder), "exit")[0].exit_code
    )
    assert codes.to_dict() == {0.1: 0, 1e30: 1, 0.2: 0}
