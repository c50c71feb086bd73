"""Reads run folders."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...crypto.common import ConfigError, InputError
from ..common import yaml_files
from ..config import with_later_settings
from . import machine, shapes

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
CONFIG, ROUNDS, SUMMARY = "config.yaml", "rounds.jsonl", "summary.json"
_MOST_BYTES = 1 << 28


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file.")
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is over 256 MiB, the most that a run's record may be.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _record(text: str, where: object) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where} does not hold a JSON object.")
    return record


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    try:
        config = yaml_files.read(path, typed=True)
    except ConfigError as error:
        raise InputError(
            f"{path} does not hold a run's settings: {yaml_files.reason(error)}"
        ) from None
    if not isinstance(config, dict):
        raise InputError(f"{path} does not hold a run's settings.")
    return config


def read_rounds(folder: Path) -> list[dict[str, Any]]:
    """A last line that a crash cut short is left out."""
    path = folder / ROUNDS
    *lines, last = read_text(path).split("\n") if path.exists() else [""]
    rows = [_record(line, f"{path}, line {n},") for n, line in enumerate(lines, 1) if line.strip()]
    try:
        return [*rows, _record(last, path)]
    except InputError:
        return rows


class Run(dict[str, Any]):
    """A run's `summary.json`, and the way to the rest of its folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / SUMMARY
        super().__init__(_record(read_text(path), path))
        if type(self.get("format")) is not int:
            raise InputError(f"{path} is not the summary of a blindsum run: it has no format.")
        if self["format"] > FORMAT:
            raise InputError(f"{path} has format {self['format']}, which needs a newer blindsum.")
        shapes.check(shapes.SummaryShape, self, path)

    @property
    def config(self) -> dict[str, Any]:
        config = read_config(self.folder)
        shapes.check(shapes.ConfigShape, config, self.folder / CONFIG)
        return config

    @property
    def _settings(self) -> dict[str, Any]:
        """`config`, with the settings that came after the release that stored it."""
        versions = self.get("versions")
        if (
            isinstance(versions, dict)
            and versions.get("blindsum") == machine.versions()["blindsum"]
        ):
            return self.config
        return with_later_settings(self.config)

    @property
    def _figures(self) -> dict[str, float]:
        """The summary's numbers, by dotted keys such as `last_delivery.seconds.decrypt`."""
        return dict(_numbers(self))

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each round."""
        return _frame(checked_rounds(self))


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}.")
        elif type(value) in (int, float):
            yield f"{prefix}{key}", value


def _frame(records: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    try:
        return pd.json_normalize(records)
    except UnicodeEncodeError as error:
        raise InputError(
            f"A run's name or record is not valid Unicode: {error.object!a:.200}."
        ) from None


def checked_rounds(run: Run) -> list[dict[str, Any]]:
    """Every round once, since totals over some of them would pass for the whole run's."""
    rows, path = read_rounds(run.folder), run.folder / ROUNDS
    check_rounds(rows, path)
    if run["status"] != "finished":
        return rows
    if len(rows) < run["completed_rounds"]:
        raise InputError(
            f"{path} holds {len(rows)} rounds, and {SUMMARY} says {run['completed_rounds']}."
        )
    # Release 0.1 could leave behind rounds that a killed run did after its checkpoint.
    return rows[: run["completed_rounds"]]


def check_rounds(rows: list[dict[str, Any]], path: Path) -> None:
    for number, row in enumerate(rows, 1):
        shapes.check(shapes.RoundShape, row, f"{path}, round {number},")
        if row["round"] != number:
            raise InputError(f"{path} has round {row['round']} where round {number} belongs.")


def find_runs(*folders: str | os.PathLike[str]) -> Iterator[Run]:
    seen = set()
    for folder in (Path(folder).expanduser() for folder in folders):
        if not folder.is_dir():
            file = f"{folder} is a file. Give a run's folder, or one above it."
            raise InputError(file if folder.exists() else f"There is no folder {folder}.")
        # The second pattern also finds a run whose folder is a symbolic link.
        for path in sorted({*folder.glob(SUMMARY), *folder.rglob(f"*/{SUMMARY}")}):
            # Other tools write files of that name too.
            ours = any((path.parent / name).exists() for name in (CONFIG, ROUNDS))
            if ours and path.resolve() not in seen:
                seen.add(path.resolve())
                yield Run(path.parent)


def named_runs(*folders: str | os.PathLike[str]) -> dict[str, Run]:
    """At least one run, each named by the part of its path that the others do not share."""
    folders = folders or ("outputs",)
    runs = list(find_runs(*folders))
    if not runs:
        raise InputError(f"There is no run in {', '.join(map(str, folders))}.")
    root = os.path.commonpath([run.folder.resolve().parent for run in runs])
    return {str(run.folder.resolve().relative_to(root)): run for run in runs}


def load_runs(*folders: str | os.PathLike[str]) -> "pd.DataFrame":
    """A row for each run under these folders, by default `outputs`.

    The columns are `folder`, the keys of `summary.json` (`seconds.train`), and the settings
    (`config.scheme.bits`).
    """
    import pandas as pd

    runs = find_runs(*(folders or ["outputs"]))
    rows = [{"folder": str(run.folder), **run, "config": run.config} for run in runs]
    columns = ["folder", "status", "task", "scheme", "clients", "rounds", "seed", "accuracy"]
    return _frame(rows) if rows else pd.DataFrame(columns=columns)
