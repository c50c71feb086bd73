"""Runs an experiment's cases, and saves its table and figure."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...crypto.common import on_device
from ..records import make_folder, write_whole
from ..reporting import latex, markdown, png
from . import kernels, precision, rounds, runs
from .experiment import Case, Experiment
from .sheet import Sheet
from .store import Result, Store

KINDS: dict[str, Callable[[Store, Case], Result]] = {
    "round": rounds.one,
    "training": runs.training,
    "application": runs.application,
    "masks": kernels.masks,
    "mask_counts": kernels.mask_counts,
    "operations": kernels.operations,
    "exponents": kernels.exponents,
    "keys": kernels.keys,
    "mean": precision.mean,
}


def reproduce(
    experiment: Experiment, out: Path, settings: Mapping[str, Any], kept_curves: bool = False
) -> Sheet:
    """`settings` replace those of every case."""
    stem = out / experiment.budget / experiment.name
    make_folder(stem.parent)
    kind, store = KINDS[experiment.kind], Store(out, kept_curves)
    cases = {labels: {**case, **settings} for labels, case in experiment.grid().items()}
    with on_device(settings.get("device")):
        sheet = Sheet(experiment, {labels: kind(store, case) for labels, case in cases.items()})
    tables = sheet.tables()
    files = {
        ".md": "\n".join(map(markdown, tables)).encode(),
        ".tex": "\n".join(
            latex(table, f"{stem.parent.name}-{stem.name}-{n}") for n, table in enumerate(tables, 1)
        ).encode(),
        ".csv": sheet.comma_separated().encode(),
    }
    if experiment.plot:
        files[".png"] = png(sheet.chart())
    for suffix, data in files.items():
        write_whole(stem.with_suffix(suffix), data)
    return sheet
