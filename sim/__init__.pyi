from .auditing import Reading, Recording, View, audit, record_run
from .conformance import check_scheme
from .engine import LocalGrid, RayGrid, secure_mean
from .records import load_runs
from .reporting import estimate_costs, report
from .runners import compare, run, sweep

__all__ = [
    "LocalGrid",
    "RayGrid",
    "Reading",
    "Recording",
    "View",
    "audit",
    "check_scheme",
    "compare",
    "estimate_costs",
    "load_runs",
    "record_run",
    "report",
    "run",
    "secure_mean",
    "sweep",
]
