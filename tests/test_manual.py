"""The manual builds as a site, and its commands work as they are written."""

import os
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from mkdocs.commands.build import build
from mkdocs.config import load_config

from blindsum.sim import LocalGrid
from blindsum.sim.cli.main import _COMMANDS, main
from blindsum.sim.config import compose, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW = bool(os.environ.get("BLINDSUM_SLOW"))


def blocks(text):
    return re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", text)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if re.match(r" *\w", line)]


def follow(page):
    """Do what a page's blocks say, in the working folder. SuperNodes need BLINDSUM_SLOW."""
    for kind, block in blocks((ROOT / "docs" / page).read_text("utf-8").split("## Settings")[0]):
        if kind == "python":
            exec(block, {})
        elif kind == "diff":
            app = Path("quickstart/quickstart/app.py")
            for hunk in block.split("\n\n"):
                old, new = ("\n".join(re.findall(rf"(?m)^\{x}(.*)", hunk)) for x in "-+")
                assert old in app.read_text()
                app.write_text(app.read_text().replace(old, new))
        for program, *arguments in commands(block) if kind == "sh" else ():
            if program == "python":
                runpy.run_path(arguments[0], run_name="__main__")
            elif SLOW or arguments[0] != "rehearse":
                arguments = [x if SLOW or x != "rehearsed" else "simulated" for x in arguments]
                assert (program, main(arguments)) == ("blindsum", 0), arguments


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["python"])


def test_the_researchers_path_ends_with_a_figure_and_keeps_to_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("blindsum.sim.common.console.WIDTH", 80)
    follow("researcher.md")
    assert Path("sweep/report/by-clients.pdf").read_bytes().startswith(b"%PDF")
    shown = "".join(capsys.readouterr()).splitlines()
    assert [line for line in shown if len(line) > 80] == []


def test_the_engineers_two_lines_train_the_same_model():
    shutil.copytree(ROOT / "examples/quickstart", "quickstart")

    def weights():
        app = runpy.run_path("quickstart/quickstart/app.py")
        config = {"rounds": 2, "lr": 0.5}
        with LocalGrid(app["client"], 4, run_config=config) as grid:
            app["server"](grid, Context(1, 0, {}, RecordDict(), config))
        return np.load("weights.npy")

    clear = weights()
    follow("engineer.md")
    assert 0 < np.abs(weights() - clear).max() < 1e-3 < np.abs(clear).max()


def test_the_study_leads_path_ends_with_predictions():
    shutil.copytree(ROOT / "examples/hospital_study", ".", dirs_exist_ok=True)
    follow("study.md")
    assert "prediction" in Path("predictions.csv").read_text().splitlines()[0]


def test_every_command_of_the_manual_exists_and_every_run_has_known_settings(monkeypatch):
    found = {
        tuple(words[1:])
        for page in PAGES
        for _, block in blocks(page.read_text("utf-8"))
        for words in commands("\n".join(re.findall(r"(?m)^ *blindsum (?:.*\\\n)*.*", block)))
    }
    assert {words[0] for words in found} <= set(_COMMANDS)
    runs = [words[1:] for words in found if words[0] in ("run", "compare")]
    assert len(runs) > 20
    own = re.compile(
        r"task=(iris|lora|readmission|my)|scheme=\w+[.:]|hydra|\$"
    )  # From other files.
    for words in runs:
        given = [x for x in words if re.match(r"[+\w.]+=", x) and not re.match("s(cheme|eed)s=", x)]
        if not any(map(own.search, words)):
            single = [x for x in parse(given) if not x.is_sweep_override() or x.is_choice_sweep()]
            compose(
                [
                    x.input_line.split(",")[0] if x.is_sweep_override() else x.input_line
                    for x in single
                ],
                {},
            )


def test_the_site_builds_with_every_page_and_anchor(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path / "site"), strict=True))
    assert "Choose your path" in (tmp_path / "site/index.html").read_text("utf-8")
