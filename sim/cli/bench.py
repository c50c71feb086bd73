"""`blindsum bench`."""

import importlib
import pkgutil
from collections.abc import Sequence

from ...crypto.common import ConfigError
from ...strategies.common import check_choice
from .. import benchmarks
from ..common import output
from ..records import machine as records_machine
from ..reporting import show
from .scheme_arguments import value_of


def main(arguments: Sequence[str]) -> int:
    known = [m.name for m in pkgutil.iter_modules(benchmarks.__path__)]
    names = [text for text in arguments if text != "--quick" and "=" not in text]
    settings = {text.partition("=")[0]: value_of(text) for text in arguments if "=" in text}
    for name in names:
        check_choice("benchmark", name, known)
    if not names or (settings and names != ["round"]):
        raise ConfigError(f"Name a benchmark: {', '.join(known)}. Only round takes settings.")
    for name in names:
        benchmark = importlib.import_module(f"{benchmarks.__name__}.{name}")
        for table in benchmark.run(quick="--quick" in arguments, **settings):
            show(table)
    cpu, cores, system = map(records_machine.hardware().get, ("cpu", "cores", "system"))
    output(f"\nMeasured on {cpu}, {cores} cores, {system}.")
    return 0
