"""The client mod. It answers the protocol itself, and lets nothing of the owner's through."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from ...crypto.common import InputError, MessageError, RunError, UnopenedError
from ..common import (
    RECORD,
    Body,
    as_packet,
    check_size,
    log,
    read,
    stage,
    unwrap,
    wrap,
)
from ..interface import Transform
from ..privacy import Budget, spend
from ..protocol import (
    ROLE,
    Call,
    Deal,
    Envelope,
    File,
    Finish,
    Hello,
    Model,
    PeerList,
    Refusal,
    RefusalError,
    Request,
    SealedModel,
    Serve,
    SessionConfig,
    Share,
    Snapshot,
    Status,
    Step,
    Sync,
    Welcome,
    records_digest,
    riding,
    testify,
)
from .applicant import Applicant
from .participant import Participant
from .policy import Accepted, Policy
from .state_file import NodeStateFile
from .state_store import NodeStateStore, Progress

_KEEP: Any = ...  # An argument of `configure` that was not given.


class _OwnersError(Exception):
    """The owner's own code failed. Its message may hold their data, so it stays on the node."""


@dataclass(frozen=True, eq=False)
class SecureMod:
    """A Flower mod that hides a ClientApp's updates and metrics from the server."""

    _policy: Policy = field(default_factory=Policy)
    _on_model: Callable[[ArrayRecord, Context], object] | None = None
    _on_round: Callable[[int, ArrayRecord, Context], object] | None = None
    _role: Callable[[Context], str] | None = None
    _caches: dict[int, dict[Any, Any]] | None = field(default=None, repr=False)
    _policies: dict[Any, Policy] = field(default_factory=dict, init=False, repr=False)
    _strict: bool = False  # Raise in place of an error reply: the simulator is the owner.
    _projected: bool = False  # The simulator's `execution=projected`.

    def configure(
        self,
        *,
        accept: Accepted | Collection[Accepted] | None = _KEEP,
        min_clients: int = _KEEP,
        insecure: bool = _KEEP,
        key: File | None = _KEEP,
        peers: PeerList | None = _KEEP,
        sparse: bool | None = _KEEP,
        max_message_bytes: int = _KEEP,
        on_model: Callable[[ArrayRecord, Context], object] | None = _KEEP,
        role: Callable[[Context], str] | None = _KEEP,
        long_lived: bool = _KEEP,
        transforms: Collection[type[Transform]] = _KEEP,
        share_model: bool = _KEEP,
        queries: bool = _KEEP,
        on_round: Callable[[int, ArrayRecord, Context], object] | None = _KEEP,
        checkpoint: File | None = _KEEP,
        privacy: Mapping[str, Any] | None = _KEEP,
    ) -> "SecureMod":
        """A new mod with the owner's choices. Those that are not given stay as they are.

        Args:
            accept: The schemes to take part in, as names, classes, or mappings of `name` and the
                settings to insist on. By default, all that are installed but the baselines.
            min_clients: The smallest sum that this node lets anyone open.
            insecure: Also accept parameters below today's minimum.
            key: This site's key file, from `blindsum keys new`. It needs `peers`.
            peers: The file that lists the consortium's sites, or its lines. The node then shares
                keys with no other party.
            sparse: Whether to take part in sparse runs. By default, only if no peers are pinned.
            max_message_bytes: Refuse a larger message or model.
            on_model: Called with the final model and the node's context.
            role: Says whether a node is a "client" or one of a scheme's helpers. By default,
                the node's `blindsum-role` setting does.
            long_lived: This process handles all of a node's messages, so it may work ahead.
            transforms: The classes of the transforms that a run may have.
            share_model: Under a shared key, hand every mean to a server that asks for it.
            queries: Let a `SecureGrid` have the sums of the app's query functions.
            on_round: Called with a round's number, the model after it and the node's context,
                whenever this client's model has moved on.
            checkpoint: A folder for this node's part of a run that the server can resume.
            privacy: The most that all runs together may spend here: a mapping of `unit`, `epsilon`,
                `account` (a file), and if wanted `delta` and `honest`. Runs without it are refused.
        """
        names: Any = [accept] if isinstance(accept, str | type | Mapping) else accept
        whole = peers is None or peers is _KEEP or isinstance(peers, str | os.PathLike)
        choices = _given(
            accept=names if names is None or names is _KEEP else tuple(names),
            min_clients=min_clients,
            insecure=insecure,
            key=key,
            peers=peers if whole else tuple(cast(Any, peers)),
            sparse=sparse,
            share_model=share_model,
            queries=queries,
            checkpoint=checkpoint,
            transforms=transforms if transforms is _KEEP else tuple(transforms),
            max_message_bytes=max_message_bytes,
        )
        if privacy is not _KEEP:
            choices["budgets"] = () if privacy is None else (Budget.of(privacy),)
        lasting = self._caches is not None if long_lived is _KEEP else long_lived
        return replace(
            self,
            _policy=replace(self._policy, **choices),
            _caches={} if lasting else None,
            **_given(_on_model=on_model, _on_round=on_round, _role=role),
        )

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        """A message that is refused changes nothing, unless it holds a sum that does not open."""
        store = NodeStateStore(context.state)
        try:
            policy = self._policy_on(context)
            check_size(message.content, policy.max_message_bytes)
            if RECORD in message.content or not policy.passes_clear:
                envelope, request = _read(message)
                with store.transaction():
                    parts = self._answer(policy, envelope, request, message, context, call_next)
                    parts.append(Envelope(envelope.run, envelope.ask, context.node_id))
                    reply = {k: v for part in parts for k, v in as_packet(part).items()}
                    return Message(wrap(reply), reply_to=message)
        except Exception as error:
            if isinstance(error, UnopenedError):
                self._give_up(store, error, context)
            return Message(self._refusal(error, context), reply_to=message)
        return call_next(message, context)

    def _policy_on(self, context: Context) -> Policy:
        """With the node's own settings, which are checked once in each process."""
        own = tuple(item for item in context.node_config.items() if item[0].startswith("blindsum"))
        if (key := (os.getpid(), own)) not in self._policies:
            self._policy.accepted()  # A process that is new to the run must know the classes.
            self._policies[key] = self._policy.on_node(dict(own))
        return self._policies[key]

    def _give_up(self, store: NodeStateStore, error: UnopenedError, context: Context) -> None:
        """Each failure tells the server something about the key, so a key gets only one."""
        log.warning("A sum does not open: %r", error.__cause__ or error)
        self._forget_keys(store, context)
        if error.round:
            progress = store.progress()
            progress.opened["train"] = error.round
            store.put("progress", progress)

    def _forget_keys(self, store: NodeStateStore, context: Context) -> None:
        store.drop_keys()
        (self._caches or {}).pop(context.node_id, None)

    def _refusal(self, error: Exception, context: Context) -> Error:
        who = f"client {context.node_config.get('partition-id', context.node_id)}"
        if not isinstance(error, InputError):
            cause = error.__cause__ if isinstance(error, _OwnersError) else None
            if self._strict:
                raise cause or error from None
            log.exception("blindsum could not answer a message.")
            reason = f"{who}: {type(cause or error).__name__}; the node's own log has the details"
            return Error(int(Refusal.DECLINED), reason)
        code = error.code if isinstance(error, RefusalError) else Refusal.DECLINED
        if isinstance(error, UnopenedError):
            if self._strict:
                raise RunError(f"{who}: a sum does not open") from error.__cause__
            code = Refusal.KEYLESS
        if self._strict:
            raise type(error)(f"{who}: {error}") from None
        log.warning("blindsum refused a message. %s: %s", who, error)
        return Error(int(code), f"{who}: {error}")

    def _answer(
        self,
        policy: Policy,
        envelope: Envelope,
        request: Request,
        message: Message,
        context: Context,
        call_next: ClientAppCallable,
    ) -> list[Body]:
        store, caches = NodeStateStore(context.state), self._caches
        role = self._role(context) if self._role else str(context.node_config.get(ROLE, "client"))
        cache = (caches or {}).get(context.node_id)
        if isinstance(request, Deal):
            return [Applicant(store, policy, role).deal(request)]
        if isinstance(request, Welcome):
            joins = store.progress().run != envelope.run
            Applicant(store, policy, role).welcome(request)
            if joins and (file := _state_file(policy, request.session, context)):
                file.restore(store, request.round)
            if joins and role == "client":
                policy.afford(request, context.node_config.get("partition-id"))
            cache = None if caches is None else {}
        if (progress := store.progress()).run != envelope.run:
            progress = Progress()
        if isinstance(request, Hello):
            rank = context.node_config.get("partition-id")
            greeting = Applicant(store, policy, role).hello(request, rank)
            if not progress.run and (file := _state_file(policy, request.session, context)):
                progress.version, progress.lineage = file.version, file.lineage
            return [greeting, _status(progress, policy)]
        if isinstance(request, Finish) and progress.left == request.attempt:
            return [_status(progress, policy)]  # The first reply was lost.

        party = Participant(store, progress, policy.transforms, cache, self._projected)
        session, reply, given = party.session, {}, riding(message.content)
        kind, owner = (
            message.metadata.message_type,
            partial(_call_owner, message, context, call_next),
        )
        if isinstance(request, Step | Serve | Share) and request.shape:
            policy.check(
                replace(session, terms=replace(session.terms, layout=request.shape.layout))
            )
        if isinstance(request, Step | Sync | Snapshot | Finish) and request.news:
            party.model.catch_up(request.news)
            self._show(party.model.newest, progress, context)
        match request:
            case Welcome():
                if request.model:
                    party.model.start_from(request.model)
                session.scheme.install(party.seat)
                party.save_seat()
                party.prepare(request.round)
                if caches is not None and cache is not None:
                    caches[context.node_id] = cache
            case Call():
                policy.check_call(kind)
                reply = party.call(request.turn, kind, given, owner)
            case Step():
                if not (request.step or session.calls or kind.split(".")[0] == request.turn.kind):
                    raise MessageError(
                        f"foreign message: a request to {request.turn.kind} came as {kind}"
                    )
                reply = party.step(request, given, owner)
                if (privacy := session.terms.privacy) and not request.step:
                    spend(policy.budgets, privacy, context.node_config.get("partition-id"))
            case Share():
                party.model.share(request.entry, request.shape)
            case Serve():
                reply = party.serve(request)
            case Snapshot():
                reply = SealedModel(party.model.snapshot())
            case Finish():
                if role == "client" and session.calls:
                    for arrays in given.array_records.values():
                        self._hand_over(lambda arrays=arrays: arrays, 0, progress, context)
                elif role == "client" and (model := party.model.current()).version >= request.least:
                    self._hand_over(model.record, model.version, progress, context)
                store.drop("result")
                progress.left = session.attempt
                self._forget_keys(store, context)
        store.put("progress", progress)
        if file := _state_file(policy, session, context):
            round_ = request.turn.round if isinstance(request, Step | Serve) else 0
            file.save(store, progress, round_)
        status, seat = _status(progress, policy), party.seat
        own = [report for report in party.model.reports if seat.party in report.witnesses]
        status.testimony = [testify(seat.group_key, report, seat.party) for report in own] or None
        return [reply, status]

    def _show(self, model: Model | None, progress: Progress, context: Context) -> None:
        if self._on_round and model and model.version > progress.shown:
            progress.shown = model.version
            try:
                with stage(None):
                    self._on_round(model.version, model.record(), context)
            except Exception:
                log.exception("on_round failed.")

    def _hand_over(
        self, arrays: Callable[[], ArrayRecord], version: int, progress: Progress, context: Context
    ) -> None:
        """A failure is no error reply, since this reply also carries the last round's metrics."""
        if self._on_model and progress.saved != version:
            try:
                with stage(None):
                    self._on_model(arrays(), context)
            except Exception:
                log.exception("on_model failed.")
                progress.unsaved = True
            else:
                progress.saved, progress.unsaved = version, None


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not _KEEP}


def _state_file(
    policy: Policy, session: SessionConfig | bytes, context: Context
) -> NodeStateFile | None:
    if policy.checkpoint is None:
        return None
    if isinstance(session, bytes):
        session = SessionConfig.from_bytes(session, policy.transforms)
    rank = context.node_config.get("partition-id")
    return NodeStateFile(policy.checkpoint, rank, session) if session.checkpoint else None


def _status(progress: Progress, policy: Policy) -> Status:
    opened, lineage = (
        progress.opened.get("train", 0),
        progress.lineage if policy.checkpoint else b"",
    )
    return Status(progress.version, opened, unsaved=progress.unsaved, lineage=lineage or None)


def _read(message: Message) -> tuple[Envelope, Request]:
    try:
        if RECORD not in message.content:
            raise MessageError("the server does not use SecureAggregation, so nothing is sent")
        packet = unwrap(message.content)
        envelope = read(packet, Envelope)
        if envelope.config != records_digest(riding(message.content)):
            raise MessageError("damaged message: the checksum of the app's records fails")
    except MessageError as error:
        raise RefusalError(str(error), Refusal.UNREADABLE) from None
    return envelope, read(packet, cast(Any, Request))


def _call_owner(
    message: Message,
    context: Context,
    call_next: ClientAppCallable,
    given: RecordDict,
) -> RecordDict:
    # The app may empty the records that it gets, and the protocol still needs them.
    message.content = RecordDict({title: record.copy() for title, record in given.items()})
    try:
        reply = call_next(message, context)
    except Exception as error:
        raise _OwnersError from error
    if reply.has_error():
        raise _OwnersError from RuntimeError(reply.error.reason)
    return reply.content


secure_mod = SecureMod()
