"""Apps of the shapes that people write end as they do without blindsum."""

import re
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, ServerAppComponents, ServerConfig, SimpleClientManager
from flwr.server import strategy as legacy
from flwr.server.server import fit_clients
from flwr.serverapp import ServerApp
from flwr.serverapp import strategy as stock
from flwr.serverapp.strategy import FedAvg, FedAvgM
from flwr.supercore.task_identity import TaskIdentity
from wire_grid import WireGrid

from blindsum.strategies import SecureAggregation, SecureGrid, secure_mod, secure_server_app
from blindsum.strategies.protocol import registry
from blindsum.strategies.server.support import check_strategy

CLOSE = {"atol": 5e-4, "rtol": 0}
WAYS = {
    "committee": {"scheme": "committee"},
    "flashe": {"scheme": "flashe", "share_model": True},
    "falkor": {"scheme": "falkor"},
}
everywhere = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(autouse=True)
def in_a_server_app(monkeypatch):
    for name, value in {"_task_id": 1, "_run_id": 7, "_node_id": 1}.items():
        monkeypatch.setattr(TaskIdentity, name, value)


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(x)) for name, x in arrays.items()})


def target(client):
    return np.random.default_rng(client).uniform(-1, 1, 12).astype(np.float32)


def descend(message, client):
    w, rate = message.content["arrays"]["w"].numpy(), message.content["config"].get("lr", 0.3)
    scores = {"loss": float(np.square(w - target(client)).sum()), "num-examples": 5 + 9 * client}
    after = (w + rate * (target(client) - w)).astype(np.float32)
    return {"arrays": record(w=after), "metrics": MetricRecord(scores)}


def score(message, client):
    return {"metrics": descend(message, client)["metrics"]}


def grid_for(way, train=descend, evaluate=score, query=None, clients=4, mods=(), **policy):
    """With no `way`, the nodes have no mod."""
    sharing = WAYS.get(way, {}).get("share_model", False)
    mod = secure_mod.configure(**{"share_model": sharing} | policy)
    app = ClientApp(mods=[mod, *mods] if way else [])
    for register, own in ((app.train, train), (app.evaluate, evaluate), (app.query, query)):

        def answer(message, context, own=own):
            records = own(message, context.node_config["partition-id"])
            return Message(RecordDict(records), reply_to=message)

        if own:
            register()(answer)
    return WireGrid(app, clients, registry.build(way).helpers() if way else ())


def both(way, make, initial=None, rounds=3, start=lambda: {}, **functions):
    """The results without blindsum and with it."""
    initial = initial or {"w": np.zeros(12, np.float32)}
    clear = make().start(grid_for(None, **functions), record(**initial), rounds, **start())
    strategy = SecureAggregation(make(), **WAYS[way])
    return clear, strategy.start(grid_for(way, **functions), record(**initial), rounds, **start())


def assert_alike(clear, secure):
    assert list(clear.arrays) == list(secure.arrays)
    for name, array in clear.arrays.items():
        assert array.dtype == secure.arrays[name].dtype
        np.testing.assert_allclose(secure.arrays[name].numpy(), array.numpy(), **CLOSE)
    for kind in (
        "train_metrics_clientapp",
        "evaluate_metrics_clientapp",
        "evaluate_metrics_serverapp",
    ):
        theirs, ours = getattr(clear, kind), getattr(secure, kind)
        assert list(theirs) == list(ours)
        for number, metrics in theirs.items():
            own = {k: v for k, v in ours[number].items() if not k.startswith("blindsum")}
            assert own == pytest.approx(dict(metrics), abs=2e-3)


class Decaying(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] = 0.5 / server_round
        return super().configure_train(server_round, arrays, config, grid)


def doubled(records, key):
    total = sum(x["metrics"][key] for x in records)
    mean = sum(x["metrics"]["loss"] * x["metrics"][key] for x in records) / total
    return MetricRecord({"twice": 2 * mean})


@everywhere
@pytest.mark.parametrize(
    "make",
    [
        FedAvg,
        Decaying,
        lambda: FedAvgM(server_momentum=0.7),
        lambda: FedAvg(train_metrics_aggr_fn=doubled, evaluate_metrics_aggr_fn=doubled),
        lambda: Decaying(fraction_train=0.0),
    ],
)
def test_a_strategy_gives_the_weights_and_metrics_that_it_gives_in_the_clear(way, make):
    def central(_, arrays):
        return MetricRecord({"sum": float(arrays["w"].numpy().sum())})

    assert_alike(*both(way, make, start=lambda: {"evaluate_fn": central}))


@everywhere
def test_a_strategy_with_its_own_start_saves_the_same_files(way, tmp_path):
    class Saving(FedAvg):
        def start(self, grid, initial_arrays, num_rounds, folder):
            folder.mkdir()
            arrays = initial_arrays
            for number in range(1, num_rounds + 1):
                messages = self.configure_train(number, arrays, ConfigRecord(), grid)
                arrays, _ = self.aggregate_train(number, grid.send_and_receive(messages))
                np.save(folder / f"{number}.npy", arrays["w"].numpy())

    folders = iter([tmp_path / "clear", tmp_path / "secure"])
    both(way, Saving, start=lambda: {"folder": next(folders)})
    for name in "1.npy", "2.npy", "3.npy":
        clear, secure = (np.load(tmp_path / side / name) for side in ("clear", "secure"))
        np.testing.assert_allclose(secure, clear, **CLOSE)


@everywhere
def test_clients_may_send_only_a_part_of_the_model(way):
    initial, scored = {"w": np.zeros(12, np.float32), "head": np.ones(3)}, []
    central = {"evaluate_fn": lambda number, arrays: scored.append(number)}
    assert_alike(*both(way, FedAvg, initial, start=lambda: central))
    assert scored == [0, 1, 2, 3] * 2


@everywhere
def test_complex_weights_are_averaged(way):
    def train(message, client):
        w = message.content["arrays"]["w"].numpy() + target(client) * (0.1 - 0.2j)
        return {"arrays": record(w=w.astype(np.complex64)), "metrics": weighing(client)}

    initial = {"w": np.zeros(12, np.complex64)}
    assert_alike(*both(way, lambda: FedAvg(fraction_evaluate=0.0), initial, train=train))


def weighing(client, **more):
    return MetricRecord({"num-examples": 5 + 9 * client, **more})


def call(way, kind, content=None, **functions):
    """The clients' replies to an app's own loop. With no `way`, it runs without blindsum."""
    wire, content = grid_for(way, **functions), RecordDict(content or {})
    with SecureGrid(wire, **WAYS[way]) if way else nullcontext(wire) as grid:
        messages = [Message(content, n, kind) for n in grid.get_node_ids()]
        replies = grid.send_and_receive(messages)
    return [reply.content for reply in replies]


def average(replies, read):
    """As an app would, over the replies that have the value."""
    pairs = [(read(x), x["m"]["num-examples"]) for x in replies if read(x) is not None]
    return np.average([value for value, _ in pairs], axis=0, weights=[n for _, n in pairs])


def test_a_node_sums_no_other_type_of_message():
    def client_fn(context: Context):
        return NumPyClient().to_client()

    grid = SecureGrid(WireGrid(ClientApp(client_fn, [secure_mod.configure(queries=True)])))
    messages = [Message(RecordDict(), n, "get_properties") for n in grid.get_node_ids()]
    assert "only train, evaluate and query" in grid.send_and_receive(messages)[0].error.reason


@everywhere
def test_several_records_are_averaged_and_text_stays_on_the_node(way, caplog):
    def train(_, client):
        controls, note = record(w=0.01 * target(client + 9)), ConfigRecord({"site": "Oslo"})
        arrays = record(w=target(client))
        return {"arrays": arrays, "controls": controls, "m": weighing(client), "note": note}

    sides = [call(side, "train", train=train) for side in (way, None)]
    assert set(sides[0][0]) == {"arrays", "controls", "m"}
    for title, bound in ("arrays", 5e-4), ("controls", 5e-5):
        means = (average(side, lambda x, title=title: x[title]["w"].numpy()) for side in sides)
        np.testing.assert_allclose(*means, atol=bound)
    assert "note/site cannot be summed" in caplog.text


def test_bfloat16_is_averaged_as_torch_would():
    def tensor(client):
        return torch.tensor(target(client)).bfloat16()

    def train(_, client):
        bits = Array(tensor(client).view(torch.int16).numpy().view("V2"))
        array = Array("bfloat16", bits.shape, bits.stype, bits.data)
        return {"arrays": ArrayRecord({"w": array}), "m": weighing(client)}

    def read(reply):
        array = reply["arrays"]["w"]
        assert array.dtype == "bfloat16"
        return torch.tensor(array.numpy().view(np.int16)).view(torch.bfloat16).float().numpy()

    means = (average(call(way, "train", train=train), read) for way in ("committee", None))
    np.testing.assert_allclose(*means, rtol=2**-8, atol=1e-4)


@everywhere
def test_a_metric_that_a_site_lacks_is_the_mean_of_the_others(way):
    def evaluate(_, client):
        return {"m": weighing(client, **({"auc": 0.9 ** (client / 7)} if client else {}))}

    sides = (call(side, "evaluate", evaluate=evaluate) for side in (way, None))
    ours, clear = (average(side, lambda x: x["m"].get("auc")) for side in sides)
    assert ours == pytest.approx(clear, abs=1e-6)


@everywhere
@pytest.mark.parametrize("make", [FedAvg, Decaying])
def test_an_evaluation_may_hold_only_its_weight(way, make, caplog):
    assert_alike(*both(way, make, rounds=1, evaluate=lambda _, n: {"m": weighing(n)}))
    assert "skipped" not in caplog.text


@pytest.mark.parametrize("make", [FedAvg, Decaying])
def test_a_sample_below_min_clients_grows_to_it(make):
    trained = []

    def train(message, client):
        trained.append(client)
        return descend(message, client)

    strategy = SecureAggregation(make(fraction_train=0.1, fraction_evaluate=0.1), "committee")
    grid = grid_for("committee", train, clients=6)
    result = strategy.start(grid, record(w=np.zeros(12, np.float32)), 1)
    mean = np.average([*map(target, trained)], axis=0, weights=5 + 9 * np.array(trained))
    rate = 0.5 if make is Decaying else 0.3
    np.testing.assert_allclose(result.arrays["w"].numpy(), rate * mean, **CLOSE)
    assert len(set(trained)) == 3 and list(result.evaluate_metrics_clientapp) == [1]


def test_a_loop_that_chooses_too_few_clients_gets_no_others():
    grid = SecureGrid(grid_for("committee"))
    messages = [Message(RecordDict(), n, "train") for n in list(grid.get_node_ids())[:2]]
    (key,) = grid.push_messages(messages)
    (reply,) = grid.pull_messages([key])
    assert "min_clients is 3" in reply.error.reason and reply.metadata.reply_to_message_id == key


@pytest.mark.parametrize(("size", "warned"), [(1e-4, True), (0.5, False)])
def test_a_gradient_under_its_weights_name_is_warned_of(size, warned, caplog):
    def train(_, client):
        return {"arrays": record(w=size * target(client))}

    call("committee", "train", {"arrays": record(w=target(9))}, train=train)
    assert ("as a gradient would be" in caplog.text) == warned


@pytest.mark.parametrize("make", [FedAvg, Decaying])
def test_a_run_whose_evaluations_all_fail_says_so(make, caplog):
    grid = grid_for("committee", mods=[LocalDpMod(1.0, 0.0, 1.0, 0.1)])
    SecureAggregation(make(), "committee").start(grid, record(w=np.zeros(12, np.float32)), 1)
    assert re.search(r"No evaluat.* had a sum", caplog.text)


@pytest.mark.parametrize("make", [FedAvg, Decaying])
def test_start_gives_each_rounds_bytes_and_seconds(make):
    def train(_, client):
        return {"arrays": record(w=np.full(20_000, client, np.float32)), "m": weighing(client)}

    strategy = SecureAggregation(make(fraction_evaluate=0.0), "plain")
    grid, began = grid_for("plain", train, accept="plain"), time.monotonic()
    strategy.start(grid, record(w=np.zeros(20_000, np.float32)), 2)
    costs = strategy.costs
    assert list(costs) == [0, 1, 2]
    assert costs[1]["sent-bytes"] == pytest.approx(4 * 80_000, rel=0.05)
    assert costs[1]["received-bytes"] == pytest.approx(4 * 80_000, rel=0.05)
    assert 0 < sum(x["seconds"] for x in costs.values()) < time.monotonic() - began


@everywhere
def test_a_query_gives_exact_sums(way):
    def counts(client):
        return np.random.default_rng(client).integers(0, 250, (5, 2), np.uint8)

    def query(_, client):
        numbers = MetricRecord({"rows": 10**9 + client, "deaths": [client, 3], "years": client / 8})
        return {"table": record(counts=counts(client)), "m": numbers}

    with pytest.raises(ValueError, match=r"configure\(queries=True\)"):
        call(way, "query", query=query)
    (reply,), clear = (call(side, "query", query=query, queries=True) for side in (way, None))
    assert dict(reply["m"]) == {
        key: np.sum([x["m"][key] for x in clear], axis=0).tolist() for key in clear[0]["m"]
    }
    total = sum(x["table"]["counts"].numpy().astype(int) for x in clear)
    np.testing.assert_array_equal(reply["table"]["counts"].numpy(), total)


def test_a_loop_that_never_had_a_sum_raises():
    with pytest.raises(ValueError, match=r"No round had a sum.*ZeroDivisionError"):
        SecureAggregation(Decaying(), "committee").start(
            grid_for("committee", train=lambda *_: 1 / 0), record(w=np.zeros(12)), 2
        )


def test_nodes_hand_over_no_mean_unless_their_owners_allow_it():
    grid = grid_for("flashe", share_model=False)
    with pytest.raises(ValueError, match="share_model"):
        SecureAggregation(FedAvg(), share_model=True).start(grid, record(w=np.zeros(12)), 1)


def test_under_a_shared_key_start_warns_and_clients_get_every_model(caplog):
    seen = {}

    def keep(number, arrays, context):
        seen[number] = arrays["w"].numpy()

    grid = grid_for("flashe", share_model=False, on_round=keep)
    SecureAggregation(FedAvg()).start(grid, record(w=np.zeros(12, np.float32)), 3)
    assert "the server will have no model" in caplog.text
    for number in 1, 2, 3:
        clear = FedAvg().start(grid_for(None), record(w=np.zeros(12, np.float32)), number)
        np.testing.assert_allclose(seen[number], clear.arrays["w"].numpy(), **CLOSE)


def test_messages_that_single_out_a_client_are_refused():
    with SecureGrid(grid_for("committee")) as grid:
        contents = {n: RecordDict({"c": ConfigRecord({"n": n % 5})}) for n in grid.get_node_ids()}
        with pytest.raises(ValueError, match="same type and records"):
            grid.send_and_receive([Message(x, n, "train") for n, x in contents.items()])


def test_a_median_is_refused_on_the_grid_too_and_under_any_name():
    class Robust(FedAvg):
        def aggregate_train(self, server_round, replies):
            return np.median([x.content["arrays"]["w"].numpy() for x in replies], axis=0)

    with pytest.raises(ValueError, match=r"Robust cannot run.*median"):
        SecureAggregation(Robust(), "committee")
    with pytest.raises(ValueError, match="FedMedian cannot run"):
        stock.FedMedian().start(SecureGrid(grid_for("committee")), record(w=np.zeros(12)), 1)


middle = np.median


def robust(values):
    return middle(values, axis=0)


def test_a_median_is_refused_behind_a_helper_or_in_a_loop():
    class Hidden(FedAvg):
        def aggregate_train(self, server_round, replies):
            return robust([x.content["arrays"]["w"].numpy() for x in replies])

    class Indirect(stock.FedMedian):
        def start(self, grid):
            return (lambda: grid.send_and_receive([]))()

    def loop(grid):
        strategy = stock.FedMedian()
        strategy.aggregate_train(1, grid.send_and_receive([]))

    with pytest.raises(ValueError, match=r"Hidden cannot run.*median"):
        SecureAggregation(Hidden(), "committee")
    borrowing = FedAvg()
    borrowing.aggregate_train = stock.FedMedian().aggregate_train
    with pytest.raises(ValueError, match="calls median"):
        SecureAggregation(borrowing, "committee")
    for start in Indirect().start, loop:
        with pytest.raises(ValueError, match="compares single"):
            start(SecureGrid(grid_for("committee")))


def by_sorting(records, key):
    return MetricRecord({"loss": sorted(x["metrics"]["loss"] for x in records)[len(records) // 2]})


class Discarding(FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, list(replies)[1:])


@pytest.mark.parametrize(
    ("make", "texts"),
    [
        (Decaying, []),
        (
            lambda: FedAvg(evaluate_metrics_aggr_fn=by_sorting),
            ["evaluate_metrics_aggr_fn gets one"],
        ),
        (Discarding, ["Discarding's aggregate_train gets one", "ends with an empty model"]),
    ],
)
def test_only_flowers_own_code_gets_the_one_reply_without_a_warning(make, texts, caplog):
    SecureAggregation(make(), "committee").start(grid_for("committee"), record(w=np.zeros(12)), 2)
    warnings = [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]
    assert len(warnings) == len(texts) and all(map(str.__contains__, warnings, texts))


def test_an_own_loop_is_told_that_it_gets_one_reply(caplog):
    call("committee", "train", train=lambda _, client: {"arrays": record(w=target(client))})
    assert "own loop gets one reply" in caplog.text


def test_a_strategy_and_a_grid_that_name_different_weights_are_refused():
    strategy, grid = FedAvg(weighted_by_key="rows"), SecureGrid(grid_for("committee"))
    with pytest.raises(ValueError, match="weighs replies by 'rows'"):
        strategy.start(grid, record(w=np.zeros(12)), 1)


def test_the_manual_says_what_each_of_flowers_strategies_does():
    page = (Path(__file__).parents[3] / "docs" / "flower.md").read_text()
    table = page.partition("## Flower's strategies")[2].partition("\n## ")[0]
    said = {
        name: "Refused" in row
        for row in table.splitlines()
        if row.startswith("| `")
        for name in re.findall(r"`(\w+)`", row.split("|")[1])
    }
    found = {}
    for module in stock, legacy:
        for name in set(module.__all__) - {"Result", "Strategy"}:
            try:
                check_strategy(object.__new__(getattr(module, name)))
                found[name] = False
            except ValueError:
                found[name] = True
    assert said == found


class Legacy(NumPyClient):
    def __init__(self, client):
        self.client = client

    def get_parameters(self, config):
        return [target(n) for n in range(12)]

    def fit(self, parameters, config):
        after = [x + config["lr"] * (target(self.client + n) - x) for n, x in enumerate(parameters)]
        return after, 5 + 9 * self.client, self.notes()

    def notes(self):
        return {"steps": self.client / 7, "site": "Oslo", "fresh": True, "late": self.client == 2}

    def evaluate(self, parameters, config):
        loss = float(np.square(parameters[0] - target(self.client)).sum())
        return loss, 3 + self.client, {"error": loss / 7}


def run_legacy(way, kind=legacy.FedAvg, server=None, **settings):
    models, errors = [], []

    def average(metrics):
        errors.append(sum(n * m["error"] for n, m in metrics) / sum(n for n, _ in metrics))
        return {}

    def server_fn(context):
        zeros = ndarrays_to_parameters([np.zeros(12, np.float32)] * 12)
        strategy = kind(
            **{"initial_parameters": zeros, "min_fit_clients": 4} | settings,
            on_fit_config_fn=lambda number: {"lr": 0.5 / number},
            evaluate_fn=lambda number, arrays, config: models.append(arrays),
            evaluate_metrics_aggregation_fn=average,
        )
        own = server and server(client_manager=SimpleClientManager(), strategy=strategy)
        return ServerAppComponents(own, ServerConfig(3), None if own else strategy)

    def client_fn(context: Context):
        return Legacy(context.node_config["partition-id"]).to_client()

    mods = [secure_mod.configure(share_model=True)] if way else []
    app = secure_server_app(server_fn, **WAYS[way]) if way else ServerApp(server_fn=server_fn)
    grid = WireGrid(ClientApp(client_fn, mods), 4, registry.build(way).helpers() if way else ())
    app(grid, Context(7, 1, {}, RecordDict(), {}))
    return np.array(models), errors


class Halving(Server):
    def fit_round(self, server_round, timeout):
        parameters, *rest = super().fit_round(server_round, timeout)
        return ndarrays_to_parameters([x / 2 for x in parameters_to_ndarrays(parameters)]), *rest


class OneAtATime(Server):
    def fit_round(self, server_round, timeout):
        asked = self.strategy.configure_fit(server_round, self.parameters, self.client_manager())
        fit_clients(asked, 1, timeout, server_round)


class Punctual(legacy.FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        assert all(result.metrics["fresh"] is True for _, result in results)
        kept = [pair for pair in results if not pair[1].metrics["late"]]
        return super().aggregate_fit(server_round, kept, failures)


def test_a_strategy_that_picks_clients_by_a_flag_is_warned_of(caplog):
    run_legacy("committee", Punctual)
    assert "differ in the flag 'fitres.metrics/late'" in caplog.text
    assert "ends with its initial model" in caplog.text


def test_a_legacy_client_needs_no_parameters(monkeypatch):
    monkeypatch.delattr(Legacy, "get_parameters")
    monkeypatch.setattr(Legacy, "fit", lambda self, *_: ([], 1 + self.client, {"n": self.client}))
    means, settings = [], {"initial_parameters": None, "fraction_evaluate": 0.0}
    run_legacy("committee", fit_metrics_aggregation_fn=lambda x: means.extend(x) or {}, **settings)
    assert [(weight, dict(metrics)) for weight, metrics in means] == [(1, {"n": 2})] * 3


@pytest.mark.parametrize(
    ("way", "kind", "settings"),
    [
        *((way, legacy.FedAvg, {}) for way in WAYS),
        *((way, legacy.FedAvg, {"initial_parameters": None}) for way in WAYS),
        ("committee", legacy.FedAvg, {"server": Server}),
        ("committee", legacy.FedAvg, {"server": Halving}),
        ("committee", legacy.FedAvgM, {"server_momentum": 0.5}),
        ("committee", legacy.FedProx, {"proximal_mu": 0.1}),
        ("committee", legacy.FedAdam, {"tau": 0.1}),
    ],
)
def test_a_legacy_app_gives_the_same_models_and_metrics(way, kind, settings):
    (models, errors), ours = run_legacy(None, kind, **settings), run_legacy(way, kind, **settings)
    assert models.shape == (4, 12, 12) and len(errors) == 3
    np.testing.assert_allclose(ours[0], models, **CLOSE)
    np.testing.assert_allclose(ours[1], errors, atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"kind": legacy.FedMedian}, "FedMedian cannot run"),
        ({"server": OneAtATime}, "one client at a time"),
    ],
)
def test_a_legacy_app_that_needs_single_clients_is_refused(settings, text):
    with pytest.raises(ValueError, match=text):
        run_legacy("committee", **settings)
