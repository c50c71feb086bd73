from .interface import DataError
from .tabular import read_table
from .training import LocalRound, TorchTask

__all__ = ["DataError", "LocalRound", "TorchTask", "read_table"]
