"""From a simulated study to a Flower app, with a sheet and a wheel for its sites."""

import hashlib
import json
from collections import Counter
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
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
from ..records import Run, check_folder, make_folder, write_whole
from ..reporting import Column, Table, markdown
from .results import REPORT, read_report
from .settings import FILE, PACKAGE, AppSettings
from .wheel import site_wheel

SHEET = "SITE.md"
# Where the simulation found its files. Flower bundles no file with this ending.
_REHEARSAL = "rehearsal.local"
_PROJECT = f"""[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "study"
version = "1.0.0"
description = "A regression on several sites' tables, from secure sums."
dependencies = []

[tool.hatch.build.targets.wheel]
packages = ["{PACKAGE}"]

[tool.flwr.app]
publisher = "blindsum"

[tool.flwr.app.components]
serverapp = "{PACKAGE}.server:app"
clientapp = "{PACKAGE}.client:app"

[tool.flwr.app.config]
out = "study-results" # A folder on the SuperLink's machine.
timeout = 3600 # Seconds to wait for the sites to connect, and for each of their replies.
"""
_MODULE = """from pathlib import Path

from blindsum.sim.study import {0}_app

app = {0}_app(Path(__file__).with_name("{1}"))
"""


def export(folder: Path, out: Path, sites: int | None = None) -> None:
    """The app holds the run's settings, and none of its scales, categories or coefficients."""
    run = Run(folder)
    if run["status"] != "finished" or not (folder / REPORT).exists():
        raise ConfigError(
            f"{folder} is not a finished study. Export takes a run of task=csv with "
            "task.solver=newton, since SGD would need torch at every site."
        )
    check_folder(out)
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty. Choose another out=APP.")
    config, report = run.config, read_report(folder)
    sites = config["clients"] if sites is None else sites
    check_whole("sites", sites, config["min_clients"])
    study, scheme = study_of(config), registry.build(config["scheme"])
    check_security(scheme, terms := PublicParameters(Layout(()), sites, sites), config["insecure"])
    columns = study.columns  # A site's own file needs no column that names the site.
    columns = replace(columns, site=None, ignore=[*columns.ignore, *filter(None, [columns.site])])
    model = "logistic" if report["classes"] else "linear"
    study = msgspec.structs.replace(study, columns=columns, sites=sites, model=model)
    expected = {key: report[key] for key in ("columns", "classes")}
    settings = AppSettings.of(study, config["scheme"], config["insecure"], **expected)
    name, wheel = site_wheel()
    sheet = jinja2.Template(
        resources.files(__package__).joinpath("site.md.jinja").read_text("utf-8")
    )
    place = {key: config[key] for key in ("clients", "partition", "task")}
    place["task"] |= {"path": str(Path(config["task"]["path"]).expanduser().resolve())}
    texts = {
        "pyproject.toml": _PROJECT,
        f"{PACKAGE}/__init__.py": "",
        f"{PACKAGE}/client.py": _MODULE.format("client", FILE),
        f"{PACKAGE}/server.py": _MODULE.format("server", FILE),
        f"{PACKAGE}/{FILE}": json.dumps(msgspec.to_builtins(settings), indent=2),
        _REHEARSAL: json.dumps(place, indent=2),
        SHEET: sheet.render(
            study=study,
            scheme=scheme.name,
            threats=scheme.threat_model(),
            breaches=breaches(scheme, terms),
            helpers=Counter(scheme.helpers()),
            table=markdown(_columns(settings, columns)),
            wheel=name,
            digest=hashlib.sha256(wheel).hexdigest(),
        ),
    }
    make_folder(out / PACKAGE)
    write_whole(out / name, wheel)
    for path, text in texts.items():
        write_whole(out / path, f"{text.rstrip()}\n".lstrip().encode())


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
    if data is None and (app / _REHEARSAL).exists():
        place: Any = json.loads((app / _REHEARSAL).read_bytes())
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
