"""The files that release 0.2 wrote open, and its interrupted runs go on from them."""

import json
import runpy
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from flwr.serverapp.strategy import FedAdam
from safetensors.numpy import load_file

from blindsum.sim import LocalGrid, estimate_costs, load_runs, run
from blindsum.sim.cli.main import main
from blindsum.sim.records import Run, read_rounds
from blindsum.sim.records.audits import read_audit
from blindsum.sim.study import DATA
from blindsum.sim.vertical import PREDICTS, SOCKET, PartySite, VerticalSettings, serving
from blindsum.strategies import new_site_key
from blindsum.strategies.protocol import Peers, SiteKey
from blindsum.tasks import predict
from support import Federation

pytestmark = pytest.mark.usefixtures("no_curves")
RELEASED = Path(__file__).parent / "released/0.2"
RUNS, TABLES = RELEASED / "runs", RELEASED / "tables"

# The settings with which the files were written. Each run was stopped after its second round.
COMMON = {"clients": 3, "rounds": 3, "device": "cpu", "task.hidden": 3, "task.steps": 4}
SCAFFOLD = COMMON | {"scheme": "committee", "scheme.bits": 24, "algorithm": "scaffold"}
PRIVATE = COMMON | {"privacy": "client", "privacy.epsilon": 5}
VERTICAL = {"vertical_logreg": {"batch_size": 88}, "secureboost": {"bins": 4, "depth": 2}}
DEPLOYED = {
    "sparse": ("flashe", {"sparsity": 0.5}),
    "committee": ("committee", {}),
    "shares": ({"name": "falkor", "servers": 2}, {}),
    "private": ("flashe", {"privacy": {"unit": "client", "epsilon": 5}}),
}


def copied(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / name)


def assert_same_tensors(path, expected, within):
    model, expected = load_file(path), load_file(expected)
    assert model.keys() == expected.keys()
    for name in (name for name in expected if not name.endswith("names")):
        np.testing.assert_allclose(model[name], expected[name], rtol=0, atol=within)


def test_the_runs_and_the_audit_open():
    table = load_runs(RUNS).set_index("folder")
    assert len(table) == len(estimate_costs(RUNS)) == 6
    assert table.loc[str(RUNS / "private"), "privacy.unit"] == "client"
    stored = json.loads((RUNS / "audit/audit.json").read_text())
    entries = read_audit(RUNS / "audit")
    assert [(x.method, x.recovered) for x in entries] == [
        (x["method"], x["recovered"]) for x in stored
    ]
    assert {x.view: x.opens for x in entries} == {
        "server": "nothing",
        "server+client": "the update",
    }


def test_scaffold_goes_on_with_each_clients_control_variate(tmp_path):
    folder = run(**SCAFFOLD, out=copied("runs/scaffold", tmp_path), resume=True).folder
    assert read_rounds(folder)[:2] == read_rounds(RUNS / "scaffold")
    assert_same_tensors(folder / "model.safetensors", folder / "undisturbed.safetensors", 1e-4)


def test_a_private_run_spends_only_the_rest_of_its_epsilon(tmp_path):
    done = run(**PRIVATE, out=copied("runs/private", tmp_path), resume=True)
    assert read_rounds(done.folder)[:2] == read_rounds(RUNS / "private")
    assert Run(RUNS / "private")["privacy"]["epsilon"] == pytest.approx(3.96, abs=1e-3)
    assert done["privacy"]["epsilon"] == pytest.approx(5, abs=1e-3)


def test_a_study_predicts_by_its_coefficients_and_can_be_exported(tmp_path):
    made = predict(RUNS / "study", pd.DataFrame({"age": [50, 60], "ward": ["A", "B"], "dose": 4}))
    intercept, age, dose, ward_a = pd.read_csv(RUNS / "study/coefficients.csv").coefficient
    logits = intercept + age * made.age + dose * 4 + ward_a * (made.ward == "A")
    np.testing.assert_allclose(made.probability_yes, 1 / (1 + np.exp(-logits)), atol=1e-6)
    assert made.prediction.tolist() == ["no", "yes"]
    assert main(["export", str(RUNS / "study"), f"out={tmp_path}"]) == 0
    assert "no, yes" in (tmp_path / "SITE.md").read_text()


def apps(package):
    return (runpy.run_path(str(package / f"{side}.py"))["app"] for side in ("client", "server"))


def test_an_exported_study_finds_the_simulated_model(tmp_path):
    client, server = apps(RELEASED / "apps/study_app")
    with LocalGrid(client, 3) as grid:
        for context, file in zip(grid.contexts, sorted(TABLES.glob("sites/*")), strict=True):
            context.node_config[DATA] = str(file)
        server(grid, Context(1, 0, {}, RecordDict(), {"out": str(tmp_path), "timeout": 1}))
    ours, theirs = (pd.read_csv(x / "coefficients.csv") for x in (tmp_path, RUNS / "study"))
    pd.testing.assert_frame_equal(ours, theirs)


def train_parties(home, loses, predicts=False):
    settings, (client, server) = VerticalSettings.in_app(home), apps(home / "vertical_app")
    roles, config = settings.roles(predicts), {"predict": predicts, "timeout": 1}
    keys = {role: home / f"{role}-{predicts}.key" for role in roles}
    peers = Peers.load([new_site_key(keys[role], role, role) for role in roles])
    with ExitStack() as stack:
        grid = stack.enter_context(LocalGrid(client, len(roles), run_config=config))
        grid._loses = lambda party, message: loses(message)
        for context, role in zip(grid.contexts, roles, strict=True):
            out = home / role
            site = PartySite(settings, role, TABLES / f"{role}.csv", out, out if predicts else None)
            answer = partial(site.answer, (SiteKey.load(keys[role]), peers))
            socket = stack.enter_context(serving(answer))
            context.node_config.update({SOCKET: socket, PREDICTS: predicts})
        server(grid, Context(1, 0, {}, RecordDict(), config))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vertical_logreg", [0.11805, 0.58146, 0.26332]),
        ("secureboost", [0.32208, 0.63648, 0.53325]),
    ],
)
def test_vertical_parties_predict_and_go_on_from_their_checkpoints(name, expected, tmp_path):
    home, rounds = copied(f"vertical/{name}", tmp_path), set()
    train_parties(home, lambda message: False, predicts=True)
    chances = pd.read_csv(home / "guest/predictions.csv").probability_yes
    np.testing.assert_allclose(chances[5:8], expected, atol=1e-5)
    train_parties(home, lambda message: rounds.add(message.metadata.group_id))
    assert rounds == {"0", "2", "3", "4"}  # The greeting, set-up, round 3 and the scores.
    for part in (f"{role}/model.safetensors" for role in ("guest", "host")):
        assert_same_tensors(home / part, RELEASED / "vertical" / name / part, 1e-9)


@pytest.mark.parametrize("name", VERTICAL)
def test_a_simulated_vertical_run_can_be_extended_to_the_parties_model(name, tmp_path):
    task = {"name": name, "label": "ill", **VERTICAL[name]}
    task |= {role: str(TABLES / f"{role}.csv") for role in ("guest", "host")}
    folder = copied(f"runs/{name}", tmp_path)
    run(task=task, scheme="plain", rounds=3, out=folder, resume=True)
    assert read_rounds(folder)[:1] == read_rounds(RUNS / name)
    model = load_file(folder / "model.safetensors")
    for key, x in load_file(RELEASED / f"vertical/{name}/host/model.safetensors").items():
        assert key.endswith("names") or model[key] == pytest.approx(x, abs=1e-6)


def deployed(home, name):
    scheme, settings = DEPLOYED[name]
    demand = {"unit": "client", "epsilon": 8, "account": home / "account-{partition-id}.json"}
    policy = {"privacy": demand} if "privacy" in settings else {}
    return Federation(3, scheme, checkpoint=home / "sites", **policy)


def deploy(federation, home, name):
    adam = FedAdam(fraction_evaluate=0.0)
    return federation.run(4, adam, checkpoint=home / "server.checkpoint", **DEPLOYED[name][1])


@pytest.mark.parametrize("name", ["sparse", "committee", "shares"])
def test_a_deployment_that_died_in_round_3_ends_with_the_undisturbed_model(name, tmp_path):
    home, (scheme, settings) = copied(f"deployments/{name}", tmp_path), DEPLOYED[name]
    result = deploy(resumed := deployed(home, name), home, name)
    assert (list(resumed.seen), list(result.train_metrics_clientapp)) == ([3, 4], [1, 2, 3, 4])
    (whole := Federation(3, scheme)).run(4, FedAdam(fraction_evaluate=0.0), **settings)
    # Arithmetic on shares rounds at random.
    np.testing.assert_allclose(resumed.model(), whole.model(), rtol=0, atol=1e-3)


def test_a_private_deployment_repeats_no_round_and_its_sites_accounts_go_on(tmp_path):
    home = copied("deployments/private", tmp_path)
    deploy(resumed := deployed(home, "private"), home, "private")
    assert list(resumed.seen) == [4]
    account = json.loads((home / "account-0.json").read_text())
    assert (account["uploads"], account["epsilon"]) == (3, pytest.approx(4.234, abs=1e-3))
