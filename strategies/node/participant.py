"""A node's side of the rounds. It lives for one message, and keeps its state in the store."""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from ...crypto.common import KEY_BYTES, ConfigError, Identity, MessageError
from ..common import (
    CONFIG,
    Packet,
    as_packet,
    digest,
    from_bitmap,
    log,
    read,
    records_of,
    stage,
    view,
    view_record,
)
from ..interface import Client, PartyContext, RoundId, Transform, Update
from ..model import Arrays, MisfitError, metrics
from ..protocol import (
    Answer,
    Description,
    Refusal,
    RefusalError,
    Serve,
    SessionConfig,
    Shape,
    Step,
    records_digest,
)
from . import calls
from .local_model import LocalModel
from .private_update import private_update, with_row_settings
from .state_store import NodeStateStore, Pending, Progress, SeatState

# Runs the owner's function on these records, and returns its reply's.
Owner = Callable[[RecordDict], RecordDict]


def _keyless() -> RefusalError:
    return RefusalError("this node holds no key for the run", Refusal.KEYLESS)


def _one_of_each(reply: RecordDict, kind: str) -> tuple[Arrays, MetricRecord]:
    scores, arrays = records_of(reply, MetricRecord), records_of(reply, ArrayRecord)
    if len(scores) != 1 or (kind == "train" and len(arrays) != 1):
        wanted = "one ArrayRecord and one MetricRecord" if kind == "train" else "one MetricRecord"
        raise MisfitError(f"the {kind} function must reply with {wanted}")
    if left := [*records_of(reply, ConfigRecord), *(arrays if kind != "train" else ())]:
        log.warning("%s cannot be summed, so the server does not get it.", ", ".join(left))
    (numbers,), (model, *_) = scores.values(), arrays.values() if kind == "train" else [{}]
    return {name: view(array) for name, array in model.items()}, numbers


class Participant:
    """A client or helper that has its seat. It changes `progress`, which its owner saves.

    Only the simulator sets `projected`.
    """

    def __init__(
        self,
        store: NodeStateStore,
        progress: Progress,
        transforms: tuple[type[Transform], ...] = (),
        cache: dict[Any, Any] | None = None,
        projected: bool = False,
    ) -> None:
        if not (packet := store.get("seat")) or not progress.run:
            raise _keyless()
        self._store, self._progress, saved = store, progress, read(packet, SeatState)
        self.session = session = SessionConfig.from_bytes(saved.session, transforms, projected)
        self._scheme, self._terms, self._rounds = session.scheme, session.terms, saved.rounds
        parties = enumerate(from_bitmap(saved.parties, len(session.roles)))
        self.seat = PartyContext(
            session.terms,
            saved.party,
            Identity(saved.identity),
            {party: saved.keys[KEY_BYTES * at : KEY_BYTES * (at + 1)] for at, party in parties},
            session.context,
            saved.group_key,
            saved.secret,
            memory=store.get("memory"),
            keyring=store.get("keyring"),
            cache=cache,
            ranks=dict(saved.ranks),
        )
        # Weak, since a circle of references would keep each message's model in memory.
        client = partial(Participant._client, weakref.proxy(self))
        self.model = LocalModel(store, progress, session, saved.group_key, client)

    def _seat_in(
        self, turn: RoundId, notes: Packet, transcript: bytes, shape: Shape | None
    ) -> PartyContext:
        if turn.attempt > self.session.attempt:
            raise _keyless()
        if turn.attempt < self.session.attempt:
            raise MessageError("stale message")
        terms = self.session.terms_in(turn, shape)
        return replace(self.seat, terms=terms, notes=notes, transcript=transcript)

    def _client(
        self,
        turn: RoundId,
        transcript: bytes = b"",
        shape: Shape | None = None,
        notes: Packet | None = None,
    ) -> Client:
        if self.seat.party >= self._terms.clients or not turn.round:
            raise MessageError("foreign message: this node is not a client of that round")
        return self._scheme.client(
            self._seat_in(turn, {} if notes is None else notes, transcript, shape), turn
        )

    def save_seat(self) -> None:
        self._store.put("memory", self.seat.memory)
        self._store.put("keyring", self.seat.keyring)

    def _position(self, turn: RoundId, step: int) -> list[int]:
        self._client(turn)
        if (position := [*turn._order, turn.attempt, step]) <= self._progress.stepped:
            raise MessageError("stale or duplicate message: this client has used that nonce")
        return position

    def call(self, turn: RoundId, kind: str, given: RecordDict, owner: Owner) -> Description:
        """Have the owner's function answer the server's own records, and keep the reply."""
        if not self.session.calls:
            raise MessageError("foreign message: this run sends no records of its own")
        position, inputs = self._position(turn, -1), digest(kind, records_digest(given))
        result = calls.stored_result(self._store)
        if not result or result.turn or result.inputs != inputs:
            with stage("train" if kind.startswith("train") else "evaluate"):
                reply = owner(given)
            with stage("apply"):
                family, weight = kind.partition(".")[0], self.session.keys.weight
                result = calls.describe(given, reply, family == "query", weight, inputs)
            if self.session.transforms and family != "train":
                result.shape.as_is = True
        result.turn, self._progress.stepped = list(turn), position
        self._store.put("result", result)
        return Description(result.shape, inputs)

    def step(self, request: Step, given: RecordDict, owner: Owner) -> Answer:
        """Answer one exchange of a round, after running the owner's function if it is the first."""
        turn, index, position = (
            request.turn,
            request.step,
            self._position(request.turn, request.step),
        )
        if index:
            saved, answer = self._store.pending(), Answer({})
            if not saved or self._progress.stepped != [*position[:-1], index - 1]:
                raise MessageError("foreign message: it skips a step of the round")
            kept, values = saved
            extras = [Fraction(*pair) for pair in kept.extras]
            update = Update(values, extras, kept.weight, kept.counts, kept.places)
            update._with_magnitudes(kept.magnitudes)
            transcript, shape, notes, uploaded = (
                kept.transcript,
                kept.shape,
                kept.notes,
                kept.uploaded,
            )
        else:
            update, answer = (
                self._recall(request) if self.session.calls else self._work(request, given, owner)
            )
            if update is None:
                return answer
            shape, notes, uploaded, values = request.shape, {}, False, update.values
            transcript = self.model.transcript(turn, request.witnesses, answer.inputs or b"", shape)
        client = self._client(turn, transcript, shape, notes)
        seat, uploaded = client.seat, uploaded or request.upload
        pipeline = self.session.pipeline(seat.terms, shape)
        with stage("encrypt"):
            if pipeline and not index:
                staged = pipeline.forward(update, seat, turn)
                # Only the values get noise, so a weight that a transform sets must not leave.
                update = replace(update, values=staged.values) if seat.terms.privacy else staged
            steps = client.steps()
            answer.body = as_packet(steps[index](update, request.body))
            if pipeline and uploaded:
                pipeline.commit(seat)
        self._progress.stepped = position
        self.save_seat()
        if index + 1 < len(steps):
            extras = [extra.as_integer_ratio() for extra in update.extras]
            state = extras, update.weight, list(update.counts), notes, transcript
            if update.values is not values:  # A transform may use its array again.
                values = update.values.copy()
            values.flags.writeable = False
            pending = Pending(*state, uploaded, update.places, shape, update._largest)
            self._store.put_pending(pending, values)
        else:
            self._store.drop_pending()
            if turn.kind == "train":
                self.prepare(turn.round + 1)
        return answer

    @property
    def _baseline(self) -> bool:
        return self._scheme.threat_model().baseline

    def _recall(self, request: Step) -> tuple[Update, Answer]:
        """The update from the reply that `call` has kept."""
        result, shape = calls.stored_result(self._store), request.shape
        if not (result and shape and result.turn == list(request.turn)):
            raise MessageError("foreign message: it skips the call of the round")
        self._store.drop("result")
        update = calls.as_update(result, shape, dither=not self._baseline)
        return update, Answer({}, shape.names, digest(result.inputs, shape))

    def _work(
        self, request: Step, config: RecordDict, owner: Owner
    ) -> tuple[Update | None, Answer]:
        """Give the owner's function the message that stock Flower would have sent."""
        turn, model, keys = request.turn, self.model.current(), self.session.keys
        if privacy := self._terms.privacy:
            if turn.kind != "train":
                raise ConfigError("privacy withholds the metrics of an evaluation")
            if not self._progress.noised < turn.round <= privacy.rounds:
                raise ConfigError(f"the noise is for {privacy.rounds} round(s), of one upload each")
            self._progress.noised = turn.round
        with stage(turn.kind):
            settings = with_row_settings(config.config_records.get(CONFIG, ConfigRecord()), privacy)
            given = RecordDict({keys.arrays: view_record(model.arrays), keys.config: settings})
            reply = owner(given)
        try:
            with stage("apply"):
                arrays, scores = _one_of_each(reply, turn.kind)
                layout = self._terms._during(turn).layout
                if privacy:
                    inputs = digest(self.model.name(), records_digest(config), [])
                    update = private_update(privacy, layout, arrays, scores, model.arrays)
                    return update, Answer({}, [], inputs)
                values, counters, largest = layout.difference(arrays, model.arrays)
        except MisfitError as error:
            if privacy or not request.may_differ:
                raise
            inputs = digest(turn.kind, records_digest(given))
            self._store.put("result", calls.describe(given, reply, False, keys.weight, inputs))
            return None, Answer({}, differs=str(error))
        weight, names, numbers = metrics.flatten(scores, keys.weight)
        missing = [int(not math.isfinite(number)) for number in numbers]
        if any(missing):
            log.warning("A metric is NaN or infinite here, so the mean leaves this client out.")
        extras = counters + metrics.encode(numbers, weight, dither=not self._baseline)
        inputs = b"" if self._baseline else digest(self.model.name(), records_digest(config), names)
        update = Update(values, extras, weight, missing)._with_magnitudes(largest)
        return update, Answer({}, names, inputs)

    def prepare(self, round_: int) -> None:
        """Work ahead, if this process will still be there to use the result."""
        wanted = 0 < round_ <= self._rounds and self.seat.party < self._terms.clients
        if wanted and self.seat.cache is not None:
            with stage("offline"):
                self._client(RoundId(round_, "train", self.session.attempt)).prepare()

    def serve(self, request: Serve) -> Answer:
        """Answer `Round.consult`, as a helper or as a client of a scheme whose clients serve."""
        if self.seat.party < self._terms.clients and not self._scheme.clients_serve:
            raise MessageError("foreign message: this node is not a helper")
        turn, last = request.turn, self._progress.served
        position = [turn.attempt, *turn._order, request.step]
        notes = self._store.get("serving") if last[:-1] == position[:-1] else {}
        seat = self._seat_in(turn, notes, b"", request.shape)
        if position <= last:
            raise MessageError("stale or duplicate message: this node has answered it")
        with stage("aggregate" if turn.round else "setup"):
            body = self._scheme.serve(seat, turn, request.body)
        self._progress.served = position
        self._store.put("serving", notes)
        self.save_seat()
        return Answer(as_packet(body))
