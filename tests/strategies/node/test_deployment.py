"""The example app on a SuperLink and SuperNodes with TLS. BLINDSUM_SLOW=1 adds the long runs."""

import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from blindsum.strategies.protocol import registry
from blindsum.strategies.protocol.sites import SiteKey
from example_consortium import APP, ExampleConsortium

slow = pytest.mark.skipif(not os.environ.get("BLINDSUM_SLOW"), reason="set BLINDSUM_SLOW=1")
PATIENCE = 1200
# Wraps the app. Each site notes its secrets and its uploads, and site 3 may hang on its first.
AUDITED = """
import json, time
from pathlib import Path
from flwr.clientapp import ClientApp
from blindsum.strategies.node.state_store import NodeStateStore
from blindsum.strategies.common.wire import unwrap
from . import client

def audited(message, context, call_next):
    request, vault = unwrap(message.content), NodeStateStore(context.state)
    _, update = vault.pending() or (None, None)
    reply = call_next(message, context)
    if request.get("upload") and not reply.has_error():
        seat, home = vault.get("seat"), Path(context.node_config["model-file"]).parent
        note = {name: seat[name].hex() for name in ("group_key", "secret", "identity")}
        note |= {"party": seat["party"], "turn": request["turn"], "update": update.tobytes().hex()}
        note["upload"] = unwrap(reply.content)["body"]["values"].hex()
        with (home / "uploads.jsonl").open("a") as file:
            print(json.dumps(note), file=file)
        if HANG and home.name == "client-3" and request["turn"][0] == 1:
            (home / "hanging").touch()
            time.sleep(600)
    return reply

app = ClientApp(mods=[audited])
app.train()(client.app)
"""


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(APP)


def weights(consortium):
    """The final model, of which each of the four sites must have the same bits."""
    models = consortium.models()
    assert len(models) == 4, (consortium.folder / "operator/log.txt").read_text()
    assert len({saved["weights"].tobytes() for saved in models.values()}) == 1
    assert all(saved["accuracy"] > 0.6 for saved in models.values())
    return models["client-0"]["weights"]


def simulated(folder, engine="local", **settings):
    consortium = ExampleConsortium(folder / engine)
    consortium.simulate(engine, **settings)
    return weights(consortium)


def deployed(folder, helpers=(), **settings):
    with ExampleConsortium(folder / "deployed", helpers=helpers) as consortium:
        consortium.run(consortium.config(**settings), print)
    return weights(consortium)


def audited(folder, kill, **settings):
    """The model and the sites' notes of a run in which the SuperLink held no secret."""
    app = shutil.copytree(APP, folder / "app")
    (app / "consortium/audited.py").write_text(f"HANG = {kill}{AUDITED}")
    project = app / "pyproject.toml"
    project.write_text(project.read_text().replace("consortium.client:", "consortium.audited:"))
    pieces, deadline = set(), time.monotonic() + PATIENCE

    def read(paths):
        for path in filter(Path.is_file, paths):
            with suppress(FileNotFoundError):
                data = path.read_bytes()
                pieces.update(data[start : start + 4200] for start in range(0, len(data), 4096))

    with ExampleConsortium(folder / "deployed", app) as consortium:
        folder, running = consortium.folder, consortium.submit(consortium.config(**settings))
        while running.poll() is None:
            assert time.monotonic() < deadline
            if (folder / "client-3/hanging").exists():
                consortium.kill("client-3")
                (folder / "client-3/hanging").unlink()
                consortium.start_node(3)
            # The SuperLink deletes what it has delivered, so its store is read all through the run.
            read(folder.glob("superlink/state.db*"))
            time.sleep(0.5)
    read([*folder.glob("superlink/**/*"), *folder.glob("operator/**/*")])

    def held(text):
        forms = bytes.fromhex(text), text.encode()
        return any(form in piece for form in forms for piece in pieces)

    model, files = weights(consortium), folder.glob("*/uploads.jsonl")
    notes = [json.loads(line) for path in files for line in path.read_text().splitlines()]
    # The search does find what the SuperLink relayed. A page's end may cut an upload in two.
    relayed = [held(note["upload"][:32]) or held(note["upload"][-32:]) for note in notes]
    assert sum(relayed) == len(notes) - kill
    hidden = {note[name] for note in notes for name in ("group_key", "secret", "identity")} - {""}
    hidden |= {note["update"][:32] for note in notes} | {model.tobytes()[:16].hex()}
    hidden |= {SiteKey.load(path).secret.hex() for path in folder.glob("*/site.key")}
    assert not any(map(held, hidden))
    return model, notes


def test_four_supernodes_train_the_in_process_model_and_show_the_superlink_no_secret(tmp_path):
    model, notes = audited(tmp_path, kill=False, rounds=1)
    assert len(notes) == 4
    assert model.tobytes() == simulated(tmp_path, rounds=1).tobytes()


def test_the_app_trains_with_helpers(tmp_path):
    consortium = ExampleConsortium(tmp_path, helpers=("server", "server"))
    settings = json.dumps({"servers": 2, "open_sum": True})
    consortium.simulate(scheme="falkor", settings=settings, rounds=1, timeout=0.1)
    np.testing.assert_allclose(weights(consortium), clear_round(0, range(4)), atol=2e-4)


@slow
def test_the_app_trains_the_same_model_under_ray(tmp_path):
    assert simulated(tmp_path, "ray").tobytes() == simulated(tmp_path).tobytes()


@slow
@pytest.mark.parametrize(
    ("scheme", "settings"),
    [
        *((name, {}) for name in ("batchcrypt", "paillier", "bfv", "ckks")),
        ("flhhe", {"workers": 1}),
        ("falkor", {"servers": 2, "open_sum": True}),
        ("falkor", {"servers": 2}),
    ],
    ids=["batchcrypt", "paillier", "bfv", "ckks", "flhhe", "falkor_opened", "falkor_shares"],
)
def test_each_scheme_runs_on_supernodes(tmp_path, scheme, settings):
    built = registry.build(scheme, settings)
    config = {"scheme": scheme, "settings": json.dumps(settings), "rounds": 1}
    model = deployed(tmp_path, tuple(built.helpers()), **config)
    if built.exact:
        assert model.tobytes() == simulated(tmp_path, **config).tobytes()
    else:
        np.testing.assert_allclose(model, clear_round(0, range(4)), atol=2e-4)


@slow
def test_a_committee_of_pinned_supernodes_trains_the_codecs_in_process_model(tmp_path):
    """Three of the four sites sit on it, so the pins decide which."""
    config = {"scheme": "committee", "settings": json.dumps({"members": 3}), "rounds": 2}
    model = deployed(tmp_path, **config)
    assert model.tobytes() == simulated(tmp_path, **config).tobytes()
    assert model.tobytes() == simulated(tmp_path / "flashe", rounds=2).tobytes()


def clear_round(start, sites):
    from consortium import task

    data = [task.rows(site) for site in sites]
    trained = [task.train(task.initial() + start, rows)[0] for rows in data]
    return np.average(trained, axis=0, weights=[len(labels) for _, labels in data])


@slow
def test_a_supernode_that_is_killed_in_mid_round_rejoins_under_new_keys(tmp_path):
    model, notes = audited(tmp_path, kill=True, rounds=2)
    np.testing.assert_allclose(model, clear_round(clear_round(0, range(3)), range(4)), atol=2e-4)
    masks = {(note["group_key"], note["party"], *note["turn"]) for note in notes}
    assert len(masks) == len(notes) == 8
    assert len({note["group_key"] for note in notes}) == 2


# Wraps the server. It dies once, as the sites' uploads of round 3 arrive.
DYING = """
import os, signal
from functools import partial
from pathlib import Path
from flwr.serverapp import ServerApp
from blindsum.strategies.common.wire import unwrap
from . import server

home = Path(os.environ["BLINDSUM_PEERS"]).parent / "superlink"
app = ServerApp()
server.SecureAggregation = partial(server.SecureAggregation, checkpoint=home / "run.checkpoint")

@app.main()
def main(grid, context):
    send = grid.send_and_receive

    def send_and_die(messages, timeout):
        request, replies = unwrap(messages[0].content), send(messages, timeout=timeout)
        if request.get("upload") and request["turn"][0] == 3 and not (home / "died").exists():
            (home / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return replies

    grid.send_and_receive = send_and_die
    server.app(grid, context)
"""


@slow
def test_a_run_outlives_its_serverapp_and_all_its_supernodes(tmp_path):
    app = shutil.copytree(APP, tmp_path / "app")
    (app / "consortium/audited.py").write_text(f"HANG = False{AUDITED}")
    (app / "consortium/dying.py").write_text(DYING)
    project = app / "pyproject.toml"
    text = project.read_text().replace("consortium.client:", "consortium.audited:")
    project.write_text(text.replace("consortium.server:", "consortium.dying:"))
    consortium = ExampleConsortium(tmp_path / "deployed", app)
    for name, settings in zip(consortium.names, consortium.settings, strict=True):
        settings["blindsum-checkpoint"] = str(consortium.folder / name / "checkpoints")
    with consortium:
        folder, running = consortium.folder, consortium.submit({"rounds": 5})
        while not (folder / "superlink/died").exists():
            assert running.poll() is None, (folder / "operator/log.txt").read_text()
            consortium._check_running()
            time.sleep(0.2)
        consortium.__exit__()
        for path in folder.glob("superlink/state.db*"):
            path.unlink()
        assert not consortium.models()
        consortium.__enter__().submit({"rounds": 5}).wait(PATIENCE)
    assert weights(consortium).tobytes() == simulated(tmp_path, rounds=5).tobytes()
    files = folder.glob("*/uploads.jsonl")
    notes = [json.loads(line) for path in files for line in path.read_text().splitlines()]
    assert sorted(note["turn"][0] for note in notes) == sorted([1, 2, 3, 3, 4, 5] * 4)
    assert len({(note["group_key"], note["party"], *note["turn"]) for note in notes}) == 24
    assert len({note["upload"] for note in notes}) == 24
