"""The sentiment of tweets, with the BiLSTM of Falkor's paper on frozen GloVe vectors."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from .. import _tweets
from .._corpus import assemble, check_count
from .._models import Sentiment
from .._supervised import Supervised
from .._task import DataError, Federation, Task


class _Binary(Supervised):
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, targets.float())

    def predict(self, outputs: Tensor) -> Tensor:
        return (outputs > 0).long()


def build(
    federation: Federation, width: int | None, min_tweets: int, download: bool, **settings: Any
) -> Task:
    if width is not None and (type(width) is not int or width not in _tweets.WIDTHS):
        raise DataError(f"task.width must be one of {_tweets.WIDTHS}, or null. It is {width!r}.")
    check_count("min_tweets", min_tweets, optional=False)
    load = cache(lambda: _tweets.load(width, min_tweets, download))
    return assemble(
        lambda: load()[0], lambda: Sentiment(load()[1]), federation, _Binary, **settings
    )
