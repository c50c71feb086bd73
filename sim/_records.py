"""Reads run folders."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ..crypto._errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
CONFIG, ROUNDS, SUMMARY = "config.yaml", "rounds.jsonl", "summary.json"
_MOST_BYTES = 1 << 28
_REQUIRED = ("status", "task", "scheme", "clients", "rounds", "seconds", "source")


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is over 256 MiB, the most that a run's record may be.")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _record(text: str, where: object) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None
    if not isinstance(record, dict):
        raise InputError(f"{where} does not hold a JSON object.")
    return record


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(_text(folder / CONFIG))
    except (yaml.YAMLError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise InputError(f"{folder / CONFIG} does not hold a run's settings.")
    return config


def read_rounds(folder: Path) -> list[dict[str, Any]]:
    """A last line that a crash cut short is left out."""
    path = folder / ROUNDS
    *lines, last = _text(path).split("\n") if path.exists() else [""]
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
        super().__init__(_record(_text(path), path))
        if not isinstance(self.get("format"), int) or any(key not in self for key in _REQUIRED):
            raise InputError(f"{path} is not the summary of a blindsum run.")
        if self["format"] > FORMAT:
            raise InputError(f"{path} has format {self['format']}, which needs a newer blindsum.")

    @property
    def config(self) -> dict[str, Any]:
        return read_config(self.folder)

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each round."""
        import pandas as pd

        return pd.json_normalize(read_rounds(self.folder))


def find_runs(*folders: str | os.PathLike[str]) -> Iterator[Run]:
    seen = set()
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}.")
        for path in sorted(folder.rglob(SUMMARY)):
            # Other tools write files of that name too.
            if (path.parent / CONFIG).exists() and path.resolve() not in seen:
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
    return pd.json_normalize(rows) if rows else pd.DataFrame(columns=["folder", *_REQUIRED[:5]])
