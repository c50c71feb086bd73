"""A client's copy of the model: sent by the server, or kept current by opening the sums."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property

from ...crypto.common import MessageError, UnopenedError, derive, seal, unseal
from ..common import Record, digest, from_bitmap, from_bytes, once, once_for, read, stage, to_bytes
from ..interface import Client, Mean, RoundId, SkippedError
from ..model import metrics
from ..protocol import (
    MOST_WITNESSES,
    Model,
    News,
    Refusal,
    RefusalError,
    Report,
    SessionConfig,
    Shape,
    SharedMean,
    StoredModel,
    Sum,
)
from .state_store import NodeStateStore, Progress

_ORIGIN = 32  # A lineage starts with the digest of the initial model.


class _Snapshot(Record):
    model: StoredModel
    lineage: bytes
    report: Report | None = None


def _digest(model: StoredModel) -> bytes:
    """Of the tensors and the version, which simulated clients have in common."""
    return digest(once_for(model.tensors, lambda: digest(model.tensors)), model.version)


def _shown(row: Sequence[Fraction], decoded: Sequence[float], query: bool) -> list[Fraction]:
    """The metrics' row without those that too few clients have, or the weight of the others."""
    values, shares = list(row[: len(decoded)]), list(row[len(decoded) :])
    for at, number in enumerate(decoded):
        if math.isnan(number) or (query and shares[at] > 2**-30):
            values[at], shares[at] = Fraction(0), Fraction(1)
        elif not query:
            values[at], shares[at] = Fraction(number), Fraction(0)
    return values + shares


class LocalModel:
    """It changes `progress`, which its owner saves. `client` makes a round's `Client`."""

    def __init__(
        self,
        store: NodeStateStore,
        progress: Progress,
        session: SessionConfig,
        group_key: bytes,
        client: Callable[[RoundId, bytes, Shape | None], Client],
    ) -> None:
        self._store, self._progress, self._session = store, progress, session
        self._terms, self._group_key, self._client = session.terms, group_key, client
        self.reports: list[Report] = []  # Of the sums that were opened for this message.
        self.declined: str | None = None  # Why one of them did not change the model.

    @cached_property
    def _model(self) -> Model | None:
        saved = self._store.get("model")
        return Model.restore(self._terms.layout, read(saved, StoredModel)) if saved else None

    @property
    def newest(self) -> Model | None:
        """The model, if this message has brought or read one."""
        return vars(self).get("_model")

    def current(self) -> Model:
        if self._model is None:
            raise MessageError("short message: this client has no model")
        return self._model

    def name(self) -> bytes:
        """A digest that is the same only on clients with the same model."""
        return self._progress.lineage or _digest(self.current().stored())

    def transcript(
        self, turn: RoundId, witnesses: bytes, inputs: bytes, shape: Shape | None = None
    ) -> bytes:
        """What a round's clients, and whoever applies its sum, must all have had."""
        if not self._session.scheme.clients_open:
            return inputs
        if len(from_bitmap(witnesses, self._terms.clients)) > MOST_WITNESSES:
            raise MessageError(f"malformed message: more than {MOST_WITNESSES} witnesses")
        if self._session.calls:  # The shape decides which numbers a witness withholds.
            return digest(witnesses, inputs, shape)
        return digest(witnesses, inputs, turn.kind == "train" and self._progress.lineage)

    def adopt(self, model: Model, lineage: bytes, report: Report | None = None) -> None:
        self._model, progress = model, self._progress
        self._store.put("model", model.stored())
        progress.version, progress.lineage, progress.report = model.version, lineage, report

    def start_from(self, stored: StoredModel) -> None:
        """Take the server's model. If clients open sums, it may only ever give the first."""
        model = Model.restore(self._terms.layout, stored)
        if self._session.calls:
            raise MessageError("foreign message: the clients of this run keep no model")
        if not self._session.scheme.clients_open:
            self._model = model
        elif model.version or model.moments:
            raise MessageError("foreign message: the server can only have the initial model")
        elif self._model is None:
            self.adopt(model, _digest(stored))

    def catch_up(self, news: News) -> None:
        if news.model:
            self.start_from(news.model)
        if news.snapshot is not None:
            self._restore(news.snapshot)
        for entry in news.sums or ():
            self._replay(entry)
        reached = max(self._progress.opened.get("train", -1), self._version)
        if news.version is not None and news.version > reached:
            raise self._behind()

    @property
    def _version(self) -> int:
        return -1 if self._progress.version is None else self._progress.version

    def _behind(self) -> RefusalError:
        reason = f"short message: a sum is missing, and this client's model is {self._version}"
        return RefusalError(reason, Refusal.BEHIND)

    def _open(
        self, entry: Sum, client: Client, round_: int, shape: Shape | None = None
    ) -> tuple[Mean, Report]:
        """Raises `SkippedError` if the sum opens, and must not count."""
        turn, terms, slots = entry.turn, client.terms, from_bitmap(entry.slots, self._terms.clients)
        if len(slots) < terms.min_clients:
            raise MessageError(f"a sum of {len(slots)} clients, fewer than min_clients")
        try:
            with stage("decrypt"):
                mean = client.open(entry.sum, slots)
        except SkippedError:
            raise
        except Exception as error:
            raise UnopenedError(round_=round_) from error
        if pipeline := self._session.pipeline(terms, shape):
            with stage("apply"):
                mean = pipeline.inverse(mean, terms, turn, len(slots))
        means, spare = mean.extras[terms.layout.counters :], len(slots) - terms.min_clients
        witnesses = from_bitmap(entry.witnesses, terms.clients)
        numbers = metrics.decode(means, mean.counts, spare)
        return mean, Report(turn, entry.slots, witnesses, numbers, mean.notes)

    def share(self, entry: Sum, shape: Shape) -> None:
        """Open a call's sum, for a report that holds the whole mean."""
        turn = entry.turn
        if not (self._session.calls and self._session.scheme.clients_open):
            raise MessageError("foreign message: this run shares no model")
        client = self._client(
            turn, self.transcript(turn, entry.witnesses, entry.inputs, shape), shape
        )
        if turn.round <= self._progress.opened.get(turn.kind, 0):
            raise MessageError("duplicate message: a client opens one set of clients a round")
        try:
            mean, report = self._open(entry, client, 0, shape)
        except SkippedError as error:
            raise MessageError(str(error)) from None
        counters = shape.layout.counters
        row = _shown(mean.extras[counters:], report.metrics, shape.query)
        extras = [extra.as_integer_ratio() for extra in (*mean.extras[:counters], *row)]
        report.metrics, report.mean = [], SharedMean(mean.values, extras, list(mean.counts))
        self._progress.opened[turn.kind] = turn.round
        self.reports.append(report)

    def _replay(self, entry: Sum) -> None:
        turn, training = entry.turn, entry.turn.kind == "train"
        client = self._client(turn, self.transcript(turn, entry.witnesses, entry.inputs), None)
        # One set of clients a round: a second would open the difference.
        if turn.round <= max(self._progress.opened.get(turn.kind, 0), self._version * training):
            return
        if training and self._version < entry.after:
            raise self._behind()

        def work() -> tuple[Model | None, Report] | SkippedError:
            try:
                mean, report = self._open(entry, client, turn.round * training)
            except SkippedError as error:
                return error
            with stage("apply"):
                new = self.current().advance(mean, self._terms, turn.round) if training else None
            return new, report

        result = once((self._session.context, turn), work)
        self._progress.opened[turn.kind] = turn.round
        if isinstance(result, SkippedError):
            self.declined = str(result)
            return
        new, report = result
        self.reports.append(report)
        if new:
            # A resumed run has another name, and may repeat a round with the same slots.
            lineage, slots = self._progress.lineage, from_bitmap(entry.slots, self._terms.clients)
            self.adopt(
                new, lineage[:_ORIGIN] + digest(lineage, self._session.run, turn, slots), report
            )

    def _snapshot_key(self) -> bytes:
        if not (self._session.scheme.clients_open and self._group_key):
            raise MessageError("foreign message: this node holds no model to share")
        return derive(self._group_key, b"snapshot")

    def snapshot(self) -> bytes:
        """The model and optimiser state, for clients too far behind to replay sums."""
        with stage("encrypt"):
            key, progress = self._snapshot_key(), self._progress
            snapshot = _Snapshot(self.current().stored(), progress.lineage, progress.report)
            return seal(key, to_bytes(snapshot), b"")

    def _restore(self, sealed: bytes) -> None:
        with stage("decrypt"):
            snapshot = read(from_bytes(unseal(self._snapshot_key(), sealed, b"")), _Snapshot)
        model, report = Model.restore(self._terms.layout, snapshot.model), snapshot.report
        # The run may have repeated the last round of a model that comes from this node's file.
        from_file = self._session.checkpoint and not self._progress.report
        if model.version < self._version or (model.version == self._version and not from_file):
            return
        if not snapshot.lineage.startswith(self._progress.lineage[:_ORIGIN]):
            raise MessageError("foreign message: the snapshot grew from another initial model")
        untried = model.version > self._progress.opened.get("train", 0)
        if report and untried and report.turn.attempt == self._session.attempt:
            self.reports.append(report)  # This client may be one of its witnesses.
        self.adopt(model, snapshot.lineage, report)
