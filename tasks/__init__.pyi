from .interface import DataError
from .study import predict
from .tabular import read_table
from .training import LocalRound, TorchTask, clipped_gradients

__all__ = ["DataError", "LocalRound", "TorchTask", "clipped_gradients", "predict", "read_table"]
