"""`blindsum compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from ...crypto._errors import ConfigError
from .._compare import compare
from .._config import explained
from .._folder import CURVE
from .._records import Run
from .._table import show, show_runs


def show_scores(runs: Mapping[str, Run]) -> None:
    """A table of the task's own scores, such as AUROC, if it has any."""
    names = list(dict.fromkeys(name for run in runs.values() for name in run["metrics"]))
    if set(names) <= {"loss"}:
        return
    names = ["accuracy"] * any(run["accuracy"] is not None for run in runs.values()) + names
    rows = []
    for label, run in runs.items():
        scores = {**run["metrics"], "accuracy": run["accuracy"]}
        mark = "~" * (run["source"]["metrics"] == "projected")
        cells = ("-" if scores.get(n) is None else f"{mark}{scores[n]:.4f}" for n in names)
        rows.append([label, *cells])
    show("Scores on the test set", ["scheme", *names], rows)


def main(arguments: Sequence[str]) -> int:
    overrides, schemes = [], None
    for text in arguments:
        if "=" not in text or text.startswith("-"):
            raise ConfigError(f"compare takes settings as KEY=VALUE, not {text!r}.")
        if text.startswith("schemes="):
            with explained([]):
                override: Any = OverridesParser.create().parse_override(text)
            swept = override.is_sweep_override()
            schemes = list(override.sweep_iterator()) if swept else override.value()
        else:
            overrides.append(text)
    runs = compare(*overrides, schemes=schemes)
    show_runs(runs)
    show_scores(runs)
    root = next(iter(runs.values())).folder.parent
    print(f"\nRuns: {root}\nCurves: {root / CURVE}")
    return 0
