"""From a simulated study to a Flower app, with a sheet and a wheel for its sites."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...crypto.common import ConfigError
from ...strategies.common import check_whole
from ...strategies.interface import PublicParameters, breaches
from ...strategies.model import Layout
from ...strategies.protocol import registry
from ...strategies.server import check_security
from ...tasks.builtin import csv
from ...tasks.interface import Federation
from ...tasks.tabular import Columns
from ..config import study_of
from ..deployment import REHEARSAL, write_app
from ..records import Run
from ..reporting import Column, Table, markdown
from .results import REPORT, read_report
from .settings import AppSettings


def export(folder: Path, out: Path, sites: int | None = None) -> None:
    """The app holds the run's settings, and none of its scales, categories or coefficients."""
    run = Run(folder)
    if run["status"] != "finished" or not (folder / REPORT).exists():
        raise ConfigError(
            f"{folder} is not a finished study. Export takes a run of task=csv with "
            "task.solver=newton, since SGD would need torch at every site."
        )
    config, report = run.config, read_report(folder)
    sites = int(config["clients"]) if sites is None else sites
    check_whole("sites", sites, config["min_clients"])
    study, scheme = study_of(config), registry.build(config["scheme"])
    check_security(scheme, terms := PublicParameters(Layout(()), sites, sites), config["insecure"])
    columns = study.columns  # A site's own file needs no column that names the site.
    columns = replace(columns, site=None, ignore=[*columns.ignore, *filter(None, [columns.site])])
    model = "logistic" if report["classes"] else "linear"
    study = msgspec.structs.replace(study, columns=columns, sites=sites, model=model)
    expected = {key: report[key] for key in ("columns", "classes")}
    settings = AppSettings.of(study, config["scheme"], config["insecure"], **expected)
    place = {key: config[key] for key in ("clients", "partition", "task")}
    place["task"] |= {"path": str(Path(config["task"]["path"]).expanduser().resolve())}
    write_app(
        out,
        "A regression on several sites' tables, from secure sums.",
        'out = "study-results" # A folder on the SuperLink\'s machine.',
        settings,
        place,
        study=study,
        scheme=scheme.name,
        threats=scheme.threat_model(),
        breaches=breaches(scheme, terms),
        helpers=Counter(scheme.helpers()),
        table=markdown(_columns(settings, columns)),
    )


def _columns(settings: AppSettings, columns: Columns) -> Table:
    label = f"the label: {', '.join(settings.classes) or 'a number'}"
    rows = [
        (columns.label, label),
        *[(columns.group, "an identifier, which stays at your site")] * bool(columns.group),
        *settings.columns.items(),
        *((name, "ignored, if you have it") for name in columns.ignore),
    ]
    return Table("Its columns", [Column("name"), Column("content")], rows)


def rehearsal_files(app: Path, settings: AppSettings, data: Path | None) -> list[tuple[str, bytes]]:
    """A name and a file for each site: those in the folder `data`, or else the simulation's."""
    study = settings.loaded()
    if data is None and (app / REHEARSAL).exists():
        place: Any = json.loads((app / REHEARSAL).read_bytes())
        tables = csv.load(place["task"])
        holdings = tables.holdings(Federation(place["clients"], study.seed, place["partition"], ""))
    elif data is not None and data.is_dir():
        tables = csv.Tables.read(data, study.columns, study.test_share)
        holdings = tables.holdings(Federation(study.sites, study.seed, {}, ""))
    else:
        raise ConfigError("The rehearsal needs data=FOLDER, with a file for each site.")
    if len(holdings) != study.sites:
        raise ConfigError(
            f"The study has {study.sites} sites, and the data has {len(holdings)}. Give "
            "data=FOLDER, with a file for each."
        )
    files = []
    for (file, numbers), *others in (holding.parts for holding in holdings):
        if others:
            raise ConfigError(
                "A site's rows are in several files. Give data=FOLDER, with one each."
            )
        if numbers is None:
            files.append((file.path.name, file.path.read_bytes()))
        else:
            cells = file.cells(tables.columns)
            own = cells.frame[cells.frame.index.isin(numbers)]
            files.append(("rows.csv", own.to_csv(index=False, sep=cells.separator).encode()))
    return files
