"""Runs that differ only in their seed, and the statistics over them."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import stats

from .._records import Run

_IGNORED = ("seed", "out", "resume", "wandb", "network", "score_every")


class Interval(NamedTuple):
    """A mean, and the half-width of its 95% confidence interval by Student's t."""

    mean: float
    margin: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Interval | None":
        known = [value for value in values if value is not None]
        if len(known) < 2:
            return cls(known[0], None) if known else None
        error = statistics.stdev(known) / len(known) ** 0.5
        return cls(statistics.fmean(known), float(stats.t.ppf(0.975, len(known) - 1)) * error)


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Run]  # One for each seed.

    @property
    def projected(self) -> bool:
        return self.runs[0]["source"]["seconds"] == "projected"


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif f"{prefix}{key}" not in _IGNORED:
            yield (
                f"{prefix}{key}",
                value if isinstance(value, str) else json.dumps(value, default=str),
            )


def by_task(runs: Iterable[Run]) -> dict[str, list[Group]]:
    """Finished runs only. A repeat of a seed is no new sample, so the last one stands for it."""
    tasks: dict[str, dict[tuple[tuple[str, str], ...], dict[Any, Run]]] = defaultdict(dict)
    for run in runs:
        if run["status"] == "finished":
            settings = tuple(sorted(_flat(run.config)))
            tasks[run["task"]].setdefault(settings, {})[run["seed"]] = run
    return {
        task: [
            Group(_label(dict(own), [dict(other) for other in groups]), list(seeds.values()))
            for own, seeds in groups.items()
        ]
        for task, groups in tasks.items()
    }


def _label(own: dict[str, str], everyone: list[dict[str, str]]) -> str:
    """The scheme, and each setting in which comparable groups differ."""
    parts = [own.get("scheme.name", "")]
    for key, value in own.items():
        name = f"{key.partition('.')[0]}.name"
        peers = [other for other in everyone if key == name or other.get(name) == own.get(name)]
        if key != "scheme.name" and any(other.get(key, value) != value for other in peers):
            parts.append(f"{key.removesuffix('.name').removeprefix('scheme.')}={value}")
    return " ".join(parts)
