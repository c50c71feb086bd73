import json
import subprocess
import sys
import warnings
from pathlib import Path
from typing import ClassVar

import pytest
import wandb
from hydra.experimental.callback import Callback
from wandb.proto.wandb_internal_pb2 import Record
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from blindsum.sim import load_runs, sweep
from blindsum.sim.cli import keys
from blindsum.sim.cli.main import main
from blindsum.sim.common import console
from blindsum.sim.config import compose
from blindsum.sim.records.reader import read_rounds
from blindsum.strategies.common import log
from blindsum.strategies.protocol import registry

pytestmark = pytest.mark.usefixtures("no_curves")
SMALL = ["clients=3", "rounds=2", "task.epochs=1", "task.batch_size=128"]
TINY = ["clients=3", "rounds=1", "task.steps=1"]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wandb_home(tmp_path, monkeypatch):
    """As under `wandb agent`. wandb reads its variables once, unless it is torn down."""
    (home := tmp_path / "home").mkdir()
    for name in ("WANDB_DIR", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("WANDB_RUN_ID", "given")
    wandb.teardown()
    yield home
    wandb.teardown()


def wandb_records(folder):
    """A .wandb file is a log of 32 KiB blocks, in which a record may be split into parts."""
    wandb.teardown()  # Another process writes the file, and this waits for it to end.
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
    assert [row.split("  ")[0] for row in rows] == ["plain !", "flashe", "flashe bits=4"]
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
        (["bench", "flashe", "clients=3"], "Only round takes settings"),
        (["bench", "round", "client=3"], "Did you mean 'clients'"),
        (["bench", "round", "clients=4", "dropout=0.5"], "fewer than 3 of 4"),
        (["bench", "round", "values=1e12"], "does not fit"),
        (["compare", "seeds=[0,0]"], "a seed twice"),
        (["compare", "seeds=3"], "must be a list"),
        (["compare", "seeds=[0,1]", "seed=2"], "not both"),
        (["run", "objective=accuracy"], "needs -m"),
        (["predict", "a", "b.csv", "out=c.csv", f"columns={'a,' * 200}"], "no model at a"),
        (["site", "check", "app", "port=70000"], "port must be"),
        (["run", "--round=3"], "Did you mean 'rounds'"),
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


def test_a_sweep_names_the_option_that_lacks_a_setting(capsys):
    assert main(["run", "-m", "scheme=flashe,ckks", "scheme.masking=single"]) == 2
    assert "Unknown scheme=ckks setting 'masking'" in capsys.readouterr().err


def test_a_sweep_in_which_no_job_can_start_says_so(capsys):
    assert main(["run", "-m", "clients=0,-1"]) == 2
    assert "Some jobs failed" in capsys.readouterr().err


def test_list_shows_every_scheme(capsys):
    assert main(["list"]) == 0
    first_words = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert first_words >= {*registry.names(), "digits", "wan40"}


@pytest.mark.parametrize("name", sorted(set(registry.built_in()) - {"quantized"}))
def test_list_gives_a_schemes_papers_as_bibtex(name, capsys):
    assert main(["list", name]) == 0
    _, *entries = capsys.readouterr().out.split("\n@")
    assert entries
    for entry in entries:
        assert entry.count("{") == entry.count("}")
        assert all(f"\n  {field} = {{" in entry for field in ("title", "author", "year"))
        assert max(map(len, entry.splitlines())) < 80


def test_help_names_every_setting_and_fits_80_columns_as_messages_do(capsys, monkeypatch):
    monkeypatch.setattr(console, "WIDTH", 80)
    assert [main(line.split()) for line in ("--help", "run --help", "run task=x")] == [0, 0, 2]
    printed = capsys.readouterr()
    assert [key for key in compose([], {}) if f"\n  {key}=" not in printed.out] == []
    assert len(printed.err) > 80 >= max(map(len, (printed.out + printed.err).splitlines()))


def test_flowers_log_and_warnings_fit_80_columns_and_a_keys_line_stays_whole(capsys, monkeypatch):
    monkeypatch.setattr(console, "WIDTH", 80)
    assert main(["keys", "new", "key", f"site={'a' * 40}"]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert len(line) > 80

    def command(_):
        log.warning("This run breaks %s.", "flower " * 30)
        sys.stderr.write(warnings.formatwarning("python " * 30, RuntimeWarning, "app.py", 1))
        raise KeyboardInterrupt

    monkeypatch.setattr(keys, "main", command)
    assert main(["keys"]) == 130
    error = capsys.readouterr().err
    assert (error.split().count("flower"), error.split().count("python")) == (30, 30)
    assert max(map(len, error.splitlines())) <= 80
    assert error.endswith("blindsum: interrupted.\n")


def test_a_file_that_is_read_again_is_warned_of_once(capsys):
    Path("rows.csv").write_text("town,y\nZürich,a\nGenève,b\n", "cp1252")
    assert main(["run", "task=csv", "task.path=rows.csv", "task.label=absent"]) == 2
    assert capsys.readouterr().err.count("is not UTF-8") == 1


def test_compare_says_that_it_has_started_before_it_loads_a_library():
    code = "import sys; sys.modules['hydra'] = None; from blindsum.sim.cli.main import main; "
    done = subprocess.run([sys.executable, "-c", f"{code}main(['compare'])"], capture_output=True)
    assert done.stderr.startswith(b"Starting.")


def test_compare_runs_each_scheme_under_each_seed(capsys):
    assert main(["compare", "schemes=[quantized,flashe]", "seeds=[3,5]", *TINY, "out=c"]) == 0
    assert "Job 3 of 4: quantized,seed=5" in capsys.readouterr().err
    clear, first, second = (
        Path("c", name, "model.safetensors").read_bytes()
        for name in ("quantized,seed=5", "flashe,seed=3", "flashe,seed=5")
    )
    assert first != second == clear


def test_a_sweep_from_python_goes_on_after_a_failure_and_shares_its_folders_with_run_m(capsys):
    grid = {"scheme": ["plain"], "task.lr": [0.1, -1, 0.2]}
    with pytest.raises(ValueError, match=r"1 of 3 jobs failed.*task\.lr=-1"):
        sweep(grid, *TINY, out="s")
    runs = sweep(grid | {"task.lr": [0.1, 0.2]}, *TINY, out="s", resume=True)
    assert [run.config["task"]["lr"] for run in runs.values()] == [0.1, 0.2]
    capsys.readouterr()
    returns = f"+hydra.callbacks.x._target_={__name__}.Returns"
    again = ["scheme=glob(pla*)", "task.lr=0.1,0.2", *TINY, "out=s", "resume=true", returns]
    assert main(["run", "-m", *again, "objective=[metrics.loss,upload_bytes]"]) == 0
    assert "Job 2 of 2: scheme=plain,task.lr=0.2" in capsys.readouterr().err
    assert Returns.values == [[r["metrics"]["loss"], r["upload_bytes"]] for r in runs.values()]
    assert len(load_runs("s")) == 2


class Returns(Callback):
    values: ClassVar[list] = []

    def on_job_end(self, config, job_return, **_):
        self.values.append(job_return.return_value)


def test_wandb_agents_command_runs_under_its_id_and_keeps_its_files(wandb_home, monkeypatch):
    values = {"scheme": "flashe", "scheme.clip": None, "task.lr": 1e-05, "insecure": False}
    flags = create_sweep_command_args({"args": {k: {"value": x} for k, x in values.items()}})
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    assert main(["run", *flags["args"]]) == 2
    out = "out=agent/${oc.env:WANDB_RUN_ID}"
    assert main(["run", "wandb=offline", out, *TINY, *flags["args"]]) == 0
    (start, *_) = of_kind(wandb_records(Path("agent/given")), "run")
    assert (start.run_id, start.sweep_id) == ("given", "sweep")
    assert list(load_runs("agent")["config.task.lr"]) == [1e-05]
    assert not [path for path in wandb_home.rglob("*") if "wandb" in path.parts]


def test_bench_prints_ratios(capsys):
    assert main(["bench", "flashe", "--quick"]) == 0
    assert "encrypt / OpenSSL" in capsys.readouterr().out


@pytest.mark.usefixtures("wandb_home")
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
    assert all(run_id.startswith("given-") for run_id in ids)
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
