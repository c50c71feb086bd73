"""The CPU time of this process, and of the worker processes that a cipher starts."""

import time

_in_workers = 0.0


def cpu_time() -> float:
    """`time.process_time`, plus what workers have reported."""
    return time.process_time() + _in_workers


def add_worker_time(seconds: float) -> None:
    global _in_workers
    _in_workers += seconds
