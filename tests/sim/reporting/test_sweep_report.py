"""Charts and tables of a sweep whose figures follow from known formulas."""

import csv
import json
import re
import shutil
from collections import defaultdict
from dataclasses import replace

import pytest
import yaml
from matplotlib.colors import to_hex

from blindsum.sim import report, run
from blindsum.sim.records import named_runs
from blindsum.sim.reporting import chart, html_report, show_runs
from blindsum.sim.reporting.chart import Axis, Chart, Panel, Point, Series
from blindsum.sim.reporting.front import front
from blindsum.sim.reporting.groups import studies
from blindsum.sim.reporting.sweep_charts import sweep_chart
from blindsum.sim.reporting.table import Value
from blindsum.sim.runners import objective

# For each scheme: its bytes, its server's accomplices, and whether it hides the model.
SCHEMES = {"flashe": (10, 1, True), "ckks": (30, 1, True), "committee": (40, 2, False)}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    real = run(rounds=1, clients=3, out=root / "real")
    for name, (size, accomplices, hides) in SCHEMES.items():
        for clients, lr, seed in (
            (k, lr, s) for k in (4, 16, 64) for lr in (0.1, 1) for s in (0, 1)
        ):
            label = f"clients={clients},scheme={name},seed={seed},task.lr={lr}"
            folder = shutil.copytree(real.folder, root / "runs" / label)
            config = real.config | {"clients": clients, "seed": seed, "scheme": {"name": name}}
            config["task"]["lr"] = lr
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
            figures = {"upload_bytes": 1e6 * size * clients + seed, "download_bytes": 1e8 * size}
            threats = real["threat_model"] | {"accomplices": accomplices, "hides_model": hides}
            facts = {"scheme": name, "seed": seed, "threat_model": threats, **figures}
            (folder / "summary.json").write_text(json.dumps(real | facts))
            row = json.loads((folder / "rounds.jsonl").read_text())
            (folder / "rounds.jsonl").write_text(json.dumps(row | figures) + "\n")
    return root / "runs"


@pytest.fixture(scope="module")
def study(sweep):
    return studies(named_runs(sweep).values())[0]


def test_a_figure_has_a_line_a_scheme_a_panel_a_setting_and_true_axes(study):
    drawn = sweep_chart(study, {}, "clients", ["upload_bytes"])
    assert [panel.title for panel in drawn.panels] == ["task.lr=0.1", "task.lr=1"]
    for label, points, _ in drawn.panels[0].series:
        expected = [(k, 1e6 * SCHEMES[label][0] * k + 0.5) for k in (4, 16, 64)]
        assert [(point.x, point.y.number) for point in points] == expected
        assert points[0].y.margin == pytest.approx(12.706 / 2, rel=1e-4)  # Student's t, 1 degree.
    axes = chart._figure(drawn).axes[0]
    assert (axes.get_xscale(), axes.get_yscale(), [*axes.get_xticks()]) == (
        "log",
        "log",
        [4, 16, 64],
    )
    assert not sweep_chart(study, {}, "clients", ["upload_bytes"], log=[]).panels[0].x.log


def test_names_keep_their_places_where_a_job_is_missing_and_no_line_joins_them(study):
    kept = [g for g in study.groups if (g.scheme, g.settings["task.lr"]) != ("ckks", "0.1")]
    kept = [g for g in kept if g.settings["clients"] == "4"]
    drawn = sweep_chart(replace(study, groups=kept), {}, "scheme", ["upload_bytes"])
    first, _ = chart._figure(drawn).axes
    assert [x.get_text() for x in first.get_xticklabels()] == sorted(SCHEMES)
    points = [(*line.get_xydata()[0], line.get_linestyle()) for line in first.lines]
    assert points == [(1, 160e6 + 0.5, "None"), (2, 40e6 + 0.5, "None")]


def test_every_figure_that_is_offered_has_its_values(study):
    run = study.groups[0].runs[0]
    drawn = sweep_chart(study, {}, "clients", ["last_delivery.seconds.decrypt"])
    expected = run["last_delivery"]["seconds"]["decrypt"]
    assert drawn.panels[0].series[0].points[0].y.number == expected
    assert objective(run, "last_delivery.seconds.decrypt") == expected


@pytest.mark.parametrize("high", [1.5, 5, 8, 50, 1e4])
def test_a_logarithmic_axis_has_two_labelled_ticks_or_more(high):
    series = Series("flashe", [Point(6000, Value(1)), Point(6000 * high, Value(2))])
    (axes,) = chart._figure(Chart("", [Panel([series], Axis(log=True, unit="B"))])).axes
    left, right = axes.get_xlim()
    assert sum(left <= tick <= right for tick in axes.get_xticks()) >= 2


def test_without_prices_the_front_goes_by_time_and_says_so(study):
    kept = [g for g in study.groups if (g.settings["clients"], g.settings["task.lr"]) == ("4", "1")]
    free = {r.folder: {"usd": 0, "seconds": r["upload_bytes"]} for g in kept for r in g.runs}
    table = front(replace(study, groups=kept), free, "mine")
    assert [row[:2] for row in table.text()] == [
        ["flashe", "yes"],
        ["committee", "yes"],
        ["ckks", "no: flashe takes less time"],
    ]


def test_the_row_of_a_failed_run_says_so(sweep, capsys):
    name, run = next(iter(named_runs(sweep).items()))
    run["status"] = "failed"
    show_runs({name: run})
    assert re.search(r"\(failed\) +[\d.]+%", capsys.readouterr().out)


def test_a_scheme_has_one_colour_wherever_it_stands():
    def colours(*labels):
        series = [Series(label, [Point(1, Value(1))]) for label in labels]
        (axes,) = chart._figure(Chart("", [Panel(series)])).axes
        return [to_hex(line.get_color()) for line in axes.lines]

    flashe, ckks = colours("flashe", "ckks")
    assert flashe != ckks
    assert colours("ckks", "flashe bits=8", "FLASHE, single") == [ckks, flashe, flashe]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (("client", ["accuracy"]), "Did you mean 'clients'"),
        (("clients", ["upload"]), "upload_bytes"),
    ],
)
def test_a_mistyped_setting_or_figure_is_named(study, asked, cause):
    with pytest.raises(ValueError, match=cause):
        sweep_chart(study, {}, *asked)


def test_the_report_opens_with_the_front_and_writes_what_a_paper_needs(
    sweep, tmp_path, monkeypatch
):
    def images(drawn):  # Drawing them all would take long.
        return chart.images(drawn) if "against clients" in drawn.title else defaultdict(bytes)

    monkeypatch.setattr(html_report, "images", images)
    page = report(sweep, out=tmp_path, x="clients", y="upload_bytes").read_text("utf-8")
    assert page.split("<h3>")[1].startswith(
        "On the front of cost against trust: flashe, committee<"
    )
    assert (tmp_path / "by-clients.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "by-clients.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "results.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            size = SCHEMES[row["config.scheme.name"]][0]
            assert float(row["upload_bytes"]) == 1e6 * size * int(row["config.clients"]) + 0.5
    latex = (tmp_path / "results.tex").read_text("utf-8")
    for part in (r"\toprule", r"\label{tab:results}", r"accuracy (\%) &", "up (MB) &", "& 2,560 &"):
        assert part in latex


def test_a_terminal_gets_80_columns_pooled_seeds_and_every_figure_whole(sweep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    show_runs(named_runs(sweep))
    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= 80
    assert "seed=" not in shown
    assert (shown.count("2.56 GB"), shown.count("All are measured")) == (2, 1)
