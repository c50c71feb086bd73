"""Writes a run folder. A file is either whole or as it was, whenever the process dies."""

import fcntl
import hashlib
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import yaml

from ...crypto.common import ConfigError, InputError, MessageError
from ...strategies.common import from_bytes, read, replace_file, take, to_bytes
from ...strategies.model import Layout
from ...strategies.protocol import Model, StoredModel
from ..config import Config, choices, is_own, keys, with_later_settings
from ..engine import State
from .fingerprint import Fingerprint
from .reader import CONFIG, FORMAT, ROUNDS, SUMMARY, check_rounds, read_config, read_rounds

MODEL, CURVE, CHECKPOINT = "model.safetensors", "curve.png", "checkpoint.bin"
FINGERPRINT = "fingerprint.txt"
# Settings that may differ when a run is resumed, since they do not say what is trained.
_FREE = (
    *("rounds", "resume", "out", "device", "score_every", "wandb", "engine", "network"),
    *("insecure", "scheme.workers", "task.threads", "task.download"),
)
# How to find and read the data. These may differ where a fingerprint shows it to be the same.
_READING = ("task.path", "task.public", "task.guest", "task.host", "task.encoding", "task.decimal")


class WriteError(OSError):
    """A run's files cannot be written."""


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}.") from error


def write_whole(path: Path, data: bytes) -> None:
    with _writing(path):
        replace_file(path, data)


def check_folder(path: Path) -> None:
    if any(part.exists() and not part.is_dir() for part in (path, *path.parents)):
        raise ConfigError(f"out={path} is, or lies under, a file. Choose a folder.")


def make_folder(path: Path) -> None:
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)


def storable(config: Config) -> Config:
    """Settings as any JSON or YAML reader takes them."""
    return json.loads(json.dumps(config, default=lambda value: f"<{type(value).__name__}>"))


def fresh_folder() -> Path:
    """Make a folder under outputs/ that no other run has."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    for serial in itertools.count(1):
        folder = Path("outputs", stamp if serial == 1 else f"{stamp}_{serial}")
        with _writing(folder):
            folder.parent.mkdir(exist_ok=True)
            try:
                folder.mkdir()
            except FileExistsError:
                continue
        return folder
    raise AssertionError


def _json(record: Any, indent: int | None = None) -> bytes:
    def finite(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: finite(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(record), indent=indent).encode() + b"\n"


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], free: Container[str], prefix: str = ""
) -> Iterator[str]:
    for key in (key for key in {**old, **new} if f"{prefix}{key}" not in free):
        if key not in old:
            yield f"{prefix}{key} was not set and is now {new[key]!r}"
        elif isinstance(old[key], dict) and isinstance(new.get(key), dict):
            yield from _differences(old[key], new[key], free, f"{prefix}{key}.")
        elif old[key] != new.get(key):
            yield f"{prefix}{key} was {old[key]!r} and is now {new.get(key)!r}"


def stored_config(config: Config) -> Config:
    """The settings of the run that these would resume, or none."""
    path = Path(str(config["out"]))
    resumes = config["resume"] is True and config["out"] is not None and (path / CONFIG).is_file()
    return read_config(path) if resumes else {}


def check_free(config: Config, readable: bool = True) -> None:
    """Refuse to overwrite another run, or to resume one that had other settings.

    Unless the data is `readable`, nothing can show that it is the same in another place.
    """
    if config["out"] is None:
        if config["resume"]:
            raise ConfigError("resume=true needs out=DIR, the folder of the run to go on with.")
        return
    path = Path(str(config["out"]))
    check_folder(path)
    taken = [n for n in (CONFIG, ROUNDS, SUMMARY, MODEL, CURVE, CHECKPOINT) if (path / n).exists()]
    if taken and not (config["resume"] and CONFIG in taken):
        raise ConfigError(
            f"{path} already holds {taken[0]}. Choose another out=DIR, or set resume=true to go "
            "on with the run there."
        )
    if taken:
        old = read_config(path)
        if "scheme" not in old:
            raise ConfigError(f"{path / CONFIG} does not hold a run's settings.")
        # A user's function gives those keys its own meaning.
        known = readable and (path / FINGERPRINT).exists() and not is_own(config["task"])
        free = (*_FREE, *_READING) if known else _FREE
        if added := set(keys(config)) - set(keys(old)):
            old = with_later_settings(old)
        if config["scheme"].get("name") not in choices("scheme", built_in=True):
            free = [*free, *(key for key in added if key.startswith("scheme."))]  # It has grown.
        if config.get("privacy", {}).get("unit"):  # The noise was calibrated for the rounds.
            free = [key for key in free if key != "rounds"]
        if change := next(_differences(old, storable(config), free), None):
            raise ConfigError(f"Cannot resume the run in {path}: {change}.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @contextmanager
    def claim(cls, config: Config) -> Iterator["RunFolder"]:
        """Hold the folder against other processes."""
        path = fresh_folder() if config["out"] is None else Path(str(config["out"]))
        make_folder(path)
        handle = os.open(path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError(f"Another process is running in {path}.") from None
            except OSError:
                pass  # Some network file systems have no locks.
            check_free(config)
            yield cls(path)
        finally:
            os.close(handle)

    def check_data(self, data: Fingerprint) -> None:
        """Refuse other data than a stored model was trained on. Release 0.1 did not record it."""
        path = self.path / FINGERPRINT
        trained = any((self.path / name).exists() for name in (MODEL, CHECKPOINT))
        if trained and path.exists() and not data.matches(path.read_text("ascii", "replace")):
            raise ConfigError(
                f"Cannot resume the run in {self.path}: the task's data has changed since it "
                f"started. Restore the data or choose another out=DIR. To go on all the same, "
                f"delete {path}."
            )

    def start(self, config: Config, rows: list[dict[str, Any]], data: Fingerprint) -> None:
        self.write_config(config | {"out": str(self.path)})
        write_whole(self.path / FINGERPRINT, f"{data.text()}\n".encode())
        self.write_rounds(rows)

    def write_config(self, config: Config) -> None:
        write_whole(self.path / CONFIG, yaml.safe_dump(storable(config), sort_keys=False).encode())

    def write_rounds(self, rows: list[dict[str, Any]]) -> None:
        write_whole(self.path / ROUNDS, b"".join(map(_json, rows)))

    def append(self, row: dict[str, Any]) -> None:
        with _writing(self.path / ROUNDS), (self.path / ROUNDS).open("ab") as file:
            file.write(_json(row))

    def summarise(self, summary: dict[str, Any]) -> None:
        write_whole(self.path / SUMMARY, _json({"format": FORMAT, **summary}, indent=2))

    @contextmanager
    def summarising(self, summary: Callable[[str], dict[str, Any]]) -> Iterator[None]:
        """Write `summary(status)` now, and again when the work inside has ended in any way."""
        # Until the end it says "interrupted", which stays true if the process is killed.
        self.summarise(summary("interrupted"))
        try:
            yield
        except BaseException as error:
            with suppress(WriteError):
                if isinstance(error, Exception):
                    failure = {"error": f"{type(error).__name__}: {error}"}
                    self.summarise(summary("failed") | failure)
                else:
                    self.summarise(summary("interrupted"))
            raise
        self.summarise(summary("finished"))

    def write_model(self, arrays: Mapping[str, np.ndarray]) -> None:
        contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
        write_whole(self.path / MODEL, safetensors.numpy.save(contiguous))

    def save(self, round_: int, state: State) -> None:
        with _writing(self.path / ROUNDS), (self.path / ROUNDS).open("ab") as file:
            os.fsync(file.fileno())  # A checkpoint must never be ahead of the rows.
        packet = {"round": round_, "model": state.model.stored(), "memories": state.memories}
        body = to_bytes({"format": FORMAT, **packet, "training": list(state.training)})
        write_whole(self.path / CHECKPOINT, hashlib.sha256(body).digest() + body)

    def restore(self, layout: Layout) -> tuple[list[dict[str, Any]], State | None]:
        """The rounds up to the checkpoint, and the state after them."""
        path = self.path / CHECKPOINT
        if not path.exists():
            # The first checkpoint follows the first row, so a crash can leave one row without it.
            if (self.path / MODEL).exists() or len(read_rounds(self.path)) > 1:
                raise ConfigError(
                    f"Cannot resume the run in {self.path}: its {CHECKPOINT} is gone, and a new "
                    "start would overwrite its results. Choose another out=DIR."
                )
            return [], None
        try:
            data = path.read_bytes()
            if hashlib.sha256(data[32:]).digest() != data[:32]:
                raise MessageError("it is damaged")
            packet = from_bytes(data[32:])
            if take(packet, "format", int) > FORMAT:
                raise MessageError("it needs a newer blindsum")
            model = Model.restore(layout, read(packet.get("model"), StoredModel))
            rows = read_rounds(self.path)[: packet["round"]]
            if [row.get("round") for row in rows] != list(range(1, packet["round"] + 1)):
                raise MessageError(f"{ROUNDS} lacks some of its rounds")
        except (MessageError, OSError) as error:
            raise InputError(f"Cannot resume from {path}: {error}.") from None
        check_rounds(rows, self.path / ROUNDS)
        return rows, State(model, packet["memories"], packet.get("training", ()))
