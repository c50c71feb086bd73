"""One run for each combination of settings, and the figure that a search is after."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...crypto.common import ConfigError, InputError, RunError
from ...strategies.common import unknown
from ..common import say
from ..config import compose, keys
from ..records import Run, check_free, fresh_folder
from .comparison import announce, listed, slug
from .training import execute


def sweep(grid: Mapping[str, Iterable[Any]], *overrides: str, **settings: Any) -> dict[str, Run]:
    """Train once for each combination of values, as `blindsum run -m` does.

    Args:
        grid: The values of each swept setting: `{"scheme": ["plain", "flashe"], "seed": range(3)}`.
        overrides, settings: As for `run`. `out` is the folder that holds the jobs' folders.

    Returns:
        Each run, by the name of its folder, such as `scheme=flashe,seed=0`.

    Raises:
        ValueError: The input is bad, or a job failed. After a failure the other jobs still run.
    """
    if not (isinstance(grid, Mapping) and grid) or "out" in grid:
        raise ConfigError('sweep takes the values of settings other than out: {"seed": [0, 1]}.')
    if twice := grid.keys() & {*settings, *(text.partition("=")[0] for text in overrides)}:
        raise ConfigError(f"{min(twice)} is swept, so it cannot also have one value.")
    configs = {}
    for values in itertools.product(*(listed(key, values) for key, values in grid.items())):
        own = dict(zip(grid, values, strict=True))
        name = slug(",".join(f"{key}={_text(value)}" for key, value in own.items()))
        if name in configs:
            raise ConfigError(f"Two jobs would share the folder {name}. Give each value once.")
        configs[name] = compose(overrides, settings | own)
    out = next(iter(configs.values()))["out"]
    for name, config in configs.items():
        if not (config["resume"] and out):  # A job compares settings once its data has set them.
            check_free(config | {"out": out and str(Path(str(out), name))})
    root = fresh_folder() if out is None else Path(str(out))
    runs, failures = {}, dict[str, Exception]()
    for number, (name, config) in enumerate(configs.items(), 1):
        announce(name, number, len(configs))
        try:
            runs[name] = execute(config | {"out": str(root / name)}, root)
        except Exception as error:
            say(f"Job {name} failed: {error}")
            failures[name] = error
    if failures:
        name, error = next(iter(failures.items()))
        raise RunError(
            f"{len(failures)} of {len(configs)} jobs failed, and {root} holds the others. "
            f"The first was {name}: {error}"
        ) from error
    return runs


def _text(value: Any) -> str:
    """A value as it stands in a job's name."""
    if isinstance(value, Mapping):
        named = ("name", "_target_")
        return ",".join(f"{key}=" * (key not in named) + _text(x) for key, x in value.items())
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(getattr(value, "__name__", value))


def objective(run: Run, figures: str | Sequence[str]) -> float | list[float]:
    """Figures of the summary by their dotted keys, such as `metrics.loss`."""
    if not isinstance(figures, str):
        return [_figure(run, key) for key in figures]
    return _figure(run, figures)


def _figure(run: Run, key: str) -> float:
    if key not in (known := list(keys(run))):
        raise unknown("objective", key, known)
    if (value := run._figures.get(key)) is None:
        raise InputError(
            f"objective={key} needs a number, and the run has none there. Choose another figure "
            "of summary.json, such as metrics.loss."
        )
    return float(value)
