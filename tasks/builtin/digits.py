"""scikit-learn's 1,797 handwritten digits, which need no download."""

from typing import Any

import torch
from sklearn.datasets import load_digits

from ..interface import Federation, Task, partition
from ..models import mlp
from ..training import Recipe, Rows, Supervised


def build(federation: Federation, hidden: int | None, **recipe: Any) -> Task:
    images, labels = (torch.tensor(array) for array in load_digits(return_X_y=True))
    images = images.float() / 16
    held_out = torch.arange(len(labels)) % 5 == 0
    train, test = (Rows(images[rows], labels[rows]) for rows in (~held_out, held_out))
    parts = partition(train.targets.numpy(), federation)
    return Supervised(lambda: mlp(64, hidden, 10), train, test, parts, federation, Recipe(**recipe))
