"""What the parties used in set-up or in a round, as a run's figures."""

from collections import Counter
from collections.abc import Iterable

from ...crypto.common import Counts, add_counts
from ...strategies.common import Meter
from ...strategies.cross_silo import Ledger
from ..cost import Figures, Usage, with_total
from ..engine import LocalGrid
from .applications import Application

_STAGES = ("train", "encrypt", "decrypt", "aggregate", "protocol")


def by_subtask(records: Iterable[Figures]) -> Figures:
    """The totals of the records' "operations" and "subtasks"."""
    operations: dict[str, Counts] = {}
    seconds: Counter[str] = Counter()
    for record in records:
        seconds.update(record["subtasks"])
        for subtask, counts in record["operations"].items():
            if counts:
                add_counts(operations.setdefault(subtask, {}), counts)
    return {"operations": operations, "subtasks": dict(seconds)}


def drain(application: Application, grid: LocalGrid, meter: Meter) -> tuple[Usage, Figures]:
    """The usage since the last call, and all parties' operations in it."""
    wall, cpu = meter.drain()
    usage = Usage(application.clients, wall, grid._sent.copy(), grid._received.copy(), cpu=cpu)
    grid._sent.clear()
    grid._received.clear()
    records = []
    for party in application.parties:
        ledger, party.ledger = party.ledger, Ledger()
        records.append({"operations": ledger.operations, "subtasks": ledger.seconds})
    return usage, by_subtask(records)


def costs(application: Application, usage: Usage) -> Figures:
    """A stage lasts as long as the clients' work in it, and then the arbiter's."""
    clients, together = application.clients, max if application.side_by_side else sum
    figures = usage.figures(clients, range(clients))
    for name in _STAGES:
        spent = [usage.seconds.get((party.index, name), 0.0) for party in application.parties]
        figures["seconds"][name] = together(spent[:clients]) + sum(spent[clients:])
    figures["seconds"]["helpers"] = 0.0
    return with_total(figures)
