"""Simulations: `run` trains, `secure_mean` runs one round, and `load_runs` reads the results."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._check import check_scheme
    from ._compare import compare
    from ._estimate import estimate_costs
    from ._grid import LocalGrid
    from ._ray import RayGrid
    from ._records import load_runs
    from ._report import report
    from ._run import run
    from ._secure_mean import secure_mean

__all__ = [
    "LocalGrid",
    "RayGrid",
    "check_scheme",
    "compare",
    "estimate_costs",
    "load_runs",
    "report",
    "run",
    "secure_mean",
]
_HOMES = {
    "LocalGrid": "grid",
    "RayGrid": "ray",
    "check_scheme": "check",
    "estimate_costs": "estimate",
    "load_runs": "records",
}

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"._{_HOMES.get(name, name)}", __name__), name)
