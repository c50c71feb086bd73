"""What runs at the server. Nothing here imports `node`.

`strategy`, `secure_grid` and `legacy` are the entries. `coordinator` runs each `round` over
`transport`, among the nodes that `membership` has taken through `setup`. `model_sync` keeps the
clients' models current.
"""

from .coordinator import Coordinator, Hooks, Outcome, Resumed, RoundRequest
from .legacy import run_legacy, secure_server_app
from .model_sync import RoundTotals, ServerModelSync
from .round import LiveRound
from .secure_grid import SecureGrid
from .settings import check_security, check_transforms, new_run
from .strategy import SecureAggregation
from .transport import Transport

__all__ = [
    "Coordinator",
    "Hooks",
    "LiveRound",
    "Outcome",
    "Resumed",
    "RoundRequest",
    "RoundTotals",
    "SecureAggregation",
    "SecureGrid",
    "ServerModelSync",
    "Transport",
    "check_security",
    "check_transforms",
    "new_run",
    "run_legacy",
    "secure_server_app",
]
