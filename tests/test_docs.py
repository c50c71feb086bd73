import re
import runpy
from pathlib import Path

import pytest

from blindsum.sim.config.composition import compose

ROOT = Path(__file__).parents[1]
SCHEMES = sorted(path.stem for path in (ROOT / "configs/scheme").glob("*.yaml"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_schemes_page_holds_its_current_threat_model(scheme):
    page = ROOT / "docs/schemes" / f"{scheme}.md"
    assert "| The server sees |" in page.read_text("utf-8")
    filled = runpy.run_path(str(ROOT / "scripts/docs"))["filled"]
    assert page.read_text("utf-8") == filled(page), "run scripts/docs"


def test_the_api_reference_holds_the_current_docstrings():
    reference = runpy.run_path(str(ROOT / "scripts/docs"))["reference"]
    assert (ROOT / "docs/api.md").read_text("utf-8") == reference(), "run scripts/docs"


def test_each_step_of_a_rounds_path_is_in_the_file_that_the_page_names():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    steps = re.findall(r"(?m)^\| (?:server|node|grid) \| .* \| `(.*)` \| (.*) \|$", page)
    assert steps
    for path, functions in steps:
        layer = "" if path.startswith(("crypto/", "sim/")) else "strategies"
        source = (ROOT / layer / path).read_text("utf-8")
        for kind, method in re.findall(r"`(\w+)\.(\w+)`", functions):
            assert re.search(rf"(?m)^class {kind}\b.*\n(( .*)?\n)*    def {method}\(", source), path


def test_the_guides_transform_runs():
    section = (ROOT / "docs/own-scheme.md").read_text("utf-8").partition("## A transform")[2]
    names = {"__name__": "__main__"}
    exec(re.findall(r"(?s)```python\n(.*?)```", section)[0], names)
    assert names["result"].value == pytest.approx([0.5] * 4, abs=1e-3)


def test_every_link_between_pages_leads_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_top_level_setting_is_documented():
    manual = (ROOT / "docs/running.md").read_text("utf-8")
    assert [key for key in compose([], {}) if f"`{key}`" not in manual] == []


def falls_to(page):
    """By scheme, the last cell of its row in the page's table that has that column."""
    table = page.read_text("utf-8").partition("| it falls to |\n")[2].partition("\n\n")[0]
    rows = [row.strip("| ").split(" | ") for row in table.splitlines()[1:]]
    return {name: row[-1] for row in rows for name in re.findall(r"`(\w+)`", row[0])}


def test_the_readme_and_the_security_page_agree_on_what_each_scheme_falls_to():
    readme = falls_to(ROOT / "README.md")
    assert sorted(readme) == SCHEMES
    assert readme == falls_to(ROOT / "docs/security.md")


def test_the_list_of_tables_and_figures_names_each_experiment_and_no_other():
    page = (ROOT / "docs/reproduce.md").read_text("utf-8")
    listed = page.partition("## Every table and figure")[2].partition("\n## ")[0]
    files = ROOT.glob("configs/experiment/*/[!_]*.yaml")
    assert set(re.findall(r"`(\w+/\w+)`", listed)) == {f"{f.parent.name}/{f.stem}" for f in files}
