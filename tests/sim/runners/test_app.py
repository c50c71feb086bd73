"""`app=FOLDER` runs a Flower app that knows nothing of blindsum."""

import runpy
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from flwr.app import Context, RecordDict

from blindsum.sim import LocalGrid, compare, estimate_costs, load_runs, run
from blindsum.sim.cli.main import main
from blindsum.sim.engine import app_simulation
from blindsum.strategies.common import Meter

APPS = Path(__file__).parent / "apps"
TORCH, SKLEARN, LEGACY = (APPS / f"{name}_app" for name in ("torch", "sklearn", "legacy"))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edited(app, old, new, file="tiny.py"):
    caches = shutil.ignore_patterns("__pycache__")  # Another worker may be writing there.
    path = Path(shutil.copytree(app, "app", ignore=caches), file)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return "app"


def model(result):
    return safetensors.numpy.load_file(result.folder / "model.safetensors")


@pytest.mark.parametrize("app", [TORCH, SKLEARN, LEGACY], ids=lambda path: path.name)
def test_compare_prints_the_table_and_report_makes_its_page(app, capsys):
    schemes = "schemes=[plain,flashe,committee]"
    assert main(["compare", f"app={app}", schemes, "clients=4", "out=runs"]) == 0
    table = capsys.readouterr().out
    assert all(text in table for text in ("plain", "flashe", "committee", "3 rounds", "%"))
    assert "Evaluations and queries add" in table
    runs = load_runs("runs").set_index("scheme")
    assert min(runs["accuracy"]) > 0.7 and min(runs["seconds.train"]) > 0
    assert max(runs["accuracy"]) - min(runs["accuracy"]) < 0.02
    assert "every mean" in runs["threat_model.server_sees"]["flashe"]
    assert main(["cost", "runs"]) == main(["report", "runs"]) == 0
    assert app.name.replace("_", "-") in Path("runs/report/report.html").read_text()


def test_each_scheme_ends_with_the_model_and_scores_that_the_app_has_in_the_clear():
    torch.manual_seed(5)
    app, settings = runpy.run_path(str(TORCH / "tiny.py")), {"num-server-rounds": 2, "lr": 1.5}
    with LocalGrid(app["client"], 4, run_config=settings) as grid:
        app["server"](grid, Context(1, 1, {}, RecordDict(), settings))
    clear, schemes = app["main"].__globals__["result"], ["plain", "flashe", "falkor"]
    changes = {"num-server-rounds": 2}
    for result in compare(
        app=TORCH, run_config=changes, schemes=schemes, clients=4, seed=5
    ).values():
        for name, array in clear.arrays.items():
            np.testing.assert_allclose(model(result)[name], array.numpy(), atol=5e-4)
        assert (result["rounds"], result["parameters"]) == (2, 14)
        scores = clear.evaluate_metrics_clientapp[2], clear.evaluate_metrics_serverapp[2]
        ours = result["metrics"]["loss"], result["metrics"]["server_eval_loss"]
        assert ours == pytest.approx([x["eval_loss"] for x in scores], abs=1e-3)


def test_the_bytes_are_those_of_one_model_each_way():
    big = edited(TORCH, "Linear(6, 2)", "Linear(6, 5000)")
    result = run(app=big, scheme="plain", clients=3)
    assert result["download_bytes"] == pytest.approx(4 * 35_000, rel=0.05)
    assert result["upload_bytes"] == pytest.approx(4 * 35_000, rel=0.05)
    (evaluation,) = result.history["other_calls"][0]
    assert evaluation["download_bytes"] == pytest.approx(4 * 35_000, rel=0.05)
    assert result["other_calls"]["download_bytes"] == pytest.approx(4 * 35_000, rel=0.05)
    assert evaluation["seconds"]["train"] > 0
    # In each of three rounds, each of three clients gets the model twice and sends it once.
    (traffic,) = estimate_costs(result.folder)["traffic_bytes"]
    assert traffic == list(result.history["total_bytes"])[-1]
    assert traffic == pytest.approx(27 * 4 * 35_000, rel=0.05)


def test_no_run_is_charged_for_an_import(monkeypatch):
    app, clock = edited(LEGACY, "errors = ", "import slow; errors = "), time.perf_counter
    Path(app, "slow.py").write_text("import time\ntime.skipped.append(1000)")
    monkeypatch.setattr(time, "skipped", skipped := [], raising=False)
    monkeypatch.setattr(app_simulation, "Meter", lambda: Meter(lambda: clock() + sum(skipped)))
    assert run(app=app, scheme="plain", clients=3)["seconds"]["round"] < 50 and skipped


def test_an_app_that_only_evaluates_has_a_round_for_each_call():
    result = run(app=edited(TORCH, "FedAvg(", "FedAvg(fraction_train=0.0, "), clients=3)
    assert list(result.history["round"]) == [1, 2, 3] and "no train message" in result["remark"]
    assert result["accuracy"] is not None and not (result.folder / "model.safetensors").exists()


OWN_START = """
from flwr.serverapp.strategy import FedAvg as Stock, Result
class FedAvg(Stock):
    def start(self, grid, initial_arrays, num_rounds, *args, evaluate_fn=None, **kwargs):
        messages = self.configure_train(1, initial_arrays, ConfigRecord({"lr": 1.0}), grid)
        arrays, _ = self.aggregate_train(1, grid.send_and_receive(messages))
        evaluate_fn(1, arrays)
        return Result(arrays)
from flwr.app import ConfigRecord
"""


def test_a_strategy_with_its_own_start_gives_its_model_and_scores():
    app = edited(TORCH, "from flwr.serverapp.strategy import FedAvg", OWN_START)
    result = run(app=app, scheme="committee", clients=3)
    assert len(model(result)) == 2 and result["metrics"]["loss"] > 0


def test_a_sweep_changes_the_apps_own_settings_and_logs_to_wandb():
    sweep = ["+run_config.num-server-rounds=1,2", "wandb=offline", "out=runs"]
    assert main(["run", "-m", f"app={LEGACY}", "clients=3", *sweep]) == 0
    assert sorted(load_runs("runs")["rounds"]) == [1, 2]
    assert len(list(Path("runs").glob("*/wandb/offline-run-*"))) == 2


def test_a_client_that_raises_is_left_out_and_named(capsys):
    app = edited(
        SKLEARN, "model.fit(x, y)", 'model.fit(x, y), 1 / context.node_config["partition-id"]'
    )
    result = run(app=app, scheme="committee", clients=5)
    assert list(result.history["summed"]) == [4, 4, 4]
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["app=."], "Cannot find pyproject.toml"),
        ([f"app={LEGACY}", "rounds=10"], "rounds cannot apply with app="),
        ([f"app={LEGACY}", "task=digits", "dropout=0.1"], "task, dropout cannot apply"),
        ([f"app={LEGACY}", "+run_config.lrr=1"], "'lr'"),
        ([f"app={LEGACY}", "clients=2"], "min_clients is 3"),
        (["+run_config.lr=1"], "needs app=FOLDER"),
    ],
)
@pytest.mark.parametrize("command", [["run"], ["compare", "schemes=[plain]"]])
def test_bad_settings_are_named_before_a_folder_is_made(command, arguments, text, capsys):
    assert main([*command, *arguments]) == 2
    assert text in capsys.readouterr().err
    assert not Path("outputs").exists()


def test_a_server_is_shown_inexact_decryptions_only_with_insecure():
    with pytest.raises(ValueError, match="insecure"):
        run(app=LEGACY, scheme="ckks", clients=3)
    assert "inexact" in run(app=LEGACY, scheme="ckks", clients=3, insecure=True)["insecure"][0]


WORKFLOW = """
from flwr.server import LegacyContext, strategy, workflow
server, client = ServerApp(), ClientApp(client_fn)
@server.main()
def main(grid, context):
    median = strategy.FedMedian(initial_parameters=ndarrays_to_parameters([np.zeros(4)]))
    workflow.DefaultWorkflow()(grid, LegacyContext(context, ServerConfig(1), median))
"""
READS_TEXT = "fit_metrics_aggregation_fn=lambda replies: replies[0][1]['site']"
LAST_LINE = "server, client = ServerApp(server_fn=server_fn), ClientApp(client_fn)"
BLINDSUM = "__import__('blindsum.strategies').strategies"
WRAPPED = f'{BLINDSUM}.SecureAggregation(FedAvg(), "committee")'
REFUSAL = "__import__('flwr').app.Error(7, 'no data today')"


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        ((LEGACY, "tiny:server", "tiny:absent", "pyproject.toml"), "attribute absent"),
        ((LEGACY, "tiny:client", "tiny:server", "pyproject.toml"), "not a ClientApp"),
        ((LEGACY, "[project]", "[project", "pyproject.toml"), "is not a Flower app"),
        ((LEGACY, "import numpy", "import absent"), "No module named 'absent'"),
        ((LEGACY, "= FedAvg(", "= 1 / 0 or FedAvg("), "ServerApp raised ZeroDivisionError"),
        ((LEGACY, "= FedAvg(", f"= FedAvg({READS_TEXT}, "), "without the clients' text"),
        ((LEGACY, "errors = ", "errors = 1 / 0 + "), "ClientApp raised ZeroDivisionError"),
        ((LEGACY, "import FedAvg", "import FedMedian as FedAvg"), "FedMedian cannot run"),
        ((LEGACY, LAST_LINE, WORKFLOW), "FedMedian cannot run"),
        ((LEGACY, "= FedAvg(", "= FedAvg(min_available_clients=9, "), "Raise clients"),
        ((LEGACY, "self.lr * errors", "0 * errors"), "initial model"),
        ((TORCH, "import FedAvg", "import Krum as FedAvg"), "Krum cannot run"),
        ((TORCH, "FedAvg(", "FedAvg(min_train_nodes=9, "), "Raise clients"),
        ((TORCH, "FedAvg(", "FedAvg(fraction_train=0.0, fraction_evaluate=0.0, "), "no message"),
        ((TORCH, "ClientApp()", f"ClientApp(mods=[{BLINDSUM}.secure_mod])"), "has secure_mod"),
        ((TORCH, 'FedAvg(weighted_by_key="rows")', WRAPPED), "has SecureAggregation"),
        ((TORCH, "Message(content,", f"Message({REFUSAL},"), "no data today"),
    ],
)
def test_an_app_that_trains_nothing_fails_with_its_cause(edit, text, capsys, caplog):
    assert main(["run", f"app={edited(*edit)}", "scheme=committee", "clients=4", "out=run"]) == 2
    said = capsys.readouterr().err
    assert text in said.rpartition("blindsum: ")[2] and "Traceback" not in said
    assert not any(record.exc_info for record in caplog.records)
    assert ".." not in said.rpartition("blindsum: ")[2].replace("...", "")
    assert not Path("run/model.safetensors").exists()
    assert not Path("run").exists() or list(load_runs("run")["status"]) == ["failed"]


LOOP = """
    arrays = initial
    for kind in "query", "train", "train":
        content = RecordDict({"arrays": arrays})
        (reply,) = grid.send_and_receive([Message(content, n, kind) for n in grid.get_node_ids()])
        arrays = reply.content.get("arrays", arrays)
    # """


def test_an_app_with_its_own_loop_has_a_round_for_each_training():
    path = Path(edited(SKLEARN, "\n    FedAvgM(", LOOP), "tiny.py")
    path.write_text(path.read_text().replace("client.evaluate()", "client.query()"))
    result = run(app="app", clients=3)
    assert (result["status"], result["rounds"], result["accuracy"]) == ("finished", 2, None)
    (query,), later = result.history["other_calls"]
    assert (query["type"], query["summed"], later) == ("query", 3, [])
    assert main(["report", "outputs"]) == 0
