"""MNIST, with the FLHHE paper's 25,408-weight network and its three test groups."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..datasets import assemble, idx
from ..interface import Federation, Task
from ..models import mlp
from ..training import Supervised

_SITE = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CHECKS = {
    "train-images-idx3": (9_912_422, "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    "train-labels-idx1": (28_881, "d53e105ee54ea40749a09fcbcd1e9432"),
    "t10k-images-idx3": (1_648_877, "9fb629c4189551a2d022fa330f9573f3"),
    "t10k-labels-idx1": (4_542, "ec29112dd5afa0611ce80d1b7f02629c"),
}
_GROUPS = {"accuracy_137": (1, 3, 7), "accuracy_258": (2, 5, 8), "accuracy_469": (4, 6, 9)}


class _Grouped(Supervised):
    def measure(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        scores = super().measure(outputs, targets)
        for name, labels in _GROUPS.items():
            rows = torch.isin(targets, targets.new_tensor(labels))
            if rows.any():
                scores[name] = super().measure(outputs[rows], targets[rows])["accuracy"]
        return scores


def build(federation: Federation, hidden: int, download: bool, **settings: Any) -> Task:
    load = partial(idx.load, "MNIST", _SITE, _CHECKS, download)
    return assemble(load, lambda: mlp(784, hidden, 10, False), federation, _Grouped, **settings)
