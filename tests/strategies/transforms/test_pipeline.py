"""A transform that an outside author writes runs under every scheme."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAdam, FedAvg, FedAvgM
from numpy.testing import assert_allclose

from blindsum.crypto.encoding import codec
from blindsum.sim import secure_mean
from blindsum.strategies.protocol import registry
from blindsum.strategies.scheme import ConfigError, Transform
from damage import cheap_federation
from support import Federation, update, weight


@dataclass(frozen=True)
class ClipNorm(Transform):
    """Scales an update down to a norm, and counts the clients that it had to."""

    norm: float
    reports = ("over_norm",)

    def forward(self, update, seat, turn):
        size = float(np.linalg.norm(update.values))
        values = update.values * min(1, self.norm / size)
        return replace(update, values=values, counts=[*update.counts, size > self.norm])


@dataclass(frozen=True)
class Negate(Transform):
    def forward(self, update, seat, turn):
        return replace(update, values=-update.values)

    def inverse(self, mean, terms, turn, clients):
        return replace(mean, values=-mean.values)


@dataclass(frozen=True)
class Faulty(Transform):
    fault: str

    def forward(self, update, seat, turn):
        values = {"short": update.values[1:], "nan": update.values * np.nan}.get(self.fault)
        return replace(update, counts=[1]) if values is None else replace(update, values=values)


SPARSE = [("plain", {}), ("quantized", {}), ("flashe", {}), ("paillier", {"batched": False})]


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in registry.names()] + [(n, x | {"sparsity": 0.75}) for n, x in SPARSE],
)
def test_a_transform_runs_under_every_scheme(name, settings):
    federation = cheap_federation(name, transforms=[ClipNorm, Negate])
    federation.update = lambda client, round_: update(client, round_) * (1 + 9 * (client < 2))
    result = federation.run(1, insecure=True, transforms=[ClipNorm(1.0), Negate()], **settings)
    rows = np.array([federation.update(client, 1) for client in range(4)])
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    if "sparsity" in settings:
        rows *= np.abs(rows) >= np.sort(np.abs(rows))[:, [-10]]
    assert_allclose(federation.model(), np.average(rows, 0, list(map(weight, range(4)))), atol=1e-4)
    assert result.train_metrics_clientapp[1]["blindsum-over_norm"] == 2


def test_no_inverse_is_applied_to_an_optimisers_step_in_place_of_the_mean():
    def run(stage):
        federation = Federation(3, {"name": "falkor", "servers": 2}, transforms=[type(stage)])
        return federation.run(1, FedAdam(fraction_evaluate=0.0), transforms=[stage])

    assert run(ClipNorm(0.1)).train_metrics_clientapp[1]["blindsum-over_norm"] == 3
    with pytest.raises(ConfigError, match="Negate's inverse changes the mean"):
        run(Negate())


@pytest.mark.parametrize("strategy", [FedAvg, FedAvgM])
def test_a_client_reads_its_update_for_the_magnitudes_once(strategy, monkeypatch):
    read, largest = [], codec._largest
    monkeypatch.setattr(codec, "_largest", lambda x: read.append(x.tobytes()) or largest(x))
    Federation(3, "committee").run(1, strategy(fraction_evaluate=0.0))
    assert [read.count(update(client, 1).tobytes()) for client in range(3)] == [1] * 3


def test_a_node_runs_no_transform_that_its_owner_has_not_allowed():
    with pytest.raises(ConfigError, match=r"configure\(transforms=\[ClipNorm\]\)"):
        Federation(3).run(1, transforms=[ClipNorm(1.0)])


@pytest.mark.parametrize(
    ("transform", "reason"),
    [
        (Faulty("short"), "Faulty gave values of shape"),
        (Faulty("nan"), "Faulty gave NaN"),
        (Faulty("count"), "for each of its reports"),
        (ClipNorm, "dataclass instance"),
    ],
)
def test_a_faulty_transform_is_named(transform, reason):
    with pytest.raises(ConfigError, match=reason):
        secure_mean(np.ones((3, 4)), transforms=[transform])
