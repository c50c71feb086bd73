"""CIFAR-10, with the network that BatchCrypt's paper calls AlexNet."""

from typing import Any

from .. import _cifar
from .._corpus import assemble, check_flag
from .._models import alexnet
from .._task import Federation, Task


def build(federation: Federation, augment: bool, download: bool, **settings: Any) -> Task:
    check_flag("augment", augment)
    return assemble(lambda: _cifar.load(download), lambda: alexnet(augment), federation, **settings)
