"""A loaded data set, and the steps from it to a task: a subset, a partition, a recipe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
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
    for name, rows in (("subset", subset), ("test_subset", test_subset)):
        if rows is not None:
            check_number(name, rows, 1, whole=True)
    check_flag("validation", validation)
    recipe, corpus = Recipe(**settings), load()
    if validation:
        remark = f"{corpus.remark or ''} Scores are on every tenth training row, which is held out."
        corpus = Corpus.holding_out(corpus.train, corpus.owners, remark.strip())
    train, test, owners, cuts = corpus.train, corpus.test, corpus.owners, []
    if subset and subset < (count := len(train.targets)):
        chosen = _sample(count, subset)
        train, owners = _pick(train, chosen), None if owners is None else owners[chosen]
        cuts.append(f"{subset:,} of {count:,} training rows")
    if test_subset and test_subset < (count := len(test.targets)):
        test = _pick(test, _sample(count, test_subset))
        cuts.append(f"{test_subset:,} of {count:,} test rows")
    parts = partition(train.targets.numpy(), federation, owners)
    task = kind(model, train, test, parts, federation, recipe)
    remarks = [corpus.remark, cuts and f"A subset is used: {' and '.join(cuts)}."]
    task.remark = " ".join(filter(None, remarks)) or None
    return task


def _sample(count: int, size: int) -> Indices:
    # Not the run's seed: runs with different seeds must be scored on the same rows.
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def _pick(rows: Rows, which: Any) -> Rows:
    return Rows(*(tensor[torch.from_numpy(which)] for tensor in rows))
