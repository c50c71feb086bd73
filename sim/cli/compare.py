"""`blindsum compare`."""

from collections.abc import Sequence
from typing import Any

from ...crypto.common import ConfigError
from ..common import output
from ..records import CURVE
from ..reporting import show_runs
from ..runners import compare
from .scheme_arguments import value_of


def overrides_and_schemes(command: str, arguments: Sequence[str]) -> tuple[list[str], Any]:
    overrides, schemes = [], None
    for text in arguments:
        if "=" not in text or text.startswith("-"):
            raise ConfigError(f"{command} takes settings as KEY=VALUE, not {text!r}.")
        if text.startswith("schemes="):
            schemes = value_of(text)
        else:
            overrides.append(text)
    return overrides, schemes


def main(arguments: Sequence[str]) -> int:
    seeds = [text for text in arguments if text.startswith("seeds=")]
    overrides, schemes = overrides_and_schemes("compare", [x for x in arguments if x not in seeds])
    runs = compare(*overrides, schemes=schemes, seeds=value_of(seeds[-1]) if seeds else None)
    show_runs(runs)
    root = next(iter(runs.values())).folder.parent
    output(f"\nRuns: {root}\nCurves: {root / CURVE}")
    return 0
