"""Who holds the model, and what the server keeps so that any client can catch up."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from flwr.app import MetricRecord

from ..crypto._errors import MessageError
from ._link import Link
from ._meter import stage
from ._metrics import Names, restore
from ._model import Model
from ._scheme import Mean
from ._terms import Kind, Terms, Turn
from ._wire import Packet, take, to_bitmap


class Report(NamedTuple):
    """The totals of one turn."""

    metrics: MetricRecord
    notes: dict[str, float]


class Custody(ABC):
    def __init__(self) -> None:
        self.reports: dict[tuple[int, Kind], Report] = {}

    @abstractmethod
    def news(self, node: int) -> Packet:
        """What brings this client up to date."""

    @abstractmethod
    def record(
        self, terms: Terms, turn: Turn, slots: Sequence[int], names: Names, result: Packet | Mean
    ) -> Packet:
        """Take in a turn's result. Returns the news for a client that was up to date."""

    def introduction(self) -> Packet:
        """The news that come with a client's keys."""
        return {}

    def hear(self, node: int, reply: Packet) -> None:  # noqa: B027
        """Note what a client's reply says about its copy of the model."""

    def reachable(self, link: Link, nodes: Sequence[int], members: Sequence[int]) -> list[int]:
        """Those of `nodes` that `news` can bring up to date, with the help of `members`."""
        return list(nodes)

    def doubt(self, nodes: Sequence[int]) -> None:  # noqa: B027
        """These nodes refused their news."""

    def settle(self, link: Link, members: Sequence[int]) -> bool:
        """Get ready to change keys. False if that would lose the model."""
        return True

    def forget(self, members: Sequence[int]) -> None:  # noqa: B027
        """Drop what the old keys protected."""


class ServerCustody(Custody):
    """The server opens sums, and sends the model itself."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def news(self, node: int) -> Packet:
        return {"model": self.model.to_packet(moments=False)}

    def record(
        self, terms: Terms, turn: Turn, slots: Sequence[int], names: Names, result: Packet | Mean
    ) -> Packet:
        assert isinstance(result, Mean)
        if turn.kind == "train":
            with stage("apply"):
                self.model = self.model.advance(result, terms, turn.round)
        metrics = restore(names, result.extras[terms._during(turn).layout.counters :])
        self.reports[turn.round, turn.kind] = Report(metrics, result.notes)
        return self.news(0)


class ClientCustody(Custody):
    """The server keeps the last few encrypted sums, and at most one sealed copy of the model."""

    def __init__(self, initial: Model | None, version: int, history: int) -> None:
        super().__init__()
        self._initial, self._version = initial, version
        self._sums: deque[Packet] = deque(maxlen=history)
        self._scores: deque[Packet] = deque(maxlen=history)  # Evaluations that nobody has opened.
        self._names: dict[tuple[int, Kind], Names] = {}  # Of the turns that nobody has reported.
        self._snapshot: tuple[int, bytes] | None = None
        self._versions: dict[int, int] = {}

    def introduction(self) -> Packet:
        return {"model": self._initial.to_packet()} if self._initial else {}

    def _replayable(self, version: int | None) -> bool:
        oldest = self._sums[0]["after"] if self._sums else self._version
        return version is not None and version >= oldest

    def news(self, node: int) -> Packet:
        version, news = self._versions.get(node), {}
        if self._snapshot and not self._replayable(version):
            version, news["snapshot"] = self._snapshot
        sums = [entry for entry in self._sums if entry["after"] >= (version or 0)]
        return news | {"sums": [*sums, *self._scores]}

    def record(
        self, terms: Terms, turn: Turn, slots: Sequence[int], names: Names, result: Packet | Mean
    ) -> Packet:
        entry = {"turn": turn, "after": self._version, "slots": to_bitmap(slots), "sum": result}
        self._names[turn.round, turn.kind] = names
        if turn.kind == "evaluate":
            self._scores.append(entry)
        else:
            self._sums.append(entry)
            self._initial, self._version = None, turn.round
            if self._snapshot and not self._replayable(self._snapshot[0]):
                self._snapshot = None
        held = {kept["turn"][:2] for kept in (*self._sums, *self._scores)}
        self._names = {key: names for key, names in self._names.items() if key in held}
        return {"sums": [entry]}

    def hear(self, node: int, reply: Packet) -> None:
        if reply.get("version") is None:
            self._versions.pop(node, None)
        elif 0 <= take(reply, "version", int) <= self._version:
            self._versions[node] = reply["version"]
        else:
            raise MessageError("foreign message: it claims a model that the run has not reached")
        for report in take(reply, "reports", list):
            if not isinstance(report, dict):
                raise MessageError("malformed message: a report is not a record")
            key, notes = Turn._read(report)[:2], take(report, "notes", dict)
            if key in self._names and all(isinstance(x, float) for x in notes.values()):
                metrics = restore(self._names[key], take(report, "metrics", list))
                self.reports[key] = Report(metrics, notes)
                del self._names[key]
                for entry in [entry for entry in self._scores if entry["turn"][:2] == key]:
                    self._scores.remove(entry)

    def _current(self, nodes: Sequence[int]) -> list[int]:
        return [node for node in nodes if self._replayable(self._versions.get(node))]

    def reachable(self, link: Link, nodes: Sequence[int], members: Sequence[int]) -> list[int]:
        def absorb(node: int, reply: Packet) -> None:
            self.hear(node, reply)
            if reply.get("version") != self._version:
                raise MessageError("stale message: the snapshot is not of the latest model")
            self._snapshot = self._version, take(reply, "snapshot", bytes)

        if self._current(nodes) == list(nodes):
            return list(nodes)
        donors = sorted(self._current(members), key=self._versions.__getitem__)
        while donors and not self._snapshot:
            link.exchange(
                [donors.pop()], lambda n: {"do": "snapshot", "news": self.news(n)}, absorb
            )
        return list(nodes) if self._snapshot else self._current(nodes)

    def doubt(self, nodes: Sequence[int]) -> None:
        # The server cannot tell a damaged snapshot from a whole one, so it fetches another.
        if self._current(nodes) != list(nodes):
            self._snapshot = None

    def settle(self, link: Link, members: Sequence[int]) -> bool:
        def request(node: int) -> Packet:
            return {"do": "sync", "news": self.news(node)}

        synced = link.exchange(self._current(members), request, self.hear)
        return not self._sums or any(self._versions.get(n) == self._version for n in synced)

    def forget(self, members: Sequence[int]) -> None:
        self._sums.clear()
        self._scores.clear()
        self._names.clear()
        self._snapshot = None
        self._versions = {node: v for node, v in self._versions.items() if node in members}
