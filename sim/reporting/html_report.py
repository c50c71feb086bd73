"""One self-contained page about any number of runs, with its tables and charts as files too."""

import base64
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from ...crypto.common import ConfigError
from ...strategies.common import check_choice, check_number
from ..cost import Network
from ..records import (
    check_folder,
    checked_rounds,
    find_audits,
    make_folder,
    named_runs,
    write_whole,
)
from . import formats, report_tables, run_charts, sweep_charts
from .chart import Chart, images
from .cost_estimate import estimate
from .front import front
from .groups import studies
from .table import Table


class _Picture(NamedTuple):
    title: str
    png: str  # In base 64.


_Section = tuple[str, list[Table | Chart | _Picture]]  # Its heading and its parts.


def report(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    network: str | os.PathLike[str] = "wan40",
    target: float | None = None,
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    log: str | Sequence[str] | None = None,
) -> Path:
    """Write `report.html`, with each table and chart as files too, as `blindsum report` does.

    Args:
        folders: Where to look for runs, by default `outputs`.
        out: The folder to write to, by default `report` in the first of `folders`.
        network: The preset or YAML file on which time and money are projected.
        target: Give the cost until this accuracy, from 0 to 1, and not of the whole run.
        x: The setting along the bottom of the sweep's chart. By default, each swept one has one.
        y: Its figure or figures, such as "upload_bytes". By default, the score, upload and time.
        log: Its logarithmic axes, of "x" and "y". By default, those whose numbers span widely.

    Returns:
        The path of the page.
    """
    sites, runs = Network.load(network), named_runs(*folders)
    if out is not None and str(out).endswith(".html"):
        raise ConfigError("out is the folder for report.html and the tables, not the page itself.")
    if target is not None:
        check_number("target", target, "(0, 1]")
    figures, axes = ([v] if isinstance(v, str) else v for v in (y, log))
    for axis in axes or ():
        check_choice("log", axis, ("x", "y"))
    folder = Path(out if out is not None else Path(folders[0] if folders else "outputs", "report"))
    folder = folder.expanduser()
    check_folder(folder)
    sections: list[_Section] = []
    found, tables, charts = studies(runs.values()), {}, {}
    for study, suffix in zip(found, _suffixes([study.task for study in found]), strict=True):
        groups = study.groups
        members = [run for group in groups for run in group.runs]
        left_out = sum(str(run["task"]) == study.task for run in runs.values()) - len(members)
        rounds = {run.folder: checked_rounds(run) for run in members}
        whole = until = {r.folder: estimate(r, rounds[r.folder], sites) for r in members}
        if target is not None:
            until = {r.folder: estimate(r, rounds[r.folder], sites, target) for r in members}
        results = tables[f"results{suffix}"] = report_tables.results(study, left_out)
        costs = tables[f"costs{suffix}"] = report_tables.costs(study, until, sites, target)
        if answer := front(study, whole, sites.name):
            tables[f"front{suffix}"] = answer
        # Epsilon has a chart of its own, of what the runs really spent.
        swept = [x] if x else [key for key in study.swept if key != "privacy.epsilon"]
        if figures and not swept:
            swept = study.swept or ["scheme"]
        wanted = figures or sweep_charts.default_figures(study, run_charts.main_score(groups))
        drawn: dict[str, Chart | None] = {
            f"by-{_file_name(key)}": sweep_charts.sweep_chart(study, whole, key, wanted, axes)
            for key in swept
        }
        drawn |= {
            "by-epsilon": run_charts.by_epsilon(groups),
            "curves": run_charts.mean_curves(study, rounds),
            "stages": run_charts.stages(groups, whole, sites.name),
            "frontier": run_charts.frontier(groups, whole, sites.name),
        }
        charts |= {f"{name}{suffix}": chart for name, chart in drawn.items() if chart}
        *sweeps, curves, stages, frontier = drawn.values()
        parts = [answer, *sweeps, results, curves, stages, costs, frontier]
        sections.append((study.task, [part for part in parts if part]))
    audits = list(find_audits(*folders, beside=[run.folder for run in runs.values()]))
    for audit, suffix in zip(audits, _suffixes([x.folder.name for x in audits]), strict=True):
        table = tables[f"audit{suffix}"] = report_tables.audit_table(audit.entries)
        image = base64.b64encode(audit.picture or b"").decode()
        pictures = [_Picture("Training data, and what each view gave", image)] * bool(image)
        sections.append((f"Audit in {audit.folder.name}", [table, *pictures]))
    tables |= {"threats": report_tables.threats(runs), "runs": report_tables.inventory(runs, found)}
    sections.append(("All runs", [tables["threats"], tables["runs"]]))

    drawings = {id(chart): images(chart) for chart in charts.values()}
    files = {"report.html": _page(sections, drawings)}
    for name, table in tables.items():
        files[f"{name}.md"] = formats.markdown(table)
        files[f"{name}.csv"] = formats.comma_separated(table)
        files[f"{name}.tex"] = formats.latex(table, name)
    make_folder(folder)
    for name, text in files.items():
        write_whole(folder / name, text.encode())
    for name, chart in charts.items():
        for kind in ("pdf", "png"):
            write_whole(folder / f"{name}.{kind}", drawings[id(chart)][kind])
    return folder / "report.html"


def _page(sections: list[_Section], drawings: dict[int, dict[str, bytes]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=formats.line,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.jinja").render(
        sections=sections, image=lambda chart: base64.b64encode(drawings[id(chart)]["svg"]).decode()
    )


def _file_name(text: str) -> str:
    return re.sub(r"\W", "_", text.lower()[:60], flags=re.ASCII)


def _suffixes(tasks: list[str]) -> list[str]:
    """What tells each task's files from the others', also where file names ignore case."""
    if len(tasks) == 1:
        return [""]
    names = [*map(_file_name, tasks)]
    return [f"-{name}" + f"-{n}" * (names.count(name) > 1) for n, name in enumerate(names, 1)]
