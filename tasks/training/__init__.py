"""Local training and scoring with torch, of the built-in networks or of a user's own."""

from .batches import Pairs
from .local_round import LocalRound
from .row_clipping import clipped_gradients
from .rows import PADDING, Rows
from .supervised import Recipe, Supervised
from .table_task import TableTask
from .torch_task import TorchTask

__all__ = [
    "PADDING",
    "LocalRound",
    "Pairs",
    "Recipe",
    "Rows",
    "Supervised",
    "TableTask",
    "TorchTask",
    "clipped_gradients",
]
