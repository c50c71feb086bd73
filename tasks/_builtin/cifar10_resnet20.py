"""CIFAR-10, with the ResNet-20 of FLASHE's paper."""

from typing import Any

from .. import _cifar
from .._corpus import assemble, check_flag
from .._models import resnet20
from .._task import Federation, Task


def build(federation: Federation, augment: bool, download: bool, **settings: Any) -> Task:
    check_flag("augment", augment)
    return assemble(
        lambda: _cifar.load(download), lambda: resnet20(augment), federation, **settings
    )
