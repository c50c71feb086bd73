import csv
import math
import shlex
from dataclasses import replace

import msgspec
import pandas as pd
import pytest

from blindsum.sim import secure_mean
from blindsum.sim.cli.main import main
from blindsum.sim.config.composition import compose
from blindsum.sim.config.plan import Plan
from blindsum.sim.reproduce import curves, kernels, rounds, runs
from blindsum.sim.reproduce import store as reproduce_store
from blindsum.sim.reproduce.experiment import BUDGETS, Experiment, names, select
from blindsum.sim.reproduce.runner import KINDS, reproduce
from blindsum.sim.reproduce.store import Store
from blindsum.tasks.interface.task import DataError

DIGITS = {"task": "digits", "task.hidden": 4, "epochs": 100}


def narrowed(name, **axes):
    """The experiment with some labels of each axis, or with other cases for them."""
    experiment = Experiment.load(name, "quick")
    rows = dict(experiment.rows)
    for axis, kept in axes.items():
        rows[axis] = kept if isinstance(kept, dict) else {k: rows[axis][k] for k in kept}
    return replace(experiment, rows=rows)


def cells(path):
    with path.open(newline="") as file:
        _, *lines = csv.reader(file)
    return {(*labels, source): value for *labels, value, source in lines}


@pytest.mark.parametrize("name", names())
def test_every_experiment_composes_under_every_budget(name):
    for budget in BUDGETS:
        experiment = Experiment.load(name, budget)
        grid = experiment.grid()
        joined = {"/".join(labels) for labels in grid}
        assert experiment.kind in KINDS
        # In YAML's braces a comma cuts a sentence in two.
        assert {type(text) for text in (*experiment.notes, experiment.left_out or "")} == {str}
        named = {*experiment.published, *experiment.cases} - {"columns"}
        assert named <= joined or budget == "cpu"  # It trains only some of the cases.
        for labels in grid:
            assert experiment.paper(labels).keys() <= experiment.columns.keys()
        known = {label for labels in grid for label in labels}
        terms = [term for text in experiment.columns.values() for term in text.split(" / ")]
        assert {term.partition("@")[2] for term in terms} - {""} <= known
        plot = experiment.plot or {}
        assert {*plot.get("bars", ()), *plot.get("lines", ())} <= experiment.columns.keys()


def test_a_papers_name_selects_its_experiments_once_each():
    chosen = select(["flash/table1", "flash"])
    assert chosen == [
        f"flash/{x}" for x in ("table1", "figure8a", "figure9", "figure10", "operations")
    ]
    assert select(["all"]) == list(names())


def test_with_no_name_the_command_lists_them(capsys):
    assert main(["reproduce"]) == 0
    listed = capsys.readouterr().out
    assert [name for name in names() if name not in listed] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["flashe/tabel2"], "flashe/table2"),
        (["flashe/_shared"], "experiment"),
        (["flashe", "budget=fast"], "quick"),
        (["flashe", "bugdet=paper"], "budget"),
        (["flashe", "network=wan4"], "wan40"),
        (["flashe", "seed=-1"], "seed"),
        (["flashe", "curves=keep"], "kept"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, capsys, arguments, cause):
    assert main(["reproduce", *arguments, f"out={tmp_path}"]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_experiment_without_its_data_does_not_stop_the_next(tmp_path, capsys, monkeypatch):
    def absent(store, case):
        raise DataError("There is no such file.")

    monkeypatch.setitem(KINDS, "training", absent)
    monkeypatch.setitem(KINDS, "keys", lambda store, case: reproduce_store.Result())
    assert main(["reproduce", "flhhe/table4", "flhhe/table2", f"out={tmp_path}"]) == 2
    assert "no such file" in (said := capsys.readouterr().err) and "flhhe/table4" in said
    assert [path.stem for path in tmp_path.rglob("*.csv")] == ["table2"]


def test_a_table_marks_each_cell_and_a_figure_reuses_its_rounds(tmp_path, monkeypatch):
    axes = {"model": {"ResNet": DIGITS}, "scheme": ["quantized", "flashe"]}
    sheet = reproduce(narrowed("flashe/table4", **axes), tmp_path, {})
    saved = cells(tmp_path / "quick/flashe/table4.csv")
    row = ("ResNet", "flashe")
    assert float(saved[*row, "time", "paper"]) == 1.92 * 3600
    assert float(saved[*row, "one client's traffic", "paper"]) == 0.47 * 2**30
    assert 310 * 2.5 < float(saved[*row, "upload a round", "measured"]) < 310 * 2.5 + 2000
    ours, clear = (result.figures for result in reversed([*sheet.results.values()]))
    assert ours["train"] == clear["train"] and ours["train"].source == "measured"
    assert float(saved[*row, "time", "projected"]) == pytest.approx(100 * ours["round"].number)
    page = (tmp_path / "quick/flashe/table4.md").read_text("utf-8")
    assert "| 115 min |" in page and "budget=quick leaves out" in page

    monkeypatch.setattr(rounds, "one_round", None)
    reproduce(narrowed("flashe/figure7", **axes), tmp_path, {})
    assert (tmp_path / "quick/flashe/figure7.png").read_bytes().startswith(b"\x89PNG")


def test_projected_bytes_are_those_of_the_real_round(tmp_path):
    case = {"clients": 3, "values": 30_000, "scheme": "bfv", "sample": 4096}
    result = rounds.one(Store(tmp_path), case)
    real = secure_mean([[0.5] * 30_000] * 3, "bfv")
    for name in ("upload_bytes", "download_bytes"):
        assert result.figures[name].number == pytest.approx(getattr(real, name), rel=0.02)
        assert result.figures[name].source == "projected"
    assert result.sample.figures["upload_bytes"].source == "measured"
    each, once = ("encrypt", "offline"), ("decrypt", "aggregate", "server_offline")
    in_turns = sum(result.figures[stage].number for stage in 3 * each + once)
    assert result.spared == pytest.approx(in_turns)


@pytest.mark.parametrize("name", names())
def test_each_scheme_of_a_quick_table_has_a_case_that_is_run_in_full(name):
    real = {}
    for case in Experiment.load(name, "quick").grid().values():
        scheme = case.get("scheme"), case.get("scheme.batched")
        whole = (case.get("sample") or math.inf) >= case.get("values", 2**62)
        real[scheme] = real.get(scheme) or whole
    assert all(real.values()), real


@pytest.mark.parametrize("budget", BUDGETS)
def test_each_trained_model_has_valid_settings(budget):
    experiments = [Experiment.load(name, budget) for name in names()]
    cases = [c for x in experiments if x.kind == "training" for c in x.grid().values()]
    for case in {case["task"]: case for case in cases}.values():
        assert Plan.of(compose([], case)).scheme.name == case["scheme"]


def test_experiments_that_need_one_run_share_its_folder(tmp_path):
    axes = {"model": {"CNN": {"task": "digits"}}, "scheme": ["plain", "flashe"]}
    experiment = replace(narrowed("flashe/figure9", **axes), settings={"clients": 3, "rounds": 2})
    sheet = reproduce(experiment, tmp_path, {})
    assert sheet.ours(("CNN", "flashe"), "best accuracy").number > 0.5
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/summary.json")}
    reproduce(replace(experiment, name="flashe/other"), tmp_path, {})
    assert {p: p.stat().st_mtime_ns for p in tmp_path.glob("runs/*/summary.json")} == written
    assert len(written) == 2


def test_a_damaged_or_foreign_measurement_is_taken_again(tmp_path, monkeypatch):
    store = Store(tmp_path)
    assert [store.measure("x", 0, lambda n=n: n) for n in (1, 2)] == [1, 1]
    next(tmp_path.rglob("*.json")).write_text("{")
    assert store.measure("x", 0, lambda: 3) == 3
    monkeypatch.setattr(reproduce_store.machine, "hardware", lambda: {"cpu": "another"})
    assert store.measure("x", 0, lambda: 4) == 4


def test_an_application_runs_on_the_first_rows_and_a_card_shortens_it(tmp_path, monkeypatch):
    (tmp_path / "vertical").mkdir()
    for role in ("guest", "host"):
        table = pd.DataFrame({"id": range(90), "x0": 1.0})
        table.to_csv(tmp_path / f"vertical/default_credit_hetero_{role}.csv.gz", index=False)
    monkeypatch.setenv("BLINDSUM_DATA", str(tmp_path))
    experiment = narrowed("flash/figure9", application=["PSI"], rows={"40": {"rows": 40}})
    sheet = reproduce(experiment, tmp_path, {})
    (common,) = tmp_path.glob("runs/*/intersection.csv")
    assert sorted(pd.read_csv(common)["id"]) == list(range(40))
    speed_up = sheet.ours(("PSI", "FPGA", "40"), "speed-up")
    assert speed_up.number > 1 and speed_up.source == "projected"


def test_a_saved_curve_stands_in_for_its_run_and_gives_a_table_its_rounds(tmp_path, monkeypatch):
    case = {"task": "digits", "scheme": "flashe", "clients": 3, "rounds": 4, "task.steps": 2}
    trained = runs.training(Store(tmp_path), case)
    (saved,) = tmp_path.glob("runs/*/digits-flashe.curve.json")
    curve = msgspec.json.decode(saved.read_bytes(), type=curves.Curve)
    assert compose(shlex.split(curve.command)[2:], {}) == compose([], case)
    monkeypatch.setattr(curves, "kept", lambda: {"digits-flashe": curve})
    monkeypatch.setattr(Store, "run", None)
    kept = runs.training(Store(tmp_path, kept_curves=True), case)
    assert kept.curve == trained.curve and len(kept.curve) == 4
    assert kept.figures["accuracy"] == trained.figures["accuracy"]
    with pytest.raises(ValueError, match="Leave out curves=kept"):
        runs.training(Store(tmp_path, kept_curves=True), case | {"seed": 1})
    view = {"curve": "digits-flashe", "scheme": "plain", "clients": 3, "network": "lan"}
    figures = rounds.one(Store(tmp_path), view).figures
    assert figures["total_time"].number == pytest.approx(4 * figures["round"].number)


def test_each_kept_curve_is_that_of_a_cpu_recipe_as_it_stands():
    trained = ("flashe/figure9", "batchcrypt/figure6", "falkor/figure13")
    cases = [case for name in trained for case in Experiment.load(name, "cpu").grid().values()]
    assert [name for name, curve in curves.kept().items() if curve.settings not in cases] == []


def test_a_round_scaled_from_a_shorter_one_has_the_real_rounds_bytes(tmp_path):
    case = {"clients": 3, "values": 300_000, "scheme": "quantized"}
    real, scaled = (rounds.one(Store(tmp_path), case | x) for x in ({}, {"clear_sample": 100_000}))
    ours = scaled.figures["upload_bytes"]
    assert ours.number == pytest.approx(real.figures["upload_bytes"].number, rel=0.01)
    assert ours.source == "projected"


def test_counted_masks_follow_theorem_2(tmp_path):
    case = {"clients": 20, "draws": 300}
    figures = kernels.mask_counts(Store(tmp_path), case | {"dropout": 0.3}).figures
    figures |= kernels.mask_counts(Store(tmp_path), case).figures
    # 2 (-20 d^2 + 19 d + 2) = 21 - 20 d has its smaller root at 0.408.
    for name, expected in (("single_masks", 15), ("double_masks", 11.8), ("tie_dropout", 0.408)):
        assert figures[f"theorem_{name}"].number == pytest.approx(expected, rel=0.01)
        assert figures[name].number == pytest.approx(expected, rel=0.05)


def test_flhhes_keys_and_error_are_measured_on_the_way_into_ckks(tmp_path):
    small = {"scheme.small_ring": 1024, "insecure": True}
    sheet = reproduce(Experiment.load("flhhe/table2", "quick"), tmp_path, small)
    bfv, ckks = (sheet.ours((row,), "rotation").number for row in ("flhhe", "flhhe-ckks"))
    # A seeded key has a polynomial on all 7 primes for each of the 6 that hold data.
    assert bfv == pytest.approx(4 * 6 * 7 * 1024 * 8, rel=0.05) and ckks > 10 * bfv

    experiment = narrowed("flhhe/precision", scheme=["flhhe-ckks"])
    sheet = reproduce(experiment, tmp_path, small | {"task": "digits", "clients": 3})
    error, bound = (sheet.ours(("flhhe-ckks",), x).number for x in ("over the range", "its bound"))
    assert bound / 20 < error < bound < 3e-5
