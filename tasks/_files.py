"""Where data sets live, and how a missing file is fetched."""

import hashlib
import http.client
import logging
import os
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ._task import DataError

_log = logging.getLogger("blindsum")


def data_folder() -> Path:
    chosen = os.environ.get("BLINDSUM_DATA")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("blindsum")


@dataclass(frozen=True)
class Download:
    """A publisher's file, with the size and checksum that it must have."""

    url: str
    size: int
    md5: str

    def fetch(self, target: Path) -> None:
        """The file appears only once it is whole and right."""
        _log.info("Downloading %s", self.url)
        target.parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.md5(usedforsecurity=False)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial = Path(folder, target.name)
            with urllib.request.urlopen(self.url, timeout=30) as source, partial.open("wb") as out:
                while out.tell() <= self.size and (chunk := source.read(1 << 20)):
                    digest.update(chunk)
                    out.write(chunk)
            if digest.hexdigest() != self.md5:
                raise OSError("its checksum is wrong")
            partial.replace(target)


def obtain(target: Path, source: Download, allowed: bool, others: str = "") -> Path:
    """The file at `target`, fetched first if it is missing and that is allowed."""
    if target.exists():
        return target
    problem = "task.download is false"
    if allowed:
        try:
            source.fetch(target)
            return target
        except (OSError, http.client.HTTPException) as error:
            problem = f"the download failed ({getattr(error, 'reason', error)})"
    raise DataError(
        f"{target.name} is missing, and {problem}. Put {source.url}{others} in {target.parent}, "
        "or set BLINDSUM_DATA to the folder that holds your data sets."
    )
