"""The folder of an exported Flower app, with a sheet and a wheel for its sites."""

import hashlib
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from ...crypto.common import ConfigError
from ..records import check_folder, make_folder, write_whole
from .settings import ExportedSettings
from .wheel import site_wheel

SHEET = "SITE.md"
# Where the simulation found its files. Flower bundles no file with this ending.
REHEARSAL = "rehearsal.local"
_PROJECT = """[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{kind}"
version = "1.0.0"
description = "{description}"
dependencies = []

[tool.hatch.build.targets.wheel]
packages = ["{kind}_app"]

[tool.flwr.app]
publisher = "blindsum"

[tool.flwr.app.components]
serverapp = "{kind}_app.server:app"
clientapp = "{kind}_app.client:app"

[tool.flwr.app.config]
{config}
timeout = 3600 # Seconds to wait for the sites to connect, and for each of their replies.
"""
_MODULE = """from pathlib import Path

from blindsum.sim.{kind} import {side}_app

app = {side}_app(Path(__file__).with_name("settings.json"))
"""


def app_sources(
    kind: str, description: str, config: str, module: Callable[[str], str]
) -> dict[str, str]:
    """A Flower app's files, by path. `module` gives the source of its "client" and its "server"."""
    return {
        "pyproject.toml": _PROJECT.format(kind=kind, description=description, config=config),
        f"{kind}_app/__init__.py": "",
        **{f"{kind}_app/{side}.py": module(side) for side in ("client", "server")},
    }


def write_app(
    out: Path,
    description: str,
    config: str,
    settings: ExportedSettings,
    rehearsal: dict[str, Any],
    **facts: Any,
) -> None:
    """`facts` fill the sheet's template."""
    check_folder(out)
    if out.exists() and any(out.iterdir()):
        raise ConfigError(f"{out} is not empty. Choose another out=APP.")
    (name, wheel), kind = site_wheel(), settings.kind
    folders = [str(resources.files(f"blindsum.sim.{x}")) for x in (kind, "deployment")]
    sheet = jinja2.Environment(loader=jinja2.FileSystemLoader(folders)).get_template(
        "site.md.jinja"
    )
    texts = {
        **app_sources(kind, description, config, lambda x: _MODULE.format(kind=kind, side=x)),
        settings.file(): json.dumps(msgspec.to_builtins(settings), indent=2),
        REHEARSAL: json.dumps(rehearsal, indent=2),
        SHEET: sheet.render(wheel=name, digest=hashlib.sha256(wheel).hexdigest(), **facts),
    }
    make_folder((out / settings.file()).parent)
    write_whole(out / name, wheel)
    for path, text in texts.items():
        write_whole(out / path, f"{text.rstrip()}\n".lstrip().encode())
