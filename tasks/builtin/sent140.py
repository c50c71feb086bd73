"""The sentiment of tweets, with the BiLSTM of Falkor's paper on frozen GloVe vectors."""

from functools import cache
from typing import Any

from torch import Tensor, nn

from ..datasets import assemble, tweets
from ..interface import DataError, Federation, Task, check_number
from ..models import Sentiment
from ..training import Supervised


class _Binary(Supervised):
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, targets.float())

    def predict(self, outputs: Tensor) -> Tensor:
        return (outputs > 0).long()


def build(
    federation: Federation, width: int | None, min_tweets: int, download: bool, **settings: Any
) -> Task:
    if width is not None and (type(width) is not int or width not in tweets.WIDTHS):
        raise DataError(f"task.width must be one of {tweets.WIDTHS}, or null. It is {width!r}.")
    check_number("min_tweets", min_tweets, 1, whole=True)
    load = cache(lambda: tweets.load(width, min_tweets, download))
    return assemble(
        lambda: load()[0], lambda: Sentiment(load()[1]), federation, _Binary, **settings
    )
