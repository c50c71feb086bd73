"""Learning problems. `TorchTask` describes your own, and `read_table` reads a CSV file."""

import importlib
from typing import TYPE_CHECKING, Any

from ._task import DataError

if TYPE_CHECKING:
    from ._own import TorchTask
    from ._tables import read_table

__all__ = ["DataError", "TorchTask", "read_table"]
_HOMES = {"TorchTask": "._own", "read_table": "._tables"}


def __getattr__(name: str) -> Any:
    """Import torch and pandas on first use, so that the command line starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
