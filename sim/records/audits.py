"""An audit's files: `audit.json`, and the picture beside it."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from ...crypto.common import InputError
from .reader import read_text
from .writer import write_whole

AUDIT, PICTURE = "audit.json", "audit.png"
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class AuditEntry(msgspec.Struct):
    """What one method got from one view. `floor` is what unrelated data scores."""

    scheme: str
    view: str
    method: str
    recovered: _Share
    floor: _Share
    psnr: float | None
    floor_psnr: float | None
    opens: str
    outside_threat_model: bool


class StoredAudit(NamedTuple):
    folder: Path
    entries: list[AuditEntry]
    picture: bytes | None


def write_audit(folder: Path, entries: Sequence[AuditEntry]) -> None:
    write_whole(folder / AUDIT, json.dumps(msgspec.to_builtins(entries), indent=1).encode())


def read_audit(folder: Path) -> list[AuditEntry]:
    try:
        return msgspec.json.decode(read_text(folder / AUDIT), type=list[AuditEntry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{folder / AUDIT} is damaged: {error}.") from None


def find_audits(*folders: str | os.PathLike[str], beside: Sequence[Path]) -> Iterator[StoredAudit]:
    """Those under these folders that lie `beside` a run, since other tools use the name too."""
    roots = [Path(folder).expanduser().resolve() for folder in folders or ["outputs"]]
    for folder in dict.fromkeys(run.resolve().parent for run in beside):
        if (folder / AUDIT).exists() and any(map(folder.is_relative_to, roots)):
            picture = folder / PICTURE
            image = picture.read_bytes() if picture.is_file() else None
            yield StoredAudit(folder, read_audit(folder), image)
