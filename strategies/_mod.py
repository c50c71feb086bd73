"""The client mod. It answers the protocol itself, and lets nothing of the owner's through."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from ..crypto._errors import InputError, MessageError
from ._layout import Arrays
from ._member import Applicant, Member, Vault
from ._meter import stage
from ._metrics import Names, flatten
from ._model import Model
from ._policy import ROLE, Accepted, Policy
from ._sites import File, PeerList
from ._terms import Turn
from ._wire import MESSAGE_BYTES, RECORD, Packet, check_size, take, unwrap, wrap

CONFIG = f"{RECORD}.config"
_log = logging.getLogger("flwr")


class _OwnersError(Exception):
    """The owner's own code failed. Its message may hold their data, so it stays on the node."""


@dataclass(frozen=True, eq=False)
class SecureMod:
    """A Flower mod that hides a ClientApp's updates and metrics from the server."""

    _policy: Policy = field(default_factory=Policy)
    _on_model: Callable[[ArrayRecord, Context], object] | None = None
    _role: Callable[[Context], str] | None = None
    _pantries: dict[int, dict[Any, Any]] | None = field(default=None, repr=False)
    _strict: bool = False  # Raise in place of an error reply: the simulator is the owner.

    def configure(
        self,
        *,
        accept: Accepted | Collection[Accepted] | None = None,
        min_clients: int = 3,
        insecure: bool = False,
        key: File | None = None,
        peers: PeerList | None = None,
        sparse: bool | None = None,
        max_message_bytes: int = MESSAGE_BYTES,
        on_model: Callable[[ArrayRecord, Context], object] | None = None,
        role: Callable[[Context], str] | None = None,
        long_lived: bool = False,
    ) -> "SecureMod":
        """A new mod with the owner's choices.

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
        """
        names: Any = [accept] if isinstance(accept, str | type | Mapping) else accept
        policy = Policy(
            None if names is None else tuple(names),
            min_clients,
            insecure,
            key,
            peers if peers is None or isinstance(peers, str | os.PathLike) else tuple(peers),
            sparse,
            max_message_bytes,
        )
        pantries = {} if long_lived else None
        return replace(self, _policy=policy, _on_model=on_model, _role=role, _pantries=pantries)

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        who = f"client {context.node_config.get('partition-id', context.node_id)}"
        try:
            policy = self._policy.on_node(context.node_config)
            check_size(message.content, policy.max_message_bytes)
            if RECORD in message.content:
                request = unwrap(message.content)
                reply = self._answer(policy, request, message, context, call_next)
                echo = {"run": request["run"], "ask": request.get("ask"), "node": context.node_id}
                return Message(wrap(reply | echo), reply_to=message)
            if not policy.passes_clear:
                raise InputError("the server does not use SecureAggregation, so nothing is sent")
        except Exception as error:
            cause = error.__cause__ if isinstance(error, _OwnersError) else None
            if isinstance(error, InputError):
                if self._strict:
                    raise type(error)(f"{who}: {error}") from None
                reason = f"{who}: {error}"
                _log.warning("blindsum refused a message. %s", reason)
            else:
                if self._strict:
                    raise cause or error from None
                reason = (
                    f"{who}: {type(cause or error).__name__}; the node's own log has the details"
                )
                _log.exception("blindsum could not answer a message.")
            return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
        return call_next(message, context)

    def _answer(
        self,
        policy: Policy,
        request: Packet,
        message: Message,
        context: Context,
        call_next: ClientAppCallable,
    ) -> Packet:
        vault, run, action = Vault(context.state), take(request, "run", str), request.get("do")
        role = self._role(context) if self._role else str(context.node_config.get(ROLE, "client"))
        policy.accepted()  # A process that is new to the run must know the scheme's class.
        applicant, reply = Applicant(vault, policy, role), {}
        if action == "hello":
            return applicant.hello(request) | {"rank": context.node_config.get("partition-id")}
        if action == "deal":
            return applicant.deal(request)
        if action == "welcome":
            applicant.welcome(request)
            if self._pantries is not None:
                self._pantries[context.node_id] = {}

        member = Member(vault, run, (self._pantries or {}).get(context.node_id))
        member.catch_up(take(request, "news", dict) if "news" in request else {})
        match action:
            case "welcome":
                member.scheme.install(member.seat)
                member.prepare(take(request, "round", int))
            case "step":
                reply = member.step(
                    request, lambda model: _work(model, request, message, context, call_next)
                )
            case "serve":
                reply = member.serve(request)
            case "snapshot":
                reply = {"snapshot": member.snapshot()}
            case "finish":
                member.leave()
                (self._pantries or {}).pop(context.node_id, None)
                if self._on_model and role == "client":
                    reply = _hand_over(self._on_model, member.current(), context)
            case "sync":
                pass
            case _:
                raise MessageError("foreign message: it asks for nothing that this node does")
        return reply | member.status()


def _hand_over(on_model: Callable[..., object], model: Model, context: Context) -> Packet:
    """A failure is no error reply, since this reply also carries the last round's metrics."""
    try:
        with stage(None):
            on_model(model.record(), context)
    except Exception:
        _log.exception("on_model failed.")
        return {"unsaved": True}
    return {}


def _guard(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise _OwnersError from error


def _work(
    model: Model, request: Packet, message: Message, context: Context, call_next: ClientAppCallable
) -> tuple[Arrays | None, float, Names, list[Fraction]]:
    """Call the owner's function with the message that stock Flower would have sent."""
    kind, keys = Turn._read(request).kind, take(request, "keys", dict)
    if message.metadata.message_type.partition(".")[0] != kind:
        raise MessageError(f"foreign message: a request to {kind} came as another type")
    config = message.content.config_records.get(CONFIG, ConfigRecord())
    message.content = RecordDict(
        {take(keys, "arrays", str): model.record(), take(keys, "config", str): config}
    )
    reply: Message = _guard(call_next, message, context)
    if reply.has_error():
        raise _OwnersError from RuntimeError(reply.error.reason)
    metrics, arrays = reply.content.metric_records, reply.content.array_records
    if len(metrics) != 1 or (kind == "train" and len(arrays) != 1):
        wanted = "one ArrayRecord and one MetricRecord" if kind == "train" else "one MetricRecord"
        raise InputError(f"the {kind} function must reply with {wanted}")
    trained = None
    if kind == "train":
        trained = {name: array.numpy() for name, array in next(iter(arrays.values())).items()}
    return trained, *flatten(next(iter(metrics.values())), take(keys, "weight", str))


secure_mod = SecureMod()
