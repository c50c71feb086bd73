"""Runs FLASH's cross-silo applications, whose parties do not average one model."""

from pathlib import Path

from .._config import Config
from .._records import Run

TASKS = ("psi", "vertical_logreg", "secureboost", "horizontal_logreg")


def handles(config: Config) -> bool:
    return config["task"].get("name") in TASKS


def check(config: Config) -> None:
    """Refuse bad settings without reading any data."""
    from ._settings import settled

    settled(config)


def execute(config: Config, group: Path | None = None) -> Run:
    """`group` is the folder of the sweep or comparison that this job belongs to."""
    from . import _job

    return _job.execute(config, group)
