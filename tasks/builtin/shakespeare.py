"""The next character of Shakespeare's roles, with the GRU of FLASHE's paper."""

from functools import partial
from typing import Any

from torch import nn

from ..datasets import assemble, plays
from ..interface import DataError, Federation, Task
from ..models import NextCharacter


def build(
    federation: Federation,
    source: str,
    hidden: int,
    window: int | None,
    download: bool,
    **settings: Any,
) -> Task:
    plays.check_window(window, by_role=True)
    if source not in ("leaf", "flashe"):
        raise DataError(f"task.source must be leaf or flashe. It is {source!r}.")
    load = partial(plays.by_role, download) if source == "leaf" else plays.flashe_split
    model = partial(NextCharacter, nn.GRU, plays.ROLE_SYMBOLS, 512, hidden, window)
    return assemble(load, model, federation, **settings)
