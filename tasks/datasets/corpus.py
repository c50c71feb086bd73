"""A loaded data set, and the steps from it to a task: a subset, a partition, a recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from ..interface import DataError, Federation, Indices, check_flag, check_number, partition
from ..training import Recipe, Rows, Supervised


@dataclass(frozen=True)
class Corpus:
    train: Rows
    test: Rows
    owners: Indices | None = None  # Who wrote each training row.
    remark: str | None = None

    @classmethod
    def holding_out(cls, rows: Rows, owners: Indices | None, remark: str | None) -> "Corpus":
        """For a set that has no test rows of its own: every tenth row becomes one."""
        count = len(rows.targets)
        if count < 10:
            raise DataError(f"The task's data gives {count} rows, and a test set takes 10 or more.")
        kept = np.arange(count) % 10 != 9
        owners = None if owners is None else owners[kept]
        return cls(_pick(rows, kept), _pick(rows, ~kept), owners, remark)


@dataclass(frozen=True)
class Subsets:
    """The most training and test rows that a task uses."""

    subset: int | None
    test_subset: int | None

    def __post_init__(self) -> None:
        for name, rows in vars(self).items():
            if rows is not None:
                check_number(name, rows, 1, whole=True)

    def draw(self, train: int, test: int) -> tuple[Indices | slice, Indices | slice, str | None]:
        """Which of so many training and test rows, and what a result must say of that."""
        chosen: list[Indices | slice] = []
        cuts = []
        for size, count, kind in (self.subset, train, "training"), (self.test_subset, test, "test"):
            if size and size < count:
                # Not the run's seed: runs with different seeds must be scored on the same rows.
                chosen.append(np.sort(np.random.default_rng(0).permutation(count)[:size]))
                cuts.append(f"{size:,} of {count:,} {kind} rows")
            else:
                chosen.append(slice(None))
        return chosen[0], chosen[1], f"A subset is used: {' and '.join(cuts)}." if cuts else None


def assemble(
    load: Callable[[], Corpus],
    model: Callable[[], nn.Module],
    federation: Federation,
    kind: type[Supervised] = Supervised,
    *,
    subset: int | None = None,
    test_subset: int | None = None,
    validation: bool = False,
    **settings: Any,
) -> Supervised:
    """The settings are checked before `load` runs, since it may take minutes."""
    check_flag("validation", validation)
    subsets, recipe, corpus = Subsets(subset, test_subset), Recipe(**settings), load()
    if validation:
        remark = f"{corpus.remark or ''} Scores are on every tenth training row, which is held out."
        corpus = Corpus.holding_out(corpus.train, corpus.owners, remark.strip())
    rows, test_rows, cuts = subsets.draw(len(corpus.train.targets), len(corpus.test.targets))
    train, test = _pick(corpus.train, rows), _pick(corpus.test, test_rows)
    owners = None if corpus.owners is None else corpus.owners[rows]
    parts = partition(train.targets.numpy(), federation, owners)
    task = kind(model, train, test, parts, federation, recipe)
    task.remark = " ".join(filter(None, [corpus.remark, cuts])) or None
    return task


def _pick(rows: Rows, which: Any) -> Rows:
    return Rows(*(tensor[which] for tensor in rows))
