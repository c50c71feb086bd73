"""From a simulated vertical application to a Flower app."""

import json
from dataclasses import asdict
from pathlib import Path

from ...crypto.common import ConfigError
from ...strategies.cross_silo import threat_model
from ..deployment import REHEARSAL, write_app
from ..records import Run
from ..vertical import VerticalSettings
from .settings import protection


def export_application(run: Run, out: Path) -> None:
    """The app holds the run's settings, and nothing of its files or its model."""
    if run["status"] != "finished":
        raise ConfigError(f"The run in {run.folder} has not finished.")
    config = run.config
    task, agreed = dict(config["task"]), protection(config)
    files = {role: task.pop(role) for role in ("guest", "host")}
    settings = VerticalSettings(
        "blindsum-vertical/1", task, config["seed"], config["rounds"], **asdict(agreed)
    )
    write_app(
        out,
        f"{task['name']} between two parties that hold different columns.",
        "predict = false # True when the sites were started with a model.",
        settings,
        {role: str(Path(x).expanduser().resolve()) for role, x in files.items() if x},
        task=task,
        roles=settings.roles(),
        threats=threat_model(task["name"], agreed.key_bits),
    )


def party_files(app: Path, data: Path | None) -> list[tuple[str, bytes]]:
    """A name and a file for the guest and the host: those in `data`, or else the simulation's."""
    if data:
        paths = [path for role in ("guest", "host") for path in data.glob(f"{role}.*")]
    else:
        known = json.loads(place.read_bytes()) if (place := app / REHEARSAL).exists() else {}
        paths = [Path(path) for path in known.values()]
    if len(paths) != 2 or not all(path.is_file() for path in paths):
        raise ConfigError("The rehearsal needs data=FOLDER, with the files guest.csv and host.csv.")
    return [(path.name, path.read_bytes()) for path in paths]
