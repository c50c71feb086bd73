"""Writing a file so that a crash cannot leave half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def replace_file(path: Path, *parts: bytes, mode: int = 0o666) -> None:
    """A crash leaves the old file or the new one. After the return, a power cut leaves the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.touch(mode)
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with opened_folder(path.parent) as folder:
        os.fsync(folder)


@contextmanager
def opened_folder(path: Path) -> Iterator[int]:
    """A folder's descriptor, which `open` cannot give."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
