"""One whole round on both clocks and by exchange, for the benchmarks."""

import gc
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ...crypto.common import RunError
from ...strategies.interface import PublicParameters, check_terms
from ...strategies.model import Layout
from ...strategies.protocol import Model, registry
from ...tasks.interface import Trained
from ..cost import Figures, Usage, protocol_seconds
from .simulation import RoundResult, Simulation, When


@dataclass(frozen=True)
class TimedRound:
    result: RoundResult
    error: float  # The largest in the mean.
    setup: Usage
    parts: dict[str, Usage]  # Together they are `usage`: "ahead", "1", "2", ..., "delivery".

    @property
    def usage(self) -> Usage:
        return self.result.with_delivery

    @property
    def figures(self) -> Figures:
        return self.usage.figures(len(self.result.outcome.asked), self.result.outcome.summed)


class _ByExchange(Simulation):
    """Also reads the meter before each exchange. The server's work counts to the latest one."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.phases: list[list[Usage]] = [[]]  # The exchanges of set-up, the round and its end.
        self.grid._before_exchange = self._cut

    def _cut(self) -> None:
        if self.grid._received:
            self.phases[-1].append(super()._usage())

    def _usage(self) -> Usage:
        self.phases[-1].append(super()._usage())
        self.phases.append([])
        return reduce(operator.add, self.phases[-2])


def random_updates(clients: int, values: int) -> np.ndarray:
    updates = np.random.default_rng(0).standard_normal((clients, values), np.float32)
    updates *= 0.01
    return updates


def timed_round(
    spec: registry.Spec, updates: np.ndarray, dropping: Collection[int] = ()
) -> TimedRound:
    """A first round under new keys. The `dropping` clients leave before their uploads."""
    zeros, clients = {"update": np.zeros_like(updates[0])}, len(updates)
    scheme, terms = registry.build(spec), PublicParameters(Layout.of(zeros), clients)
    check_terms(scheme, terms)

    def train(_: object, client: int, __: int) -> Trained:
        return Trained({"update": updates[client]}, 100, {})

    gc.collect()
    simulation, results = _ByExchange(scheme, terms, train, clients, True), list[RoundResult]()
    leaving: dict[int, When] = dict.fromkeys(dropping, "upload")
    simulation.run(Model.of(terms.layout, zeros), range(1, 2), results.append, lambda _: leaving)
    (result,), (setup, exchanges, *_) = results, simulation.phases
    summed = result.outcome.summed
    if result.rejected or len(summed) + len(dropping) < clients:
        raise RunError(f"{scheme.name} left a client out, so it cannot be timed.")
    mean = sum(updates[client].astype(np.float64) for client in summed) / len(summed)
    ahead = reduce(operator.add, (usage.without("offline")[1] for usage in setup + exchanges))
    parts = {"ahead": ahead} if ahead.seconds else {}
    parts |= {str(n): usage.without("offline")[0] for n, usage in enumerate(exchanges, 1)}
    if result.deferred and result.closing:
        parts["delivery"] = result.closing
    error = float(np.abs(simulation.model.arrays["update"] - mean).max())
    return TimedRound(result, error, simulation.setup, parts)


def median_rounds(
    specs: Sequence[registry.Spec],
    updates: np.ndarray,
    repeats: int,
    dropping: Collection[int] = (),
) -> list[TimedRound]:
    """Each scheme's round of median CPU time. They take turns, since a shared machine drifts."""
    turns = [[timed_round(spec, updates, dropping) for spec in specs] for _ in range(repeats)]
    return [
        sorted(rounds, key=lambda timed: protocol_seconds(timed.usage.cpu or {}))[repeats // 2]
        for rounds in zip(*turns, strict=True)
    ]
