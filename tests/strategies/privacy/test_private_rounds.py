"""Runs with privacy over real messages: what is opened, withheld, refused and entered."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import FedAvg, FedAvgM

from blindsum.crypto.common import ConfigError, RunError
from blindsum.strategies import SecureAggregation, SecureGrid
from blindsum.strategies.privacy import Privacy
from blindsum.strategies.scheme import Transform
from support import SIZE, Federation, update

CLIENT = {"unit": "client", "epsilon": 8, "delta": 1e-5, "clip": 1.0}
FAINT = CLIENT | {"epsilon": 1e6}  # The noise is about a thousandth of the clip.
ROW = {"unit": "row", "epsilon": 1e6, "clip": 0.5, "sampling": 1, "batch_size": 4, "lr": 2}


def sites(folder, clients=4, scheme="flashe", policy=(), **demand):
    demand = {"unit": "client", "epsilon": 8, "account": folder / "{partition-id}.json"} | demand
    return Federation(clients, scheme, privacy=demand, **dict(policy))


def account(folder, site=0):
    return json.loads((folder / f"{site}.json").read_text())


@pytest.mark.parametrize("scheme", ["flashe", "committee"])
def test_the_model_is_the_plain_mean_of_clipped_updates_and_nothing_else_is_sent(scheme):
    federation = Federation(4, scheme)
    federation.metrics = lambda client, round_: {"secret-metric": 0.5}
    result = federation.run(2, FedAvg(), privacy=FAINT | {"clip": 0.1})
    updates = [update(client, round_) for client in range(4) for round_ in (1, 2)]
    expected = sum(0.1 * x / np.linalg.norm(x) for x in updates) / 4
    assert federation.model() == pytest.approx(expected, abs=4e-4)
    assert not result.evaluate_metrics_clientapp
    assert not {"secret-metric", "blindsum-clipped"} & set(result.train_metrics_clientapp[2])
    assert result.train_metrics_clientapp[2]["blindsum-epsilon"] == pytest.approx(1e6, rel=1e-4)
    steps = federation.asked("step")
    assert len(steps) == 8, "one exchange a round, with no ranges and no evaluation"
    assert not any(step.answer["names"] for step in steps)


def test_a_sum_with_too_little_noise_is_not_opened():
    federation = Federation(5, "committee")
    federation.loses = lambda party, round_, request: (party, round_) == (4, 1)
    result = federation.run(2, privacy=CLIENT | {"honest": 5})
    assert list(result.train_metrics_clientapp) == [2]
    assert not [x for x in federation.asked("serve") if x.asked["turn"][0] == 1]


def test_nan_is_not_shown_to_the_server():
    federation = Federation(4)
    federation.update = lambda client, round_: np.full(SIZE, 0.1 if client else math.nan)
    federation.run(1, privacy=FAINT)
    assert federation.model() == pytest.approx(0.075, abs=2e-3)
    assert federation.said("sends only noise")
    assert all(step.answer for step in federation.asked("step"))


def test_a_round_is_not_tried_twice_when_a_node_loses_its_keys():
    federation = Federation(4, "committee")

    def restart(party, round_, request):
        if (party, round_, request["do"]) == (3, 2, "step"):
            federation.grid.contexts[3].state.clear()

    federation.loses = restart
    result = federation.run(3, privacy=CLIENT | {"honest": 4})
    assert list(result.train_metrics_clientapp) == [1, 3]
    assert [x.asked["turn"][0] for x in federation.asked("step") if x.party == 0] == [1, 2, 3]


def test_under_row_the_step_is_the_rate_times_the_mean_gradient():
    federation = Federation(3)
    federation.metrics = lambda client, round_: dict(federation.configs[-1])
    federation.run(1, privacy=ROW)
    assert federation.configs[0] == {"server-round": 1, "privacy-clip": 0.5, "privacy-sampling": 1}
    gradients = sum(update(client, 1) for client in range(3))
    deviation = 0.5e-3 * 2 / (3 * 4)
    assert federation.model() == pytest.approx(-2 * gradients / (3 * 4), abs=7 * deviation)


def test_under_row_a_train_function_that_clips_no_rows_is_refused():
    with pytest.raises(RunError, match="sum of clipped gradients"):
        Federation(3).run(1, privacy=ROW)


def test_the_account_outlives_runs_and_nodes(tmp_path):
    for _ in range(2):
        sites(tmp_path).run(3, privacy=CLIENT | {"epsilon": 5})
    both = Privacy("client", 5).calibrated(3).spent(6)
    assert (account(tmp_path)["uploads"], account(tmp_path)["epsilon"]) == (6, pytest.approx(both))
    third = sites(tmp_path)
    with pytest.raises(ConfigError, match="its owner allows 8"):
        third.run(3, privacy=CLIENT | {"epsilon": 5})
    assert not third.seen


def test_a_run_may_spend_exactly_what_the_owner_allows(tmp_path):
    sites(tmp_path).run(7, privacy=CLIENT)
    assert 7.9999 < account(tmp_path, 3)["epsilon"] <= 8


def test_an_account_that_another_run_empties_stops_the_uploads(tmp_path):
    federation = sites(tmp_path)

    def meanwhile(party, round_, request):
        if (party, round_, request["do"]) == (0, 2, "step"):
            spent = account(tmp_path)
            spent["rdp"] = {order: 4 * value for order, value in spent["rdp"].items()}
            (tmp_path / "0.json").write_text(json.dumps(spent))

    federation.loses = meanwhile
    federation.run(3, privacy=CLIENT)
    assert [bool(x.answer) for x in federation.asked("step") if x.party == 0] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("text", ["", "{}", "[", '{"format": "blindsum-account/2"}'])
def test_a_damaged_account_is_not_taken_for_an_empty_one(tmp_path, text):
    (tmp_path / "one.json").write_text(text)
    with pytest.raises(ConfigError, match="cannot read its privacy account"):
        sites(tmp_path, account=tmp_path / "one.json").run(1, privacy=CLIENT)
    assert (tmp_path / "one.json").read_text() == text


@pytest.mark.parametrize(
    ("scheme", "privacy", "message"),
    [
        ("flashe", None, "the run has none"),
        ("flashe", ROW, "the run has row"),
        ("flashe", CLIENT | {"epsilon": 8.01}, "its owner allows 8"),
        ("flashe", CLIENT | {"delta": 1e-3}, "its owner allows 8"),
        ("flashe", CLIENT | {"noise": "central"}, "too little noise"),
        ("quantized", CLIENT, "too little noise"),
        ("flashe", CLIENT | {"honest": 4}, "this node on 3 at most"),
    ],
)
def test_the_server_cannot_lower_what_an_owner_demands(tmp_path, scheme, privacy, message):
    federation = sites(tmp_path, scheme=scheme, honest=3)
    with pytest.raises(ConfigError, match=message):
        federation.run(1, privacy=privacy)
    assert not federation.seen


def test_a_nodes_own_settings_hold_whatever_the_app_says(tmp_path):
    federation = sites(tmp_path, epsilon=100)
    for context in federation.grid.contexts:
        own = {"unit": "client", "epsilon": 2, "account": str(tmp_path / "{partition-id}.json")}
        context.node_config.update({f"blindsum-privacy-{key}": x for key, x in own.items()})
    with pytest.raises(ConfigError, match="its owner allows 2"):
        federation.run(2, privacy=CLIENT)
    federation.run(2, privacy=CLIENT | {"epsilon": 2})
    assert account(tmp_path)["uploads"] == 2


def test_a_site_that_demands_privacy_answers_no_grid_and_no_stock_server(tmp_path):
    federation = sites(tmp_path, scheme="committee", policy={"queries": True})
    with pytest.raises(ConfigError, match="the run has none"):
        federation.start(SecureAggregation(FedAvgM(), "committee"), 1)
    stock = sites(tmp_path, scheme="plain")
    stock.route = lambda exchange: [exchange.reply]
    stock.start(FedAvg(), 1)
    assert not federation.seen and not stock.seen


@pytest.mark.parametrize("scheme", ["flashe", "committee"])
def test_a_resumed_run_repeats_no_round_and_adds_none(tmp_path, scheme):
    def start(rounds, loses=lambda *message: False):
        federation = sites(tmp_path, 4, scheme, {"checkpoint": tmp_path / "sites"})
        federation.loses = loses
        federation.run(rounds, privacy=CLIENT, checkpoint=tmp_path / "server")
        return federation

    def die(party, round_, request):
        if (party, round_, request["do"]) == (3, 2, "step"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(3, die)
    assert list(start(3).seen) == [3]
    assert [account(tmp_path, site)["uploads"] for site in (0, 3)] == [3, 2]
    with pytest.raises(ConfigError, match="other privacy or rounds"):
        start(4)


@dataclass(frozen=True)
class Weighing(Transform):
    def forward(self, update, seat, turn):
        return replace(update, values=-update.values, weight=7.0)


def test_a_weight_that_a_transform_sets_is_withheld():
    federation = Federation(3, {"name": "falkor", "open_sum": True}, transforms=[Weighing])
    federation.run(1, privacy=FAINT, transforms=[Weighing()])
    mean = sum(update(client, 1) for client in range(3)) / 3
    assert federation.model() == pytest.approx(-mean, abs=7 * 1e-3 / 3)


@dataclass(frozen=True)
class Counting(Transform):
    reports = ("large",)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheme": "ckks"}, "ckks cannot use privacy"),
        ({"scheme": "falkor"}, "scheme.open_sum=true"),
        ({"sparsity": 0.5}, "Set sparsity=0"),
        ({"clip_sigmas": 3}, "privacy.clip takes the place of scheme.clip_sigmas"),
        ({"share_model": True}, "without share_model"),
        ({"transforms": [Counting()]}, "reports counts without noise"),
        ({"bits": 4}, r"Raise scheme.bits by \d"),
    ],
)
def test_what_the_noise_would_not_cover_is_refused(settings, message):
    federation = Federation(3)
    with pytest.raises(ConfigError, match=message):
        federation.start(SecureAggregation(FedAvg(), privacy=CLIENT, **settings), 1)
    assert not federation.seen


def test_sums_of_queries_and_strategies_of_ones_own_are_refused():
    with pytest.raises(ConfigError, match="those of queries"):
        SecureGrid(Federation(3).grid, privacy=CLIENT)
    with pytest.raises(ConfigError, match=r"FedAvgM cannot run.*privacy does not cover"):
        SecureAggregation(FedAvgM(), "committee", privacy=CLIENT)


@pytest.mark.parametrize("side", ["Server", "Client"])
def test_flowers_wrappers_are_refused_with_the_setting_to_use(side):
    fixed = getattr(flower, f"DifferentialPrivacy{side}SideFixedClipping")(FedAvg(), 1, 1, 3)
    adaptive = getattr(flower, f"DifferentialPrivacy{side}SideAdaptiveClipping")(FedAvg(), 0.1, 40)
    for wrapper in (fixed, adaptive):
        with pytest.raises(ConfigError, match=r'inner strategy and privacy=\{"unit": "client"'):
            SecureAggregation(wrapper, "committee")
