"""A batch, or a whole data set in memory."""

from typing import NamedTuple

from torch import Tensor

PADDING = -100  # A target that is neither learnt nor scored. torch's losses skip this value.


class Rows(NamedTuple):
    inputs: Tensor
    targets: Tensor
