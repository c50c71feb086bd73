"""One self-contained page about any number of runs, with its tables in three more formats."""

import os
from pathlib import Path

from ...crypto._errors import ConfigError
from .._estimate import estimate
from .._folder import make_folder, write_whole
from .._network import Network
from .._records import named_runs
from . import _charts, _formats, _tables
from ._formats import Table
from ._groups import by_task
from ._page import Chart, page


def report(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    network: str | os.PathLike[str] = "wan40",
    target: float | None = None,
) -> Path:
    """Write `report.html`, and each table as Markdown, CSV and LaTeX, as `blindsum report` does.

    Args:
        folders: Where to look for runs, by default `outputs`.
        out: The folder to write to, by default `report` in the first of `folders`.
        network: The preset or YAML file on which time and money are projected.
        target: Give the cost until this accuracy, from 0 to 1, and not of the whole run.

    Returns:
        The path of the page.
    """
    sites, runs = Network.load(network), named_runs(*folders)
    if out is not None and str(out).endswith(".html"):
        raise ConfigError("out is the folder for report.html and the tables, not the page itself.")
    parts: list[Table | Chart | str] = []
    tasks = by_task(runs.values())
    for index, (task, groups) in enumerate(tasks.items(), 1):
        members = [run for group in groups for run in group.runs]
        whole = {run.folder: estimate(run, sites) for run in members}
        until = whole if target is None else {r.folder: estimate(r, sites, target) for r in members}
        suffix = f"-{index}" * (len(tasks) > 1)
        parts += [
            task,
            _tables.results(f"results{suffix}", task, groups),
            Chart("Learning curves", _charts.curves(groups)),
            Chart(f"Where a round goes on {sites.name}", _charts.stages(groups, whole)),
            _tables.costs(f"costs{suffix}", groups, until, sites, target),
            Chart(f"Score against cost on {sites.name}", _charts.frontier(groups, whole)),
        ]
    parts += ["All runs", _tables.threats(runs), _tables.inventory(runs)]

    folder = Path(out) if out is not None else Path(folders[0] if folders else "outputs", "report")
    files = {"report.html": page(parts)}
    for table in (part for part in parts if isinstance(part, Table)):
        files[f"{table.name}.md"] = _formats.markdown(table)
        files[f"{table.name}.csv"] = _formats.comma_separated(table)
        files[f"{table.name}.tex"] = _formats.latex(table)
    make_folder(folder)
    for name, text in files.items():
        write_whole(folder / name, text.encode())
    return folder / "report.html"
