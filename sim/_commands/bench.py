"""`blindsum bench`."""

import importlib
import pkgutil
from collections.abc import Sequence

from ...crypto._errors import ConfigError
from ...strategies._settings import check_choice
from .. import _bench, _machine
from .._table import show


def main(arguments: Sequence[str]) -> int:
    known = [m.name for m in pkgutil.iter_modules(_bench.__path__) if not m.name.startswith("_")]
    names = [text for text in arguments if text != "--quick"]
    if not names:
        raise ConfigError(f"Name a benchmark: {', '.join(known)}.")
    for name in names:
        check_choice("benchmark", name, known)
    for name in names:
        for report in importlib.import_module(f"{_bench.__name__}.{name}").run(
            "--quick" in arguments
        ):
            show(report.title, report.columns, report.rows, report.notes)
    machine = _machine.hardware()
    print(f"\nMeasured on {machine['cpu']}, {machine['cores']} cores, {machine['system']}.")
    return 0
