import base64
import csv
import json
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import yaml
from scipy import stats

from blindsum.sim import estimate_costs, load_runs, report, run
from blindsum.sim.cli.main import main
from blindsum.sim.records import reader
from blindsum.sim.reporting import html_report

HOSTILE = "=<script>&a_b$x|%"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    for bits, seed in [(16, 0), (16, 1), (16, 2), (4, 0)]:
        name = HOSTILE if bits == 4 else f"seed{seed}"
        run(f"scheme.bits={bits}", "task.epochs=1", clients=3, rounds=3, seed=seed, out=root / name)
    return root


@pytest.fixture(autouse=True)
def quick_charts(request, monkeypatch):
    """Drawing takes a second for each report, so only the tests that look at charts wait for it."""
    if not any(word in request.node.name for word in ("charts", "every_format")):
        monkeypatch.setattr(
            html_report, "images", lambda _: dict.fromkeys(("svg", "pdf", "png"), b"")
        )


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def copy(sweep, to, settings=(), **summary):
    """A run that differs from the first in these settings and figures."""
    shutil.copytree(sweep / "seed0", to)
    config = yaml.safe_load((to / "config.yaml").read_text()) | dict(settings)
    (to / "config.yaml").write_text(yaml.safe_dump(config))
    (to / "summary.json").write_text(
        json.dumps(json.loads((to / "summary.json").read_text()) | summary)
    )


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_intervals_over_seeds_are_students(sweep, tmp_path):
    report(sweep, out=tmp_path)
    rows = {row["scheme"]: row for row in table(tmp_path / "results.csv")}
    scores = load_runs(sweep).query("`config.scheme.bits` == 16")["accuracy"]
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    assert float(rows["flashe bits=16"]["accuracy"]) == pytest.approx(scores.mean())
    assert float(rows["flashe bits=16"]["accuracy_ci95"]) == pytest.approx(
        interval.high - scores.mean()
    )
    assert (rows["flashe bits=4"]["seeds"], rows["flashe bits=4"]["accuracy_ci95"]) == ("1", "")


def test_a_runs_name_stays_text_in_every_format(sweep, tmp_path):
    page = Page(report(sweep, out=tmp_path))
    assert HOSTILE in page.text
    assert "script" not in page.tags
    assert f"'{HOSTILE}" in [row["run"] for row in table(tmp_path / "runs.csv")]
    assert (
        r"=\textless{}script\textgreater{}\&a\_b\$x\textbar{}\%"
        in (tmp_path / "runs.tex").read_text()
    )
    assert r"=\<script\>\&a\_b\$x\|%" in (tmp_path / "runs.md").read_text()


def test_a_users_text_cannot_leave_an_attribute_of_the_page(sweep, tmp_path):
    sites = tmp_path / '"><script>.yaml'  # A chart's title names the network.
    sites.write_text("server: &all {up_mbit: 1, down_mbit: 1}\nsites: [*all]")
    page = Page(report(sweep / "seed0", out=tmp_path, network=sites))
    assert f"Where a round goes on {sites}" in page.text
    assert "script" not in page.tags


def test_a_report_reads_each_runs_rounds_once(sweep, tmp_path, monkeypatch):
    read, folders = reader.read_rounds, []
    monkeypatch.setattr(reader, "read_rounds", lambda path: folders.append(path) or read(path))
    report(sweep, out=tmp_path, target=0.5)
    assert sorted(folders) == sorted(sweep.iterdir())


def test_the_page_holds_its_charts_and_loads_nothing(sweep, tmp_path):
    sources = Page(report(sweep, out=tmp_path)).sources
    assert len(sources) == 4
    assert all(source.startswith("data:image/svg+xml") for source in sources)


def test_another_network_or_target_needs_no_new_training(sweep):
    lan, wan = (estimate_costs(sweep / "seed0", network=name).iloc[0] for name in ("lan", "wan40"))
    (summary,) = load_runs(sweep / "seed0").to_dict("records")
    assert lan["seconds"] + 3 * 0.19 < wan["seconds"] == pytest.approx(summary["simulated_seconds"])
    assert wan["traffic_bytes"] == pytest.approx(
        9 * (summary["upload_bytes"] + summary["download_bytes"]), rel=0.03
    )
    assert estimate_costs(sweep / "seed0", target=0.2)["rounds"][0] == 1
    assert estimate_costs(sweep / "seed0", target=1.0)["usd"].isna().all()


def test_reaching_a_target_costs_what_a_run_that_stops_there_does(sweep, tmp_path):
    short = run("task.epochs=1", clients=3, rounds=1, out=tmp_path / "short")
    until = estimate_costs(sweep / "seed0", target=short["accuracy"]).iloc[0]
    whole = estimate_costs(short.folder).iloc[0]
    assert until["rounds"] == 1
    assert until["traffic_bytes"] == pytest.approx(whole["traffic_bytes"], rel=0.05)


def test_only_finished_runs_of_one_setting_and_model_are_seeds(sweep, tmp_path):
    runs = tmp_path / "runs"
    copy(sweep, runs / "a")
    copy(sweep, runs / "b")
    copy(sweep, runs / "c", {"network": "lan"}, seed=1)
    copy(sweep, runs / "d", seed=2, status="interrupted")
    copy(sweep, runs / "e", seed=3, parameters=7)
    copy(sweep, runs / "f", {"dropout": 0.5}, seed=4)
    (runs / "g").symlink_to(sweep / "seed2")
    page = Page(report(runs, out=tmp_path, target=1.0))
    assert {row["scheme"]: row["seeds"] for row in table(tmp_path / "results.csv")} == {
        "flashe dropout=0.5": "1",
        "flashe parameters=7": "1",
        "flashe parameters=2410": "3",
    }
    assert table(tmp_path / "runs.csv")[0]["counts_in"] == "none: its seed is repeated"
    assert {(r["seeds_counted"], r["usd"]) for r in table(tmp_path / "costs.csv")} == {("0", "")}
    assert "Unless a row says otherwise: dropout=0.0." in page.text
    assert any(text.startswith("Left out: 2 ") for text in page.text)


def test_projected_figures_and_broken_rules_are_marked_in_every_format(sweep, tmp_path):
    source = dict.fromkeys(
        ("accuracy", "metrics", "upload_bytes", "download_bytes", "seconds"), "projected"
    )
    name = "$x$ <b> 日本"
    copy(sweep, tmp_path / "a", source=source, accuracy=0.5, insecure=["rule 9"], scheme=name)
    copy(sweep, tmp_path / "b", task="../Other")
    page = Page(report(tmp_path, out=tmp_path))
    assert "~50.00%" in page.text
    assert r"\~50.00%" in (tmp_path / "results-digits.md").read_text()
    assert r"$\sim$50.00 &" in (tmp_path / "results-digits.tex").read_text()
    (row,) = table(tmp_path / "results-digits.csv")
    assert [row[key] for key in ("scheme", "source", "score_source", "rules_broken")] == [
        name,
        "projected",
        "projected",
        "rule 9",
    ]
    assert {row["tasks"] for row in table(tmp_path / "threats.csv")} == {"digits", "../Other"}
    assert "~" not in (tmp_path / "results-___other.md").read_text()
    assert table(tmp_path / "costs-___other.csv")[0]["source"] == "projected"
    curves = ElementTree.fromstring(base64.b64decode(page.sources[0].partition(",")[2]))
    assert f"{name} ! (score projected)" in curves.itertext()


def test_costs_say_which_runs_are_unfinished_insecure_or_unscored(sweep, tmp_path, capsys):
    copy(sweep, tmp_path / "a\x1b[2J", status="failed", error="[red]why")
    copy(sweep, tmp_path / "b", insecure=["rule 9"], best_accuracy=None)
    assert main(["cost", str(tmp_path), "target=1"]) == 0
    shown = capsys.readouterr().out
    for text in (r"a\x1b[2J (failed)", "[red]why", "b breaks rule 9", "no accuracy", "not reached"):
        assert text in shown
    assert estimate_costs(tmp_path)["status"].tolist() == ["failed", "finished"]


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("summary.json", '"accuracy": 0', '"accuracy": NaN, "x": 0', "damaged: accuracy: "),
        ("summary.json", '"clients": 3', '"clients": 3000000000000', "damaged: clients: "),
        ("summary.json", '"threat_model"', '"threats"', "missing required field `threat_model`"),
        ("summary.json", '"loss": ', '"loss": true, "x": ', "damaged: metrics: loss: "),
        ("summary.json", '"metrics": {', '"metrics": [], "x": {', "damaged: metrics: "),
        ("summary.json", '"cpu": ', '"cpu": 1, "x": ', "damaged: hardware.cpu: "),
        ("summary.json", '"finished"', r'"\ud800"', "summary.json is damaged"),
        ("summary.json", '"completed_rounds": 3', '"completed_rounds": 4', "holds 3 rounds"),
        ("rounds.jsonl", '"round": 2,', '"round": 1,', "round 1 where round 2 belongs"),
        ("rounds.jsonl", '"helpers": 0.0', '"helpers": NaN', "1, is damaged: seconds: helpers: "),
        ("rounds.jsonl", '"apply"', '"applied"', "seconds lacks apply"),
        ("config.yaml", "seed: 0", "seed: &a {b: *a}", "aliases"),
        ("config.yaml", "seed: 0", "seed: !!bool x", "does not hold a run's settings"),
    ],
)
def test_an_edited_record_is_refused_by_its_cause(sweep, tmp_path, capsys, name, old, new, cause):
    path = shutil.copytree(sweep / "seed0", tmp_path / "run") / name
    path.write_text(path.read_text().replace(old, new))
    assert main(["report", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err


def test_the_cost_of_a_run_is_the_sum_of_its_rounds_worked_out_by_hand(tmp_path):
    done = run("task.epochs=1", scheme="plain", clients=3, rounds=2, out=tmp_path / "run")
    (tmp_path / "sites.yaml").write_text(
        "server: {up_mbit: 1e9, down_mbit: 1e9, usd_per_hour: 600, usd_per_gb: 2e9}\n"
        "sites: [{up_mbit: 8, down_mbit: 16, latency_ms: 100, usd_per_hour: 1000}]"
    )
    rows = done.history
    stages = ("decrypt", "apply", "protocol", "encrypt", "aggregate")
    seconds = (
        rows["download_bytes"] / 2e6
        + rows["train_seconds"].map(lambda pairs: max(spent for _, spent in pairs))
        + sum(rows[f"seconds.{stage}"] for stage in stages)
        + rows["upload_bytes"] / 1e6
        + 0.2
    ).sum()
    cost = estimate_costs(done.folder, network=tmp_path / "sites.yaml").iloc[0]
    # The four machines cost $1 a second, and each byte that the server sends $2.
    assert [cost["seconds"], cost["machine_usd"], cost["egress_usd"]] == pytest.approx(
        [seconds, seconds, 6 * rows["download_bytes"].sum()]
    )


def test_a_line_cut_short_by_a_crash_does_not_hide_the_run(sweep, tmp_path):
    shutil.copytree(sweep / "seed0", tmp_path / "run")
    with (tmp_path / "run/rounds.jsonl").open("a") as file:
        file.write('{"round": 4, "accu')
    assert estimate_costs(tmp_path)["rounds"][0] == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:100], "not valid JSON"),
        (lambda text: "[]", "JSON object"),
        (lambda text: json.dumps(json.loads(text) | {"format": 99}), "newer blindsum"),
    ],
)
def test_an_unreadable_summary_is_named(sweep, tmp_path, change, cause):
    summary = shutil.copytree(sweep / "seed0", tmp_path / "run") / "summary.json"
    summary.write_text(change(summary.read_text()))
    with pytest.raises(ValueError, match=f"summary.json.*{cause}"):
        load_runs(tmp_path)
