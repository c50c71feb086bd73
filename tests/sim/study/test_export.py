"""An exported study: in this process, and with BLINDSUM_SLOW=1 on SuperNodes."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict
from packaging.requirements import Requirement

from blindsum.sim import LocalGrid, run
from blindsum.sim.cli.main import main
from blindsum.sim.study import DATA, OUT, AppSettings, rehearsal_files
from blindsum.strategies import new_site_key
from study_tables import patients, uneven, write

ROOT = Path(__file__).parents[3]
FILES = ("model.safetensors", "coefficients.csv", "cohort.csv", "study.json")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The simulation has one file with a column of sites, and the sites have one each."""
    home, frame = tmp_path_factory.mktemp("study"), patients()
    frame["hospital"] = [
        name for name, part in zip("abcd", uneven(frame), strict=True) for _ in part.index
    ]
    frame.to_csv(home / "all.csv", index=False)
    write(home / "sites", uneven(patients()))
    task = {"name": "csv", "path": home / "all.csv", "label": "y", "site": "hospital"}
    run(task=task, scheme="committee", out=home / "run")
    assert main(["export", str(home / "run"), f"out={home / 'app'}"]) == 0
    return home


def deploy(home, files, out, watch=lambda context: None):
    client, server = (
        runpy.run_path(str(home / f"app/study_app/{side}.py"))["app"]
        for side in ("client", "server")
    )

    def node(message, context):
        watch(context)
        try:
            return client(message, context)
        finally:
            watch(None)

    with LocalGrid(node, len(files)) as grid:
        for context, file in zip(grid.contexts, files, strict=True):
            context.node_config.update({DATA: str(file), OUT: str(out / file.stem)})
        server(grid, Context(1, 0, {}, RecordDict(), {"out": str(out), "timeout": 1}))


def test_sites_open_only_their_own_files_and_get_the_simulated_study_despite_a_lost_reply(
    home, tmp_path, monkeypatch
):
    files, running, opened, open_ = sorted((home / "sites").iterdir()), [None], set(), Path.open

    def noted(path, *arguments, **options):
        if path.parent == home / "sites":
            opened.add((running[-1] and running[-1].node_config["partition-id"], path))
        return open_(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", noted)

    def watch(context):
        running.append(context)
        if len(running) == 50:  # In the second sum, which is then asked for again.
            raise ConnectionError

    deploy(home, files, tmp_path, watch)
    assert opened == set(enumerate(files))
    for name in FILES:
        found = {(folder / name).read_bytes() for folder in [tmp_path, *tmp_path.glob("?")]}
        assert found == {(home / "run" / name).read_bytes()}
    assert len(list(tmp_path.glob("?/model.safetensors"))) == 4


def test_no_sum_opens_without_a_site_and_its_rows_stay_out_of_the_error(home, tmp_path):
    *files, last = sorted((home / "sites").iterdir())
    (tmp_path / "d.csv").write_text(f"{last.read_text('utf-8')}Ann Lee,Ost,Male,No\n", "utf-8")
    with pytest.raises(ValueError, match=r"min_clients is 4.*client 3: DataError") as caught:
        deploy(home, [*files, tmp_path / "d.csv"], tmp_path / "out")
    assert "ann" not in str(caught.value).lower()
    assert not list(tmp_path.rglob("*.safetensors"))


def test_the_app_holds_nothing_that_the_rows_gave_and_its_rehearsal_finds_them(home):
    texts = [
        path.read_text("utf-8")
        for path in (home / "app").rglob("*")
        if path.suffix in (".md", ".json", ".py")
    ]
    assert len(texts) == 5
    assert not re.search(rf"(?i)nord|female|{re.escape(str(home))}", "".join(texts))
    files = rehearsal_files(home / "app", AppSettings.in_app(home / "app"), None)
    assert [data.count(b"\n") - 1 for _, data in files] == [120, 60, 36, 24]
    assert main(["export", str(home / "run"), f"out={home / 'app'}"]) == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("sex", "gender", "needs a column 'sex'"),
        (",Yes", ",1", "'1' is not among the study's classes"),
        ("Ost,Male", "Ost,M", "'m' and 'male', which may be spellings"),
    ],
)
def test_a_site_finds_what_is_wrong_with_its_file(home, tmp_path, capsys, old, new, cause):
    (tmp_path / "own.csv").write_text(
        (home / "sites/a.csv").read_text("utf-8").replace(old, new), "utf-8"
    )
    assert main(["site", "check", str(home / "app"), f"data={tmp_path / 'own.csv'}"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("listed", "cause"), [("bcde", "lacks this site"), ("abc", "lists 3 sites"), ("abcd", "")]
)
def test_a_site_finds_what_is_wrong_with_its_peers(
    home, tmp_path, monkeypatch, capsys, listed, cause
):
    monkeypatch.chdir(tmp_path)
    lines = {name: new_site_key(f"{name}.key", name) for name in "abcde"}
    Path("peers").write_text("\n".join(lines[name] for name in listed))
    command = [
        "site",
        "check",
        str(home / "app"),
        f"data={home}/sites/a.csv",
        "key=a.key",
        "peers=peers",
    ]
    monkeypatch.setattr("blindsum.sim.common.console.WIDTH", 80)
    assert main(command) == 2 * bool(cause)
    printed = capsys.readouterr()
    assert cause in " ".join(printed.err.split())
    assert max(len(line) for line in printed.out.splitlines() if str(home) not in line) <= 80


def installed_with(requirements):
    """The distributions that pip would install for these."""
    found, waiting = set(), [(Requirement(text), "") for text in requirements]
    while waiting:
        need, extra = waiting.pop()
        if not need.marker or need.marker.evaluate({"extra": extra}):
            for own in {
                (metadata.metadata(need.name)["Name"], x) for x in ("", *need.extras)
            } - found:
                found.add(own)
                waiting += [(Requirement(text), own[1]) for text in metadata.requires(own[0]) or ()]
    return {name for name, _ in found}


AT_A_SITE = """
import json, runpy, sys
sys.modules.update(dict.fromkeys(json.loads(sys.argv[1])))
from blindsum.sim.cli.main import main
from blindsum.sim.study import Results
from blindsum.strategies.schemes import committee, falkor, flashe
assert main(["site", "check", "app", "data=sites/a.csv"]) == 0
assert main(["predict", "run", "sites/a.csv", "out=predicted.csv"]) == 0
runpy.run_path("app/study_app/client.py")
"""


def test_a_site_needs_no_package_that_its_wheel_leaves_out(home):
    with zipfile.ZipFile(*(home / "app").glob("*.whl")) as wheel:
        about = next(name for name in wheel.namelist() if name.endswith("METADATA"))
        needs = installed_with(re.findall(r"Requires-Dist: (.*)", wheel.read(about).decode()))
        assert "blindsum/sim/study/__init__.pyi" in wheel.namelist()
    owners = metadata.packages_distributions()
    absent = [name for name in owners if not {"blindsum", *needs} & {*owners[name]}]
    absent = sorted({*absent} - sys.stdlib_module_names)
    assert {"torch", "scipy", "pyarrow", "hydra"} <= {*absent}
    subprocess.run([sys.executable, "-c", AT_A_SITE, json.dumps(absent)], cwd=home, check=True)


# Every Python process of a party notes each table that it opens.
NOTING = """
import os, sys

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".csv") and "FLWR_HOME" in os.environ:
        with open(os.path.join(os.environ["FLWR_HOME"], "opened.txt"), "a") as file:
            print(os.getpid(), os.path.realpath(arguments[0]), file=file)

sys.addaudithook(note)
"""


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_the_guides_commands_rehearse_the_simulated_model_and_no_site_opens_anothers_file(tmp_path):
    home = shutil.copytree(ROOT / "examples/hospital_study", tmp_path / "study").resolve()
    (tmp_path / "sitecustomize.py").write_text(NOTING)
    commands = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "docs/study.md").read_text("utf-8"))[1]
    commands += "blindsum predict simulated new.csv out=simulated.csv"
    environment = {key: value for key, value in os.environ.items() if key != "FLWR_HOME"}
    for key, first in (("PATH", Path(sys.executable).parent), ("PYTHONPATH", tmp_path)):
        environment[key] = os.pathsep.join(filter(None, [str(first), os.environ.get(key)]))
    subprocess.run(["sh", "-ec", commands], cwd=home, env=environment, check=True)
    assert (home / "predictions.csv").read_bytes() == (home / "simulated.csv").read_bytes()
    notes = sorted(home.glob("rehearsed/*/opened.txt"))
    assert [path.parent.name for path in notes] == [f"client-{party}" for party in range(4)]
    for path, name in zip(notes, ("east", "north", "south", "west"), strict=True):
        pids, files = zip(
            *(line.split(" ", 1) for line in path.read_text().splitlines()), strict=True
        )
        assert {*files} == {f"{path.parent}/data/{name}.csv"}
        assert len({*pids}) > 5  # Each question is answered by a new process.
        for file in FILES:
            assert (path.parent / "results" / file).read_bytes() == (
                home / "simulated" / file
            ).read_bytes()
