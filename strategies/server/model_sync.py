"""Who holds the model, and what the server keeps so that any client can catch up."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from flwr.app import MetricRecord

from ...crypto.common import MessageError, RunError
from ..common import Body, Packet, as_packet, log, read, stage, to_bitmap
from ..interface import Kind, Mean, RoundId
from ..model import Names, metrics
from ..protocol import (
    Model,
    News,
    SealedModel,
    SessionConfig,
    Snapshot,
    Status,
    StoredModel,
    Sum,
    Sync,
    Testimony,
    open_report,
)
from .transport import Transport


class RoundTotals(NamedTuple):
    metrics: MetricRecord
    notes: dict[str, float]


class Summed(NamedTuple):
    """A round that has its sum."""

    turn: RoundId
    slots: Sequence[int]
    names: Names
    witnesses: Sequence[int]
    inputs: bytes

    def entry(self, after: int, result: Body) -> Sum:
        slots, witnesses = to_bitmap(self.slots), to_bitmap(self.witnesses)
        return Sum(self.turn, after, slots, witnesses, self.inputs, as_packet(result))


class ModelSync(ABC):
    """The defaults are those of a server that has the model, and so has nothing to lose."""

    model: Model | None = None  # The server's own.
    clients_only = False  # Nobody else has the model.

    def __init__(self) -> None:
        self.totals: dict[tuple[int, Kind], RoundTotals] = {}

    @property
    @abstractmethod
    def version(self) -> int:
        """The last round that changed the model."""

    @abstractmethod
    def news(self, node: int) -> News:
        """What brings this client up to date."""

    @abstractmethod
    def record(self, session: SessionConfig, summed: Summed, result: Body | Mean) -> Sum | None:
        """Take in a round's result. Returns it as the clients will get it, if they open sums."""

    def initial(self) -> StoredModel | None:
        """The model that comes with a client's keys."""
        return None

    @property
    def lineage(self) -> bytes | None:
        """With checkpoints, what names the latest model among the clients' files."""
        return None

    def resume(self, statuses: Mapping[int, Status]) -> None:  # noqa: B027
        """Go on from the models that the nodes have in their checkpoints."""

    def hear(self, node: int, status: Status) -> None:  # noqa: B027
        """Note what a client says about its copy of the model."""

    def correct(self, node: int, version: int) -> bool:
        """The client has an older model than it last said. True if `news` can make up for that."""
        return False

    def held_by(self, nodes: Iterable[int]) -> bool:
        """Whether the latest model would survive among the server and these nodes."""
        return True

    def lost(self, nodes: Iterable[int]) -> bool:
        """Whether neither the server nor any of these nodes has a model at all."""
        return False

    def reachable(
        self, transport: Transport, nodes: Sequence[int], present: Sequence[int]
    ) -> list[int]:
        """Those of `nodes` that `news` can bring up to date, with the help of `present`."""
        return list(nodes)

    def doubt(self, nodes: Sequence[int]) -> None:  # noqa: B027
        """These nodes refused their news."""

    def settle(self, transport: Transport, present: Sequence[int]) -> None:  # noqa: B027
        """Have the sums opened while their keys last."""

    def forget(self, nodes: Sequence[int]) -> None:  # noqa: B027
        """Drop what the old keys protected. These nodes, by party, get the new ones."""


class ServerModelSync(ModelSync):
    """The server opens sums, and sends the model itself."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = self._model = model

    @property
    def version(self) -> int:
        return self._model.version

    def news(self, node: int) -> News:
        return News(self._model.stored(moments=False))

    def record(self, session: SessionConfig, summed: Summed, result: Body | Mean) -> None:
        assert isinstance(result, Mean)
        turn, terms, clients = summed.turn, session.terms, len(summed.slots)
        if turn.kind == "train":
            with stage("apply"):
                if pipeline := session.pipeline(terms):
                    result = pipeline.inverse(result, terms, turn, clients)
                self.model = self._model = self._model.advance(result, terms, turn.round)
        means = result.extras[terms._during(turn).layout.counters :]
        numbers = metrics.decode(means, result.counts, clients - terms.min_clients)
        totals = RoundTotals(metrics.restore(summed.names, numbers), result.notes)
        self.totals[turn.round, turn.kind] = totals


class ClientModelSync(ModelSync):
    """The server keeps the last few encrypted sums, and at most one sealed copy of the model."""

    clients_only = True

    def __init__(
        self, initial: Model | None, version: int, history: int, lineage: bytes | None = None
    ) -> None:
        super().__init__()
        self._initial, self._version = initial, version
        self._sums: deque[Sum] = deque(maxlen=history)
        self._scores: deque[Sum] = deque(maxlen=history)  # Evaluations that have no report yet.
        # The rounds that have no report yet, and their witnesses' parts of it by client.
        self._unreported: dict[tuple[int, Kind], tuple[Summed, dict[int, Testimony]]] = {}
        self._declined = 0  # The last round whose sum a client has tried, and not applied.
        self._snapshot: tuple[int, bytes] | None = None
        self._versions: dict[int, int] = {}  # By node.
        self._slots: dict[int, int] = {}
        # A resumed run may repeat a round, so files can hold different models of one version.
        self._checkpoints = False
        self._lineages = {version: lineage} if lineage else {}  # This run's, by version.
        self._held: dict[int, bytes] = {}  # The lineage of each node's model.

    @property
    def version(self) -> int:
        return self._version

    @property
    def lineage(self) -> bytes | None:
        return self._lineages.get(self._version)

    def initial(self) -> StoredModel | None:
        return self._initial and self._initial.stored()

    def resume(self, statuses: Mapping[int, Status]) -> None:
        # Clients save a round before the server does, and never go back.
        newest = max((status.version or 0 for status in statuses.values()), default=0)
        found = Counter(x.lineage for x in statuses.values() if x.version == newest and x.lineage)
        saved = self._lineages.get(newest)
        if newest < self._version or (newest and saved and saved not in found):
            raise RunError(
                f"The run cannot resume: only the clients had the model of round {self._version}, "
                "and none that joined has it in its checkpoint."
            )
        if newest:
            self._initial, self._version = None, newest
        if found:
            self._lineages[newest] = saved or max(found, key=found.__getitem__)
        self._checkpoints = True

    def _known(self, node: int) -> int | None:
        """The version of its model, unless this run has another of that version."""
        version = self._versions.get(node)
        return version if self._held.get(node) == self._lineages.get(version or 0) else None

    def _replayable(self, version: int | None) -> bool:
        oldest = self._sums[0].after if self._sums else self._version
        return version is not None and version >= oldest

    def news(self, node: int) -> News:
        version, snapshot = self._known(node), None
        if self._snapshot and not self._replayable(version):
            version, snapshot = self._snapshot
        sums = [entry for entry in self._sums if entry.after >= (version or 0)]
        return News(None, snapshot, [*sums, *self._scores], self._version)

    def _withdraw(self) -> None:
        """Drop the latest sum, if no client that has tried it has applied it."""
        latest = self._version
        if self._sums and self._declined == latest and latest not in self._versions.values():
            log.warning(
                "Round %d (train) is skipped: its sum did not open, or a client that left in "
                "mid-round had set the codec's steps too long for the others.",
                latest,
            )
            self._version = self._sums.pop().after
            self._unreported.pop((latest, "train"), None)

    def correct(self, node: int, version: int) -> bool:
        self._versions[node] = min(version, self._version)
        return self._replayable(version) or self._snapshot is not None

    def held_by(self, nodes: Iterable[int]) -> bool:
        self._withdraw()
        return bool(self._initial) or any(self._known(n) == self._version for n in nodes)

    def lost(self, nodes: Iterable[int]) -> bool:
        return not self._initial and not self._versions.keys() & set(nodes)

    def record(self, session: SessionConfig, summed: Summed, result: Body | Mean) -> Sum:
        assert not isinstance(result, Mean)
        self._withdraw()
        turn, entry = summed.turn, summed.entry(self._version, result)
        self._unreported[turn.round, turn.kind] = summed, {}
        if turn.kind == "evaluate":
            self._scores.append(entry)
        else:
            self._sums.append(entry)
            self._initial, self._version = None, turn.round
            if self._snapshot and not self._replayable(self._snapshot[0]):
                self._snapshot = None
        held = {(kept.turn.round, kept.turn.kind) for kept in (*self._sums, *self._scores)}
        self._abandon(self._unreported.keys() - held)
        return entry

    def _abandon(self, rounds: Iterable[tuple[int, Kind]]) -> None:
        for key in sorted(rounds):
            log.warning("Round %d (%s) has no metrics: too few of its witnesses answered.", *key)
            del self._unreported[key]

    def hear(self, node: int, status: Status) -> None:
        if status.version is None:
            self._versions.pop(node, None)
        elif status.version <= self._version:
            self._versions[node] = status.version
        else:
            raise MessageError("foreign message: it claims a model that the run has not reached")
        if self._checkpoints and status.lineage and status.version is not None:
            self._held[node] = status.lineage
            if status.opened == status.version:
                self._lineages[status.version] = status.lineage
            elif status.version == self._version:  # Those that applied it may all have restarted.
                self._lineages.setdefault(status.version, status.lineage)
        if status.opened == self._version != status.version:
            self._declined = self._version
        for part in status.testimony or ():
            if (key := (part.turn.round, part.turn.kind)) in self._unreported:
                summed, parts = self._unreported[key]
                parts[self._slots.get(node, -1)] = part
                if report := open_report(parts, summed.witnesses):
                    scores = metrics.restore(summed.names, report.metrics)
                    self.totals[key] = RoundTotals(scores, report.notes)
                    del self._unreported[key]
                    for entry in [entry for entry in self._scores if entry.turn[:2] == key]:
                        self._scores.remove(entry)

    def _current(self, nodes: Sequence[int]) -> list[int]:
        return [node for node in nodes if self._replayable(self._known(node))]

    def reachable(
        self, transport: Transport, nodes: Sequence[int], present: Sequence[int]
    ) -> list[int]:
        def absorb(node: int, reply: Packet) -> None:
            self.hear(node, read(reply, Status))
            if not self.held_by([node]):
                raise MessageError("stale message: the snapshot is not of the latest model")
            self._snapshot = self._version, read(reply, SealedModel).snapshot

        if self._current(nodes) == list(nodes):
            return list(nodes)
        donors = sorted(self._current(present), key=self._versions.__getitem__)
        while donors and not self._snapshot:
            transport.exchange([donors.pop()], lambda node: Snapshot(self.news(node)), absorb)
        return list(nodes) if self._snapshot else self._current(nodes)

    def doubt(self, nodes: Sequence[int]) -> None:
        # The server cannot tell a damaged snapshot from a whole one, so it fetches another.
        if self._current(nodes) != list(nodes):
            self._snapshot = None

    def settle(self, transport: Transport, present: Sequence[int]) -> None:
        def absorb(node: int, reply: Packet) -> None:
            self.hear(node, read(reply, Status))

        transport.exchange(self._current(present), lambda node: Sync(self.news(node)), absorb)

    def forget(self, nodes: Sequence[int]) -> None:
        self._sums.clear()
        self._scores.clear()
        self._abandon(list(self._unreported))
        self._snapshot, self._slots = None, {node: slot for slot, node in enumerate(nodes)}
        self._versions = {node: v for node, v in self._versions.items() if node in self._slots}
