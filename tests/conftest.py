import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws constants from the loaded modules, which depend on the order of the tests.
assert providers._get_local_constants
providers._get_local_constants = providers.Constants


@pytest.fixture(autouse=True)
def unbroken_lines(monkeypatch):
    """Tests look for phrases in messages, which a line break would split."""
    monkeypatch.setattr("blindsum.sim.common.console.WIDTH", 100_000)
    monkeypatch.setenv("COLUMNS", "1000")


@pytest.fixture(autouse=True)
def same_initial_weights():
    """A model that a test builds must not depend on the process, or on the tests before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing curve.png takes a quarter of a small run's time."""
    monkeypatch.setattr("blindsum.sim.reporting.run_charts.png", lambda chart: b"")
