"""`blindsum compare`."""

from collections.abc import Sequence
from typing import Any

from ...crypto.common import ConfigError
from ..config import parse
from ..records import CURVE
from ..reporting import show_runs
from ..runners import compare


def overrides_and_schemes(command: str, arguments: Sequence[str]) -> tuple[list[str], Any]:
    overrides, schemes = [], None
    for text in arguments:
        if "=" not in text or text.startswith("-"):
            raise ConfigError(f"{command} takes settings as KEY=VALUE, not {text!r}.")
        if text.startswith("schemes="):
            override: Any = parse([text])[0]
            swept = override.is_sweep_override()
            schemes = list(override.sweep_iterator()) if swept else override.value()
        else:
            overrides.append(text)
    return overrides, schemes


def main(arguments: Sequence[str]) -> int:
    overrides, schemes = overrides_and_schemes("compare", arguments)
    runs = compare(*overrides, schemes=schemes)
    show_runs(runs)
    root = next(iter(runs.values())).folder.parent
    print(f"\nRuns: {root}\nCurves: {root / CURVE}")
    return 0
