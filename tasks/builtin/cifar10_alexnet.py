"""CIFAR-10, with the network that BatchCrypt's paper calls AlexNet."""

from functools import partial
from typing import Any

from ..datasets import assemble, cifar
from ..interface import Federation, Task, check_flag
from ..models import alexnet


def build(
    federation: Federation,
    augment: bool,
    dropout_layers: bool,
    he_init: bool,
    download: bool,
    **settings: Any,
) -> Task:
    check_flag("augment", augment)
    check_flag("dropout_layers", dropout_layers)
    check_flag("he_init", he_init)
    model = partial(alexnet, augment, dropout_layers, he_init)
    return assemble(lambda: cifar.load(download), model, federation, **settings)
