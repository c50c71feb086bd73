"""Runs that differ only in their seed, and the statistics over them."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..records import Run
from .table import MEASURED, PROJECTED, Column, Value

Estimates = Mapping[Path, Mapping[str, Any]]  # By a run's folder.
_IGNORED = ("seed", "out", "resume", "wandb", "network")


def mean(values: Iterable[float | None], source: str) -> Value | None:
    """With its 95% confidence interval by Student's t, where there are two values or more."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Value(known[0], source) if known else None
    from scipy.special import stdtrit  # Slow to import.

    error = statistics.stdev(known) / len(known) ** 0.5
    return Value(statistics.fmean(known), source, float(stdtrit(len(known) - 1, 0.975)) * error)


@dataclass(frozen=True)
class Group:
    name: str
    runs: list[Run]  # One for each seed.
    settings: Mapping[str, str] = field(default_factory=dict)  # By dotted key, as text.

    @property
    def scheme(self) -> str:
        return self.runs[0]["scheme"]

    @property
    def label(self) -> str:
        status = self.runs[0]["status"]
        return self.name + f" ({status})" * (status != "finished") + " !" * bool(self.rules_broken)

    @property
    def rules_broken(self) -> str:
        return "; ".join(dict.fromkeys(rule for run in self.runs for rule in run["insecure"]))

    def source(self, figure: str) -> str:
        projected = any(run["source"].get(figure) == PROJECTED for run in self.runs)
        return PROJECTED if projected else MEASURED

    def value(self, figure: str) -> Value | None:
        """The mean of a figure of the summaries, such as `upload_bytes` or `seconds.train`."""
        values = (run._figures.get(figure) for run in self.runs)
        key = figure.partition(".")[0]
        # Training is real in a projected run too.
        return mean(values, MEASURED if figure == "seconds.train" else self.source(key))

    def values(self, columns: Iterable[Column]) -> list[Value | None]:
        return [self.value(column.name) for column in columns]


def over_seeds(groups: Iterable[Group]) -> str:
    """For the end of a chart's title."""
    several = any(len(group.runs) > 1 for group in groups)
    return "with 95% intervals over seeds" if several else "for one seed"


@dataclass(frozen=True)
class TaskRuns:
    """The finished runs of one task."""

    task: str
    groups: list[Group]
    usual: list[str]  # The settings that hold wherever a group's name does not say otherwise.
    swept: list[str]  # The settings in which comparable groups differ, but for the scheme.

    def _named(self, group: Group, keys: Iterable[str]) -> list[str]:
        return [_setting(key, group.settings[key]) for key in keys if key in group.settings]

    def line(self, group: Group, but: str = "") -> str:
        """The group's scheme, with those of the scheme's own settings that were swept."""
        own = (key for key in self.swept if key.startswith("scheme.") and key != but)
        return " ".join([group.scheme, *self._named(group, own)]) + " !" * bool(group.rules_broken)

    def panels(self, but: str = "") -> dict[str, list[Group]]:
        """The groups, by their values of the swept settings that are not a scheme's."""
        keys = [key for key in self.swept if not key.startswith("scheme.") and key != but]
        found = defaultdict(list)
        for group in self.groups:
            found[", ".join(self._named(group, keys))].append(group)
        return dict(sorted(found.items(), key=lambda item: natural(item[0])))


def _flat(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif f"{prefix}{key}" not in _IGNORED:
            yield (
                f"{prefix}{key}",
                value if isinstance(value, str) else json.dumps(value, default=str),
            )


def settings_of(run: Run) -> tuple[tuple[str, str], ...]:
    """All that makes a run another experiment, and not another seed."""
    # The settings of a task from Python do not describe its model.
    known = {"scheme.name": run["scheme"], "parameters": str(run["parameters"])}
    return tuple(sorted((dict(_flat(run._settings)) | known).items()))


def studies(runs: Iterable[Run]) -> list[TaskRuns]:
    """A repeat of a seed is no new sample, so the last one stands for it."""
    tasks: dict[str, dict[tuple[tuple[str, str], ...], dict[int, Run]]] = defaultdict(dict)
    for run in runs:
        if run["status"] == "finished":
            tasks[str(run["task"])].setdefault(settings_of(run), {})[run["seed"]] = run
    return [_study(task, groups) for task, groups in tasks.items()]


def _study(task: str, seeds: Mapping[tuple[tuple[str, str], ...], Mapping[int, Run]]) -> TaskRuns:
    everyone = [dict(settings) for settings in seeds]
    usual: dict[str, None] = {}
    swept: dict[str, None] = {}
    names = [_name(own, everyone, usual, swept) for own in everyone]
    if len(set(names)) < len(names):
        swept["parameters"] = None
    names = [
        name + f" parameters={own['parameters']}" * (names.count(name) > 1)
        for name, own in zip(names, everyone, strict=True)
    ]
    runs = (list(by_seed.values()) for by_seed in seeds.values())
    groups = sorted(map(Group, names, runs, everyone), key=lambda group: natural(group.name))
    return TaskRuns(task, groups, list(usual), sorted(swept))


def _setting(key: str, value: str) -> str:
    return f"{key.removesuffix('.name').removeprefix('scheme.')}={value}"


def _name(
    own: dict[str, str],
    everyone: list[dict[str, str]],
    usual: dict[str, None],
    swept: dict[str, None],
) -> str:
    """The scheme, and each setting in which comparable groups differ.

    A value that most of them share goes into `usual`, and not into each one's name.
    """
    parts = [own["scheme.name"]]
    for key, value in own.items():
        kind = "privacy.unit" if key.startswith("privacy.") else f"{key.partition('.')[0]}.name"
        peers = [other for other in everyone if key == kind or other.get(kind) == own.get(kind)]
        counts = Counter(other.get(key) for other in peers)
        if key in ("scheme.name", "parameters") or len(counts) == 1:
            continue
        setting, swept[key] = _setting(key, value), None
        if counts[value] > len(peers) / 2 and None not in counts:
            scoped = kind in own and kind not in (key, "task.name")
            usual[f"{setting} under {own[kind]}" if scoped else setting] = None
        else:
            parts.append(setting)
    return " ".join(parts)


def natural(text: str) -> list[Any]:
    """A key that sorts bits=4 before bits=16."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)", text)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
