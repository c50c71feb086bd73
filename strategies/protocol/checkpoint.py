"""The files from which a run goes on after its server or its nodes have died. None holds a key."""

import hashlib
import os
from pathlib import Path
from typing import TypeVar

from ...crypto.common import ConfigError, MessageError, RunError
from ..common import Packet, Record, from_bytes, read, replace_file, to_bytes
from ..interface import Kind
from .messages import StoredModel

_MAGIC = b"blindsum checkpoint"
_HEAD = _MAGIC + b" 1\n"
_T = TypeVar("_T", bound=Record)


class ServerCheckpoint(Record):
    """What the server knows after a round."""

    name: str  # Stays when the run resumes, and tells the nodes which of their files to read.
    seed: int
    fixed: dict[str, bytes]  # A digest of each thing that a resumed run cannot change.
    round: int
    version: int  # Of the model.
    totals: list[tuple[int, Kind, Packet, dict[str, float]]]  # Each round's metrics and notes.
    scores: list[tuple[int, Packet]]  # From `evaluate_fn`.
    model: StoredModel | None = None  # If clients open sums, only ever the initial one.
    begun: int = 0  # Under `privacy`, the last round that was begun.
    lineage: bytes | None = None  # Of the model, if only the clients have it.


class NodeCheckpoint(Record):
    settings: bytes
    lineage: bytes
    # `PartyContext.memory` after the last two rounds that changed it, since the later of them may
    # be run again.
    memories: list[tuple[int, bytes]]
    model: StoredModel | None = None


def check_path(path: object) -> None:
    if not (path is None or (isinstance(path, str | os.PathLike) and os.fspath(path))):
        raise ConfigError(f"checkpoint must be a path, not {path!r}.")


def load(path: Path, kind: type[_T]) -> _T | None:
    """None if there is no such file."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    if not data.startswith(_MAGIC):
        raise ConfigError(f"{path} is not a checkpoint of a deployment.")
    if not data.startswith(_HEAD):
        raise ConfigError(f"The checkpoint {path} is in the format of another version of blindsum.")
    checksum, body = data[len(_HEAD) : len(_HEAD) + 32], data[len(_HEAD) + 32 :]
    if hashlib.sha256(body).digest() != checksum:
        raise ConfigError(f"The checkpoint {path} is damaged: its checksum fails.")
    try:
        return read(from_bytes(body), kind)
    except MessageError:
        raise ConfigError(f"The checkpoint {path} is another party's.") from None


def save(path: Path, checkpoint: Record) -> None:
    body = to_bytes(checkpoint)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, _HEAD, hashlib.sha256(body).digest(), body, mode=0o600)
    except OSError as error:
        raise RunError(f"Cannot write the checkpoint {path}: {error.strerror}.") from None
