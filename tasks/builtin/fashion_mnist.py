"""Zalando's Fashion-MNIST, with the 101,770-weight network of the BatchCrypt paper."""

from functools import partial
from typing import Any

from ..datasets import assemble, idx
from ..interface import Federation, Task
from ..models import mlp

_SITE = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_CHECKS = {
    "train-images-idx3": (26_421_880, "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
    "train-labels-idx1": (29_515, "25c81989df183df01b3e8a0aad5dffbe"),
    "t10k-images-idx3": (4_422_102, "bef4ecab320f06d8554ea6380940ec79"),
    "t10k-labels-idx1": (5_148, "bb300cfdad3c16e7a12a480ee83cd310"),
}


def build(federation: Federation, hidden: int | None, download: bool, **settings: Any) -> Task:
    load = partial(idx.load, "FashionMNIST", _SITE, _CHECKS, download)
    return assemble(load, lambda: mlp(784, hidden, 10), federation, **settings)
