"""Benchmarks. Each module here is one `blindsum bench NAME`, and offers `run(quick)`."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """One table of measurements."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def interleave(cases: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median seconds of each case.

    A shared machine drifts within a minute, so the cases take turns and only their ratios carry
    over. The first turn is not counted: it pays for caches and page faults.
    """
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    gc.collect()
    for _ in range(repeats + 1):
        for name, case in cases.items():
            start = time.perf_counter()
            case()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(turns[1:]) for name, turns in seconds.items()}
