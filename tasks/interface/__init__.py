"""What the simulator needs from a learning problem, and which rows each client holds.

Nothing here imports torch, so the command line starts at once.
"""

from .partitions import Indices, partition
from .settings import check_flag, check_number
from .source import TRAINING, Source, Total
from .task import Arrays, DataError, Federation, Poison, Task, Trained

__all__ = [
    "TRAINING",
    "Arrays",
    "DataError",
    "Federation",
    "Indices",
    "Poison",
    "Source",
    "Task",
    "Total",
    "Trained",
    "check_flag",
    "check_number",
    "partition",
]
