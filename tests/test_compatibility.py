"""What has been released is a floor: its names stay, and its files open. See tests/released."""

import importlib
import inspect
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from blindsum.crypto.encoding.packing import Ring
from blindsum.crypto.paillier import EncryptedArray, PrivateKey, PublicKey
from blindsum.sim import LocalGrid, estimate_costs, load_runs, report, run
from blindsum.sim.cli.main import main
from blindsum.sim.config.composition import choices, compose, keys
from blindsum.sim.conformance.findings import CheckReport, Finding
from blindsum.sim.engine.single_round import SecureMean
from blindsum.sim.records.reader import Run, read_rounds
from blindsum.sim.reproduce.experiment import names
from blindsum.strategies.interface.parameters import PublicParameters, RoundId
from blindsum.strategies.model.layout import Layout
from blindsum.strategies.model.optimizer import Optimizer
from blindsum.strategies.node import policy
from blindsum.strategies.protocol.sites import Peers, SiteKey
from blindsum.strategies.schemes.plain import Plain

pytestmark = pytest.mark.usefixtures("no_curves")
RELEASED = Path(__file__).parent / "released"
RUNS, KEYS = RELEASED / "0.1/runs", RELEASED / "0.1/keys"
_, *_PARTS = re.split(r"(?m)^\[(.*)\]$", (RELEASED / "surface.txt").read_text())
SURFACE = {
    title: re.findall(r"(?m)^[^#\n].*", body.replace("\n    ", " "))
    for title, body in zip(_PARTS[::2], _PARTS[1::2], strict=True)
}


def listed(section):
    return {name: rest.split() for name, rest in (line.split(":") for line in SURFACE[section])}


def lacks(thing, members):
    declared = {n for kind in getattr(thing, "__mro__", ()) for n in inspect.get_annotations(kind)}
    return [name for name in members if not hasattr(thing, name) and name not in declared]


def broken_calls(function, recorded):
    """The ways in which a call that fitted the recorded parameters no longer fits."""
    now = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_place = [p.name for p in now if p.kind == p.POSITIONAL_OR_KEYWORD]
    by_name = by_place + [p.name for p in now if p.kind == p.KEYWORD_ONLY]
    kinds, positional = {p.kind.name for p in now}, True
    words = recorded.split(", ") if recorded else []
    for place, word in enumerate(words):
        name = word.rstrip("?")
        if word.startswith("*"):
            positional = False
            kind = "VAR_KEYWORD" if word.startswith("**") else "VAR_POSITIONAL"
            if word != "*" and (kind not in kinds or (word[1] != "*" and by_place[place:])):
                yield f"{word} is gone, or has moved"
        elif name not in (by_place[place : place + 1] if positional else by_name):
            yield f"{name} is gone, or has moved"
    for p in now:
        if p.name in by_name and p.default is p.empty and p.name not in words:
            yield f"{p.name} is now required"


@pytest.mark.parametrize(
    ("function", "fits"),
    [
        (lambda a, b=0, *, c=0, **rest: 0, True),
        (lambda a=0, b=0, new=0, c=0, *, newer=0, **rest: 0, True),
        (lambda a, new=0, b=0, *, c=0, **rest: 0, False),
        (lambda a, b, *, c=0, **rest: 0, False),
        (lambda a, *, b=0, c=0, **rest: 0, False),
        (lambda a, b=0, *, renamed=0, **rest: 0, False),
        (lambda a, b=0, *, c=0, new, **rest: 0, False),
        (lambda a, b=0, *, c=0: 0, False),
    ],
)
def test_an_added_parameter_passes_and_any_other_change_fails(function, fits):
    assert fits != bool(list(broken_calls(function, "a, b?, *, c?, **rest")))


@pytest.mark.parametrize("name", [title for title in SURFACE if title.startswith("blindsum")])
def test_released_names_keep_their_members_and_parameters(name):
    module = importlib.import_module(name)
    for line in SURFACE[name]:
        path, parameters, members = re.fullmatch(r"([\w.]+)(?:\((.*)\)|: (.*))?", line).groups()
        first, _, method = path.partition(".")
        assert first in module.__all__
        thing = getattr(getattr(module, first), method) if method else getattr(module, first)
        if parameters is not None:
            assert not list(broken_calls(thing, parameters)), line
        assert not lacks(thing, (members or "").split()), line


def test_results_keep_their_members():
    seat = SimpleNamespace(terms=PublicParameters(Layout(()), 3))
    things = {
        "run": Run(RUNS / "finished"),
        "secure_mean": SecureMean,
        "check_scheme": CheckReport,
        "finding": Finding,
        "grid": LocalGrid(None, 3),
        "client": Plain().client(seat, RoundId(1, "train", 0)),
        "layout": Layout,
        "optimizer": Optimizer,
        "ring": Ring,
    }
    for name, members in listed("results").items():
        assert not lacks(things[name], members), name


@pytest.mark.parametrize(("command", "words"), listed("commands").items())
def test_commands_keep_their_arguments(command, words, capsys, tmp_path, monkeypatch):
    def unnamed(text):
        return set(words) - set(re.findall(r"[\w-]+", text))

    monkeypatch.chdir(tmp_path)
    assert main([command, "--help"]) == 0
    text = capsys.readouterr().out.partition("Examples")[0]
    assert f"blindsum {command} " in text
    if unnamed(text):
        assert main([command, "zzz=1"]) == 2  # The refusal lists what the command takes.
        text += capsys.readouterr().err
    assert not unnamed(text)


def test_every_option_keeps_its_settings():
    for option, settings in listed("settings").items():
        group, chosen, _ = option.partition("=")
        config = compose([option], {}).get(group, {}) if chosen else compose([], {})
        assert not set(settings) - set(keys(config)), option


def test_node_settings_presets_and_experiments_keep_their_names():
    now = {"node": policy._SETTINGS, "experiments": names()}
    for kind, released in listed("choices").items():
        assert not set(released) - set(now.get(kind) or choices(kind, built_in=True))


def test_released_runs_open_whole(tmp_path):
    table = load_runs(RUNS)
    assert len(table) == len(estimate_costs(RUNS)) == len(list(RUNS.iterdir()))
    for _, row in table.iterrows():
        folder = Path(row["folder"])
        summary, stored = json.loads((folder / "summary.json").read_text()), Run(folder)
        rounds = list(map(json.loads, (folder / "rounds.jsonl").read_text().splitlines()))
        assert summary.items() <= stored.items()
        assert row["seconds.encrypt"] == summary["seconds"]["encrypt"]
        assert row["config.scheme.name"] == summary["scheme"]
        assert stored.history["upload_bytes"].tolist() == [r["upload_bytes"] for r in rounds]
    page = Path(report(RUNS, out=tmp_path)).read_text()
    assert all(folder.name in page for folder in RUNS.iterdir())


COMMON = {"clients": 3, "rounds": 3, "device": "cpu", "task.hidden": 3, "task.steps": 4}
# The settings with which each run was started. All were stopped after their second round.
INTERRUPTED = {
    "dense": {"scheme": "flashe", "scheme.bits": 32, "optimizer": "fedadam"},
    "sparse": {"scheme": "flashe", "scheme.bits": 32, "sparsity": 0.5, "sparsity_warmup": 0},
    "shares": {"scheme": "falkor", "scheme.servers": 2, "optimizer": "fedadam", "task.hidden": 1},
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_released_checkpoint_resumes_to_the_undisturbed_model(name, tmp_path):
    old = Run(RUNS / name)
    folder = shutil.copytree(old.folder, tmp_path / name)
    new = run(**COMMON | INTERRUPTED[name], out=folder, resume=True)
    assert (old["status"], new["status"]) == ("interrupted", "finished")
    *kept, last = read_rounds(folder)
    assert kept == read_rounds(old.folder)
    assert set(keys(old)) <= set(keys(new))
    assert set(keys(kept[-1])) <= set(keys(last))
    model, expected = (load_file(folder / f"{n}.safetensors") for n in ("model", "undisturbed"))
    assert model.keys() == expected.keys()
    for tensor, values in expected.items():
        # Losing the moments or the residuals moves some value a hundred times as far.
        np.testing.assert_allclose(model[tensor], values, rtol=0, atol=1e-4)


def test_a_released_run_that_has_finished_can_be_extended(tmp_path):
    folder = shutil.copytree(RUNS / "finished", tmp_path / "run")
    longer = run(**COMMON | INTERRUPTED["dense"] | {"rounds": 4}, out=folder, resume=True)
    assert longer["completed_rounds"] == 4
    assert read_rounds(folder)[:3] == read_rounds(RUNS / "finished")


def test_released_paillier_keys_decrypt_released_arrays():
    def stored(name):
        return (KEYS / f"throwaway-paillier-{name}.bin").read_bytes()

    public = PublicKey.from_bytes(stored("public"), insecure=True)
    private = PrivateKey.from_bytes(stored("private"), insecure=True)
    integers, floats = (
        EncryptedArray.from_bytes(public, stored(n)) for n in ("integers", "floats")
    )
    assert private.decrypt(integers).tolist() == [[1, -2, 3], [0, 2**40, -7]]
    assert private.decrypt(floats + public.encrypt([1, 2])).tolist() == [1.75, 1.875]


def test_a_released_site_key_is_the_one_that_its_peers_pinned(tmp_path):
    file = Path(shutil.copy(KEYS / "throwaway-site.json", tmp_path))
    file.chmod(0o600)
    key = SiteKey.load(file)
    assert key.secret == bytes(range(32))
    assert Peers.load(KEYS / "peers.txt").sites == {key.public: ("throwaway", "client")}
