"""Reads CIFAR-10: its binary form where that is present, and otherwise torchvision's."""

import tarfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..interface import Arrays
from ..training import Rows
from .corpus import Corpus
from .files import Download, cached, data_folder, obtain, reading

ARCHIVE = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    180_000_000,
    "md5:c58f30108f718f92721af3b95e74349a",
)
_FOLDER = "cifar-10-batches-bin"
_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_RECORD = 1 + 3 * 32 * 32
_WHOLE = 10_000  # Records in each of the publisher's batches.


def _records(data: bytes) -> NDArray[np.uint8]:
    if not data or len(data) % _RECORD or len(data) > _WHOLE * _RECORD or max(data[::_RECORD]) > 9:
        raise ValueError(f"a batch is 1 to {_WHOLE:,} records of a label under 10 and 3,072 bytes")
    return np.frombuffer(data, np.uint8).reshape(-1, _RECORD)


def _unpack(path: Path) -> Arrays:
    """Members are read into memory by name, so the archive chooses no path on this machine."""
    wanted, batches = {f"{_FOLDER}/{name}": name for name in _BATCHES}, {}
    with reading(path), tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if member.isfile() and member.name in wanted and (file := archive.extractfile(member)):
                batches[wanted.pop(member.name)] = _records(file.read(_WHOLE * _RECORD + 1))
        if wanted:
            raise ValueError(f"it lacks {next(iter(wanted))}")
    return batches


def _binary(root: Path) -> list[Rows] | None:
    folder, archive, batches = root / _FOLDER, root / "cifar-10-binary.tar.gz", {}
    if all((folder / name).exists() for name in _BATCHES):
        for name in _BATCHES:
            with reading(folder / name):
                batches[name] = _records((folder / name).read_bytes())
    elif archive.exists():
        batches = cached("cifar10", [archive], lambda: _unpack(archive))
    else:
        return None
    sets = []
    for names in (_BATCHES[:-1], _BATCHES[-1:]):
        records = torch.from_numpy(np.concatenate([batches[name] for name in names]))
        sets.append(Rows(records[:, 1:].unflatten(1, (3, 32, 32)), records[:, 0].long()))
    return sets


def _pickled(root: Path, download: bool) -> list[Rows]:
    """torchvision unpickles only files that have the publisher's checksums."""
    from torchvision.datasets import CIFAR10, utils

    if not (folder := root / CIFAR10.base_folder).exists():
        archive = obtain(root / CIFAR10.filename, ARCHIVE, download, f" (or {_FOLDER})")
        with reading(archive):
            if not utils.check_integrity(archive, CIFAR10.tgz_md5):
                raise ValueError("its checksum is wrong")
            utils.extract_archive(archive)
    with reading(folder):
        try:
            sets = [CIFAR10(root, train) for train in (True, False)]
        except RuntimeError:
            raise ValueError("a batch is missing, or its checksum is wrong") from None
    return [
        Rows(torch.from_numpy(s.data).permute(0, 3, 1, 2), torch.tensor(s.targets)) for s in sets
    ]


def load(download: bool, root: Path | None = None) -> Corpus:
    root = root or data_folder()
    train, test = _binary(root) or _pickled(root, download)
    count, remark = len(train.targets) + len(test.targets), None
    if count < _WHOLE * len(_BATCHES):
        remark = f"The data is a sample of CIFAR-10: {count:,} of 60,000 images."
    return Corpus(train, test, remark=remark)
