"""Tiny Shakespeare, with a true LSTM of the same sizes as BatchCrypt's GRU."""

from functools import partial
from typing import Any

from torch import nn

from ..datasets import assemble, plays
from ..interface import Federation, Task
from ..models import NextCharacter


def build(
    federation: Federation, hidden: int, window: int | None, download: bool, **settings: Any
) -> Task:
    plays.check_window(window, by_role=False)
    model = partial(NextCharacter, nn.LSTM, plays.TINY_SYMBOLS, 256, hidden, window)
    return assemble(partial(plays.tiny, download), model, federation, **settings)
