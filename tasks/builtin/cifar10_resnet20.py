"""CIFAR-10, with the ResNet-20 of FLASHE's paper."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from ..datasets import assemble, cifar
from ..interface import Arrays, DataError, Federation, Task, Trained, check_flag, check_number
from ..models import resnet20
from ..training import LocalRound, Supervised

_SIDE = 32


class _Resizing(Supervised):
    """Trains at each of `sides` for an equal part of the cycle, and scores at the full size."""

    sides: Sequence[int] = (_SIDE,)
    _side = _SIDE

    def _fit(self, arrays: Arrays, batches: Iterator[Tensor], local: LocalRound) -> Trained:
        cycle = self._recipe.cycle or 1
        self._side = self.sides[(local.round - 1) % cycle * len(self.sides) // cycle]
        return super()._fit(arrays, batches, local)

    def _outputs(self, inputs: Tensor) -> Tensor:
        if self._model.training and self._side != _SIDE:
            inputs = nn.functional.interpolate(inputs.float(), self._side, mode="bilinear")
        return super()._outputs(inputs)


def build(
    federation: Federation, augment: bool, sides: list[int] | None, download: bool, **settings: Any
) -> Task:
    check_flag("augment", augment)
    if sides is not None:
        if not (isinstance(sides, list) and sides and settings.get("cycle")):
            raise DataError("task.sides must be a list such as [16,24,32], and needs task.cycle.")
        for side in sides:
            check_number("sides", side, 8, _SIDE, whole=True)
    task = assemble(
        lambda: cifar.load(download), lambda: resnet20(augment), federation, _Resizing, **settings
    )
    assert isinstance(task, _Resizing)
    task.sides = sides or task.sides
    return task
