import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam, FedAvg

from blindsum.crypto import mpc
from blindsum.sim import secure_mean
from blindsum.strategies.interface import PublicParameters
from blindsum.strategies.model import Layout, Optimizer
from blindsum.strategies.schemes.falkor.plan import FalkorPlan
from blindsum.strategies.schemes.falkor.scheme import Falkor
from support import SIZE, Federation, clear_mean, update

BOUND = {"name": "falkor", "servers": 2, "norm_bound": 0.5}  # Updates have norms of about 0.37.


def test_a_scaled_update_and_its_metrics_are_left_out_and_reported():
    federation = Federation(5, BOUND | {"funnel_leaves": 2})
    federation.update = lambda client, round_: update(client, round_) * (-50 if client == 3 else 1)
    result = federation.run(1, FedAvg())
    np.testing.assert_allclose(federation.model(), clear_mean([0, 1, 2, 4], 1), atol=1e-7)
    metrics = result.train_metrics_clientapp[1]
    assert metrics["loss"] == pytest.approx(np.average([0.5, 1.5, 2.5, 4.5], 0, [10, 17, 24, 38]))
    assert len(federation.said("exceeds scheme.norm_bound")) == 1
    assert result.evaluate_metrics_clientapp[1]["norm"] > 0


@pytest.mark.parametrize("cheat", ["wraps", "negative weight", "huge weight"])
def test_a_client_that_skips_the_encoding_is_refused(cheat, monkeypatch):
    upload, encode = FalkorPlan.upload, mpc.Quotients.encode

    def own_upload(plan, update, client, keys):
        if client != 1:
            return upload(plan, update, client, keys)
        words = np.zeros(SIZE, np.uint64)
        words[[3, 30]] = 2**63 * (cheat == "wraps")
        return [plan.maskings[0].upload(client, keys, words, clients=None)], 0

    def own_row(job, weight, numbers):
        lie = {"wraps": 1, "negative weight": -1, "huge weight": 2**300}[cheat]
        return [number * (lie if weight == 17 else 1) for number in encode(job, weight, numbers)]

    monkeypatch.setattr(FalkorPlan, "upload", own_upload)
    monkeypatch.setattr(mpc.Quotients, "encode", own_row)
    federation = Federation(4, BOUND)
    federation.run(1)
    np.testing.assert_allclose(federation.model(), clear_mean([0, 2, 3], 1), atol=1e-7)


def test_min_clients_counts_only_those_that_pass():
    federation = Federation(3, BOUND)
    federation.update = lambda client, round_: (
        update(client, round_) * (9 if round_ == 1 else 1) ** (client == 0)
    )
    federation.run(2, FedAdam(fraction_evaluate=0.0))
    assert not federation.seen[2][0].any()
    assert federation.said("2 client(s) took part")
    assert (np.sign(federation.model()) == np.sign(clear_mean([0, 1, 2], 2))).all()


def test_the_norm_spans_every_batch_and_buffer_and_the_cap_levels_the_weights(monkeypatch):
    monkeypatch.setattr(mpc.Mean, "BATCH", 1 << 15)
    updates = [
        {"w": np.full(70_000, 0.001 * n), "running_mean": np.full(2, n)} for n in (1.0, 2, 6)
    ]
    updates.append({"w": np.eye(1, 70_000, 69_999)[0] * 90, "running_mean": np.zeros(2)})
    updates.append({"w": np.zeros(70_000), "running_mean": np.full(2, 70.0)})
    with pytest.warns(RuntimeWarning, match="rejected client [34]") as warnings:
        result = secure_mean(updates, "falkor", [1, 9, 99, 1, 1], norm_bound=40, weight_cap=2)
    assert len(warnings) == 2
    np.testing.assert_allclose(result.value["w"], 0.0034, rtol=1e-4)
    np.testing.assert_allclose(result.value["running_mean"], 3.4, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "optimizer", "reason"),
    [
        ({"norm_bound": 0}, "fedavg", "scheme.norm_bound"),
        ({"norm_bound": float("nan")}, "fedavg", "scheme.norm_bound"),
        ({"norm_bound": 1, "open_sum": True}, "fedavg", "open_sum=false"),
        ({"norm_bound": 1, "clip": 1.5}, "fedavg", "Raise scheme.clip"),
        ({"weight_cap": 1}, "fedavg", "Set scheme.norm_bound"),
        ({"norm_bound": 1, "weight_cap": 2**26}, "fedavg", "exceed scheme.max_weight"),
        ({"norm_bound": 1}, "newton", "newton"),
        ({"norm_bound": 1e6}, "fedadam", "Lower scheme.norm_bound"),
    ],
)
def test_a_bound_that_cannot_be_checked_is_refused_before_training(settings, optimizer, reason):
    terms = PublicParameters(Layout.of({"w": np.zeros(3)}), 3, optimizer=Optimizer(optimizer))
    with pytest.raises(ValueError, match=reason):
        Falkor(**settings).check(terms)
