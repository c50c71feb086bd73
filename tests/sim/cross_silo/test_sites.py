"""The vertical applications at their own sites: in this process, and on SuperNodes."""

import json
import os
import runpy
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from msgspec.structs import replace
from safetensors.numpy import load_file

from blindsum.crypto.common import MessageError
from blindsum.sim import LocalGrid, run
from blindsum.sim.cli.main import main
from blindsum.sim.vertical import PREDICTS, SOCKET, PartySite, VerticalSettings, read_side, serving
from blindsum.strategies import new_site_key
from blindsum.strategies.cross_silo.table import held_out
from blindsum.strategies.protocol import Peers, SiteKey

pytestmark = pytest.mark.usefixtures("no_curves")
SHORT = {"scheme": {"name": "paillier", "key_bits": 512}, "insecure": True}
LEARNERS = {"vertical_logreg": {"batch_size": 90}, "secureboost": {"bins": 8, "depth": 3}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The guest has ids 0 to 279, and the host 20 to 299, backwards."""
    folder, rng = tmp_path_factory.mktemp("files"), np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    rows["ward"] = rng.choice(["A", "B=1"], 300)
    score = rows.a - 2 * rows.b + (rows.ward == "A") + rng.logistic(size=300)
    rows = rows.assign(id=[f"p{i:03}" for i in range(300)], y=np.where(score > 0, "Yes", "No"))
    rows[["id", "y", "a"]][:280].to_csv(folder / "guest.csv", index=False)
    rows[["b", "ward", "id"]][20:][::-1].to_csv(folder / "host.csv", index=False)
    return folder


def simulate(files, out, name, scheme=SHORT, **settings):
    task = {"name": name, **{role: str(files / f"{role}.csv") for role in ("guest", "host")}}
    settings = {"rounds": 1 if name == "psi" else 3} | settings
    return run(task=task | LEARNERS.get(name, {}), out=out, **scheme, **settings)


def exported(files, home, name, scheme=SHORT):
    result = simulate(files, home / "run", name, scheme)
    assert main(["export", str(home / "run"), f"out={home / 'app'}"]) == 0
    return result


def deploy(home, files, models=None, lost=lambda message: False, pinned=lambda lines: lines):
    settings, out = VerticalSettings.in_app(home / "app"), home / ("new" if models else "out")
    client, server = (
        runpy.run_path(str(home / f"app/vertical_app/{side}.py"))["app"]
        for side in ("client", "server")
    )
    roles, config = settings.roles(bool(models))[::-1], {"predict": bool(models), "timeout": 1}
    for role in roles:
        (home / f"{role}.key").unlink(missing_ok=True)
    peers = Peers.load(pinned([new_site_key(home / f"{x}.key", x, x) for x in roles]))
    with ExitStack() as stack:
        grid = stack.enter_context(LocalGrid(client, len(roles), run_config=config))
        grid._loses = lambda party, message: lost(message)
        for context, role in zip(grid.contexts, roles, strict=True):
            model = models and models[role]
            site = PartySite(settings, role, files / f"{role}.csv", out / role, model)
            answer = partial(site.answer, (SiteKey.load(home / f"{role}.key"), peers))
            socket = stack.enter_context(serving(answer))
            context.node_config.update({SOCKET: socket, PREDICTS: bool(models)})
        server(grid, Context(1, 0, {}, RecordDict(), config))
    return out


def assert_same_model(folders, simulated):
    parts = [load_file(folder / "model.safetensors") for folder in folders]
    whole = load_file(simulated / "model.safetensors")
    assert sorted(name for part in parts for name in part) == sorted(whole)
    for name, array in (item for part in parts for item in part.items()):
        if not name.endswith("names"):
            np.testing.assert_array_equal(array, whole[name])


@pytest.mark.parametrize("name", LEARNERS)
def test_sites_that_break_off_end_with_the_simulated_model_scores_and_predictions(
    files, tmp_path, name
):
    simulated, rounds = exported(files, tmp_path, name), []
    with pytest.raises(MessageError, match="no valid answer"):
        deploy(tmp_path, files, lost=lambda message: message.metadata.group_id == "3")
    out = deploy(tmp_path, files, lost=lambda message: rounds.append(message.metadata.group_id))
    assert set(rounds) == {"0", "2", "3", "4"}  # The greeting, set-up, round 3 and the scores.
    assert_same_model([out / "guest", out / "host"], simulated.folder)
    scores = json.loads((out / "guest/scores.json").read_text())
    assert scores["auroc"] == simulated["metrics"]["auroc"] > 0.8
    assert scores["insecure"] == simulated["insecure"] != []
    assert not (out / "host/scores.json").exists()

    new = deploy(tmp_path, files, {role: out / role for role in ("guest", "host")})
    tables = [str(files / "guest.csv"), f"host={files / 'host.csv'}"]
    assert main(["predict", str(simulated.folder), *tables, f"out={tmp_path / 'p.csv'}"]) == 0
    assert (new / "guest/predictions.csv").read_bytes() == (tmp_path / "p.csv").read_bytes()
    assert not (new / "host").exists()
    made = pd.read_csv(tmp_path / "p.csv")
    assert made.prediction.isna().tolist() == [True] * 20 + [False] * 260
    tested = made[20:][held_out(260, 0.2, 0)]
    assert (tested.prediction == tested.y).mean() == simulated["accuracy"]
    with pytest.raises(MessageError, match="parts of different models"):
        deploy(tmp_path, files, {"guest": out / "guest", "host": simulated.folder})


def test_both_sites_get_the_intersection_and_only_with_pinned_peers(files, tmp_path):
    exported(files, tmp_path, "psi")
    stranger = new_site_key(tmp_path / "other.key", "host", "host")
    with pytest.raises(MessageError, match="not among the pinned sites"):
        deploy(tmp_path, files, pinned=lambda lines: [stranger, lines[1]])
    for _ in range(2):
        out = deploy(tmp_path, files)
    for role in ("guest", "host"):
        common = pd.read_csv(out / role / "intersection.csv").id.tolist()
        assert common == [f"p{i:03}" for i in range(20, 280)]
    settings = VerticalSettings.in_app(tmp_path / "app")
    with pytest.raises(ValueError, match="another table"):
        PartySite(settings, "guest", files / "host.csv", out / "guest")
    with pytest.raises(ValueError, match="other settings"):
        PartySite(replace(settings, key_bits=2048), "guest", files / "guest.csv", out / "guest")


@pytest.mark.parametrize("name", ["psi", "secureboost"])
def test_checkpoints_of_two_runs_are_not_joined(files, tmp_path, name):
    exported(files, tmp_path, name, {"scheme": "plain"})
    host = deploy(tmp_path, files) / "host/party.checkpoint"
    earlier = host.rename(tmp_path / "earlier")
    deploy(tmp_path, files)
    earlier.replace(host)
    with pytest.raises(MessageError, match="checkpoints of different runs"):
        deploy(tmp_path, files)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_resumed_simulation_ends_as_an_unbroken_one(files, tmp_path, name):
    plain = {"scheme": "plain"}
    whole = simulate(files, tmp_path / "whole", name, plain)
    simulate(files, tmp_path / "parts", name, plain, rounds=1)
    resumed = simulate(files, tmp_path / "parts", name, plain, resume=True)
    assert_same_model([resumed.folder], whole.folder)
    assert resumed.history["metrics.loss"].tolist() == whole.history["metrics.loss"].tolist()


def test_new_rows_may_be_saved_otherwise_and_what_does_not_fit_is_named(files, tmp_path, capsys):
    folder = simulate(files, tmp_path / "run", "vertical_logreg", {"scheme": "plain"}).folder
    host = pd.read_csv(files / "host.csv")

    def predict(frame, **saving):
        frame.to_csv(tmp_path / "host.csv", index=False, **saving)
        tables = [str(files / "guest.csv"), f"host={tmp_path / 'host.csv'}"]
        status = main(["predict", str(folder), *tables, f"out={tmp_path / 'p.csv'}"])
        return status or pd.read_csv(tmp_path / "p.csv").probability_Yes

    clean = predict(host)
    assert "260 predictions" in capsys.readouterr().out
    other = host.assign(note="x", ward=host.ward.str.lower()).iloc[::-1, ::-1]
    np.testing.assert_allclose(predict(other, sep=";", decimal=","), clean)
    only_a = predict(host[host.ward == "A"]).dropna()
    np.testing.assert_allclose(only_a, clean[only_a.index])
    predict(host.replace({"A": "C"}))
    assert "unseen categories" in capsys.readouterr().err
    for frame, cause in (
        (host.drop(columns="ward"), "needs a column 'ward'"),
        (host.assign(b="high"), "is not a number"),
        (host.assign(b=["", "-", "high", "low"] * 70), "row 4, column 'b': 'high' is not"),
        (host.assign(b="5%"), "Make them alike"),
    ):
        assert predict(frame) == 2
        assert cause in capsys.readouterr().err


def test_an_intersection_reads_no_column_but_the_ids(tmp_path):
    (path := tmp_path / "own.csv").write_text("id,seen\n007,01/02/2024\n008,03/04/2024\n")
    side = read_side({"name": "psi", "id": "id", "encoding": "cp1252"}, "guest", path)
    assert side.table.identifiers == ["007", "008"]


def test_a_batch_from_which_the_host_could_solve_the_labels_needs_insecure(files, tmp_path):
    task = {"name": "vertical_logreg", "batch_size": 60}
    task |= {role: str(files / f"{role}.csv") for role in ("guest", "host")}
    with pytest.raises(ValueError, match=r"69 rows.*3 columns for the labels. It needs 90"):
        run(task=task, rounds=1, out=tmp_path / "refused")
    assert (
        "for the labels" in run(task=task, rounds=1, out=tmp_path / "run", **SHORT)["insecure"][1]
    )


@pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
def test_two_supernodes_intersect_and_grow_the_simulated_trees(files, tmp_path):
    simulated = simulate(files, tmp_path / "run", "secureboost", {}, rounds=1)
    assert main(["export", str(simulated.folder), f"out={tmp_path / 'app'}"]) == 0
    assert main(["rehearse", str(tmp_path / "app"), f"out={tmp_path / 'out'}"]) == 0
    assert_same_model(
        [tmp_path / f"out/{x}/results" for x in ("guest-0", "host-1")], simulated.folder
    )
