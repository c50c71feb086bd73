import csv
import json
import shutil
from html.parser import HTMLParser

import pytest
from scipy import stats

from blindsum.sim import estimate_costs, load_runs, report, run

HOSTILE = "=<script>&a_b$x|%"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    for bits, seed in [(16, 0), (16, 1), (16, 2), (4, 0)]:
        name = HOSTILE if bits == 4 else f"seed{seed}"
        run(f"scheme.bits={bits}", "task.epochs=1", clients=3, rounds=3, seed=seed, out=root / name)
    return root


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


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


def test_the_page_holds_its_charts_and_loads_nothing(sweep, tmp_path):
    sources = Page(report(sweep, out=tmp_path)).sources
    assert len(sources) == 3
    assert all(source.startswith("data:image/svg+xml") for source in sources)


def test_another_network_or_target_needs_no_new_training(sweep):
    lan, wan = (estimate_costs(sweep / "seed0", network=name).iloc[0] for name in ("lan", "wan40"))
    (summary,) = load_runs(sweep / "seed0").to_dict("records")
    assert lan["seconds"] + 3 * 0.19 < wan["seconds"] == pytest.approx(summary["simulated_seconds"])
    assert wan["traffic_bytes"] == pytest.approx(
        9 * (summary["upload_bytes"] + summary["download_bytes"])
    )
    assert estimate_costs(sweep / "seed0", target=0.2)["rounds"][0] == 1
    assert estimate_costs(sweep / "seed0", target=1.0)["usd"].isna().all()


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
