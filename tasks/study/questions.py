"""What a study's sites have agreed to, and all that its server can ask them."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from ..tabular import ColumnEncoding, Columns
from .summable import NameTable, Vector


class Study(Struct, frozen=True, forbid_unknown_fields=True):
    """Every site has these from its own copy, so no message can change them."""

    columns: Columns
    sites: int
    model: Literal["auto", "logistic", "linear"]
    penalty: float | None
    test_share: float
    min_cell: int
    seed: int
    rounds: int


class Reading(Struct, frozen=True):
    """How the columns are typed, where one file alone cannot tell."""

    linear: bool
    text: list[str]
    numbers: list[str]  # With the label last, if it is a number.


class Inputs(Struct, frozen=True):
    reading: Reading
    encoding: ColumnEncoding
    label_scale: tuple[float, float]


class Kinds(Struct, tag=True):
    """The columns' names, each with what it holds."""

    table: NameTable


class Values(Struct, tag=True):
    """The categories, classes and units, and then the moments of the numbers."""

    table: NameTable
    reading: Reading


class Histograms(Struct, tag=True):
    reading: Reading
    edges: dict[str, list[float]]


class Derivatives(Struct, tag=True):
    """The loss on the training rows, its gradient, and its Hessian or only the diagonal."""

    inputs: Inputs
    coefficients: list[float]
    hessian: bool


class Scores(Struct, tag=True):
    """Counts and errors on the test rows."""

    inputs: Inputs
    coefficients: list[float]


Question: TypeAlias = Kinds | Values | Histograms | Derivatives | Scores
# The sum of every site's answer.
Total: TypeAlias = Callable[[Question], Vector]
