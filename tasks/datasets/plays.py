"""Reads Shakespeare by role and as one text. A row's targets are its inputs, one step later."""

import csv
import gzip
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..interface import Arrays, DataError
from ..training import PADDING, Rows
from .corpus import Corpus
from .files import Download, cached, data_folder, obtain, read_npz, reading

ROLES = Download(
    "https://huggingface.co/datasets/flwrlabs/shakespeare/resolve/main/shakespeare.csv",
    2 << 30,
    None,
)
TINY = Download(
    "https://raw.githubusercontent.com/karpathy/char-rnn/"
    "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt",
    1_115_394,
    "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
)
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_TINY_ALPHABET = "\n !$&',-.3:;?" + _LETTERS
TINY_SYMBOLS, _TINY_STEPS = len(_TINY_ALPHABET), 100
# 0 pads, the 79 characters follow, and the last three are any other, a start and an end.
_ROLE_IDS = {c: i for i, c in enumerate(" !\"&'(),-.0123456789:;>?[]}" + _LETTERS, 1)}
_OTHER, _START, _END = 80, 81, 82
ROLE_SYMBOLS, _ROLE_STEPS = 83, 80
_ROLES = 1129
# `_checksum` of the roles as LEAF's split of Project Gutenberg's no. 100 gives them, in 4,226,158
# rows. It was not computed from the file at ROLES, so a mismatch is reported and not refused.
_ROLES_SHA256 = "9eea822fb9db22d9f778abc7b25bd9047a16b5c784970ba0aef017a3731c2198"


def check_window(window: object, by_role: bool) -> None:
    steps = _ROLE_STEPS if by_role else _TINY_STEPS
    if window is not None and (type(window) is not int or window < 1 or steps % window):
        raise DataError(f"task.window must divide a row's {steps} characters. It is {window!r}.")


def _rows(windows: NDArray[np.uint8], padded: bool) -> Rows:
    symbols = torch.tensor(windows)
    targets = symbols[:, 1:].long()
    return Rows(symbols[:, :-1], targets.masked_fill(targets == 0, PADDING) if padded else targets)


def _windows(text: str) -> NDArray[np.uint8]:
    """Each window starts on the last symbol of the one before, so each symbol is a target once."""
    symbols = np.array([_START, *(_ROLE_IDS.get(c, _OTHER) for c in text), _END], np.uint8)
    symbols = np.pad(symbols, (0, -(len(symbols) - 1) % _ROLE_STEPS))
    return np.lib.stride_tricks.sliding_window_view(symbols, _ROLE_STEPS + 1)[::_ROLE_STEPS]


def _stack(parts: Sequence[NDArray[np.uint8]]) -> Arrays:
    if not parts:
        raise ValueError("it holds no text")
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return {"windows": np.concatenate(parts), "owners": owners}


def _read_table(path: Path) -> Arrays:
    """LEAF lists each character `y` after the 80 before it, `x`. This joins them up again."""
    pieces: dict[str, list[str]] = {}
    expected: dict[str, str] = {}
    with reading(path), path.open(encoding="utf-8-sig", newline="") as file:
        rows = filter(None, csv.reader(file, strict=True))
        header, columns = next(rows, []), ("character_id", "x", "y")
        if not set(columns) <= set(header):
            raise ValueError(f"it lacks one of the columns {', '.join(columns)}")
        places = [header.index(column) for column in columns]
        for line, row in enumerate(rows, 2):
            if len(row) != len(header):
                raise ValueError(f"row {line} has {len(row)} fields, not {len(header)}")
            role, x, y = (row[place] for place in places)
            if len(x) != _ROLE_STEPS or len(y) != 1:
                raise ValueError(f"row {line} is not {_ROLE_STEPS} characters and the next one")
            if role in expected and x != expected[role]:
                raise ValueError(f"row {line} does not go on from its role's row before")
            pieces.setdefault(role, [x]).append(y)
            expected[role] = x[1:] + y
        return _stack([_windows("".join(pieces[role])) for role in sorted(pieces)])


def _read_json(path: Path) -> Arrays:
    with reading(path), gzip.open(path) as file:
        roles = json.load(file)
        if not isinstance(roles, dict) or not all(
            isinstance(role, dict) and isinstance(role.get("text"), str) for role in roles.values()
        ):
            raise ValueError('it is not of the form {"role": {"text": "..."}}')
        return _stack([_windows(roles[role]["text"]) for role in sorted(roles)])


def _checksum(arrays: Arrays) -> str:
    """Of the texts alone, so the same for either file, and for any names and order of the roles."""
    roles = np.split(arrays["windows"], np.flatnonzero(np.diff(arrays["owners"])) + 1)
    return hashlib.sha256(b"".join(sorted(role.tobytes() for role in roles))).hexdigest()


def by_role(download: bool) -> Corpus:
    folder = data_folder() / "shakespeare"
    table, packed = folder / "shakespeare.csv", folder / "leaf_by_role.json.gz"
    if packed.exists() and not table.exists():
        arrays = cached("shakespeare", [packed], lambda: _read_json(packed))
    else:
        arrays = cached("shakespeare", [obtain(table, ROLES, download)], lambda: _read_table(table))
    roles, remark = arrays["owners"][-1] + 1, None
    if roles < _ROLES:
        remark = f"The data is a sample of LEAF's Shakespeare: {roles:,} of {_ROLES:,} roles."
    elif _checksum(arrays) != _ROLES_SHA256:
        remark = "The data differs from LEAF's Shakespeare: the checksum of its texts is wrong."
    return Corpus.holding_out(_rows(arrays["windows"], True), arrays["owners"], remark)


def flashe_split() -> Corpus:
    """The FLASHE authors' own clients, an array of windows each."""
    path = data_folder() / "shakespeare" / "flashe_10clients.npz"
    if not path.exists():
        raise DataError(
            f"{path.name} is missing, and it has no download. Put it in {path.parent}, with an "
            "(n, 81) array of ids for each client, or use task.source=leaf."
        )
    with reading(path):
        parts = [part for _, part in sorted(read_npz(path).items())]
        for part in parts:
            if part.shape[1:] != (_ROLE_STEPS + 1,) or not np.isin(part, range(_END + 1)).all():
                raise ValueError(f"its arrays are not rows of 81 ids from 0 to {_END}")
        # A row of nothing but padding has no target, and a batch of such rows has no loss.
        arrays = _stack([part[part[:, 1:].any(1)].astype(np.uint8) for part in parts])
    remark = f"The data is the FLASHE authors' sample of Shakespeare, from {len(parts)} clients."
    return Corpus.holding_out(_rows(arrays["windows"], True), arrays["owners"], remark)


def tiny(download: bool) -> Corpus:
    path = data_folder() / "shakespeare" / "tinyshakespeare.txt"
    if not path.exists():
        path = obtain(path.with_name("input.txt"), TINY, download)
    with reading(path):
        text = path.read_text("utf-8-sig")
        if strange := set(text) - set(_TINY_ALPHABET):
            raise ValueError(f"{min(strange)!r} is not among tiny Shakespeare's 65 characters")
    ids = text.translate({ord(c): i for i, c in enumerate(_TINY_ALPHABET)}).encode()
    count, remark = len(ids) // (_TINY_STEPS + 1), None
    windows = np.frombuffer(ids, np.uint8, count * (_TINY_STEPS + 1)).reshape(-1, _TINY_STEPS + 1)
    if len(ids) < TINY.most_bytes:
        remark = f"The data is a sample of tiny Shakespeare: {len(ids):,} characters."
    return Corpus.holding_out(_rows(windows, False), None, remark)
