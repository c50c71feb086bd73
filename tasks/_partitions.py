"""Which rows each client holds. Every row goes to one client, and every client gets a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._task import DataError, Federation

Indices = NDArray[np.int64]


def partition(labels: NDArray[Any], federation: Federation) -> list[Indices]:
    settings, clients = federation.partition, federation.clients
    if clients > len(labels):
        raise DataError(f"clients={clients} is more than the task's {len(labels)} training rows.")
    rng = np.random.default_rng([federation.seed, clients])
    if settings["name"] == "iid":
        return np.array_split(rng.permutation(len(labels)), clients)
    groups = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    if settings["name"] == "dirichlet":
        shares = rng.dirichlet(np.full(clients, float(settings["alpha"])), len(groups))
    elif settings["name"] == "label":
        shares = _label_shares(len(groups), clients, settings["labels"])
    else:
        raise DataError(f"This task has no partition {settings['name']!r}.")
    pieces = [
        np.split(rows, np.rint(np.cumsum(share[:-1]) * len(rows)).astype(np.int64))
        for rows, share in zip(groups, shares, strict=True)
    ]
    return _fill([np.concatenate(own) for own in zip(*pieces, strict=True)])


def _label_shares(labels: int, clients: int, each: int) -> NDArray[np.float64]:
    if not labels / clients <= each <= labels:
        raise DataError(
            f"partition.labels must be from {-(-labels // clients)} to {labels}, so that "
            f"{clients} clients cover the task's {labels} labels. It is {each}."
        )
    holds = np.zeros((labels, clients))
    places = np.arange(clients * each)
    holds[places % labels, places // each] = 1
    return holds / holds.sum(axis=1, keepdims=True)


def _fill(parts: list[Indices]) -> list[Indices]:
    """A client that drew no row takes one from the largest."""
    for client, rows in enumerate(parts):
        if not len(rows):
            largest = max(range(len(parts)), key=lambda other: len(parts[other]))
            parts[client], parts[largest] = parts[largest][-1:], parts[largest][:-1]
    return parts
