"""Tiny Shakespeare, with the 4M-weight model that BatchCrypt's paper calls an LSTM: a GRU."""

from functools import partial
from typing import Any

from torch import nn

from .. import _plays
from .._corpus import assemble
from .._models import NextCharacter
from .._task import Federation, Task


def build(federation: Federation, hidden: int, download: bool, **settings: Any) -> Task:
    model = partial(NextCharacter, nn.GRU, _plays.TINY_SYMBOLS, 256, hidden)
    return assemble(partial(_plays.tiny, download), model, federation, **settings)
