"""A Flower grid that answers all the messages of a call with one reply: their mean or sum."""

import random
import secrets
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from typing import Any, Self

from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from ...crypto.common import ConfigError, RunError
from ..common import (
    MESSAGE_BYTES,
    RECORD,
    Body,
    Packet,
    check_flag,
    check_floats,
    from_bitmap,
    log,
    read,
    stage,
)
from ..interface import Kind, Mean, PublicParameters, Transform, check_sharing
from ..model import Layout
from ..protocol import (
    INITIAL,
    UNCOVERED_CALLS,
    News,
    PeerList,
    RecordKeys,
    SessionConfig,
    Share,
    Status,
    Sum,
    Testimony,
    majority,
    open_report,
    records_digest,
    registry,
)
from .coordinator import Hooks, Outcome, RoundRequest
from .model_sync import ModelSync, Summed
from .replies import cautions, single_reply
from .settings import ServerSettings, new_run
from .support import Caller, check_strategy

_TIMEOUT = 3600.0  # For a call that sets none, as in Flower's `Strategy.start`.


class _NoModel(ModelSync):
    """The app sends its own records, so nobody keeps a model from one call to the next."""

    mean: Mean | None = None  # The last one, if the server opens sums.

    @property
    def version(self) -> int:
        return 0

    def news(self, node: int) -> News:
        return News()

    def record(self, session: SessionConfig, summed: Summed, result: Body | Mean) -> Sum | None:
        self.mean = result if isinstance(result, Mean) else None
        return None if isinstance(result, Mean) else summed.entry(0, result)


class SecureGrid(Grid):
    """Stands in for Flower's grid in an app with its own loop. Every node needs `secure_mod`.

    `send_and_receive` gives one reply, shaped like each client's. For train and evaluate messages
    it holds the weighted mean, with a weight of 1. For queries it holds the exact sums. If there is
    no sum, it is an error reply. Use the grid in a `with` block, or call `close`.

    Args:
        grid: Flower's own.
        scheme: A name from `blindsum list`, a mapping of `name` and settings, or your own class.
        weighted_by_key: The metric that weighs a reply. Replies without it weigh the same.
        share_model: Needed under a shared key, where the clients then hand over every result.
        settings: The scheme's own. The other arguments are those of `SecureAggregation`.
    """

    def __init__(
        self,
        grid: Grid,
        scheme: registry.Spec = "committee",
        *,
        min_clients: int = 3,
        insecure: bool = False,
        seed: int | None = None,
        weighted_by_key: str = "num-examples",
        share_model: bool = False,
        peers: PeerList | None = None,
        rotate_every: int | None = None,
        max_message_bytes: int = MESSAGE_BYTES,
        transforms: Iterable[Transform] = (),
        **settings: Any,
    ) -> None:
        if settings.pop("privacy", None) is not None:
            raise ConfigError(f"{UNCOVERED_CALLS}.")
        seed = secrets.randbits(63) if seed is None else seed
        terms = PublicParameters(Layout(()), 1, min_clients, seed=seed)
        own = ServerSettings.checked(
            scheme, settings, terms, insecure, transforms, peers, rotate_every, max_message_bytes
        )
        check_flag("share_model", share_model)
        if own.scheme.clients_open:
            if not share_model:
                raise ConfigError(
                    f"Under {own.scheme.name} only the clients open sums. Set share_model=True "
                    'here and in secure_mod.configure, or take scheme="committee".'
                )
            check_sharing(own.scheme, insecure)
        terms, keys = replace(terms, clients=min_clients), RecordKeys(weight=weighted_by_key)
        session = SessionConfig(new_run(), 0, own.scheme, terms, keys, own.transforms, calls=True)
        self._grid, self._settings, self._sync, self._hooks = grid, own, _NoModel(), Hooks()
        self._coordinator = own.coordinator(grid, session, self._sync, 2**32 - 1, (1, 1), _TIMEOUT)
        self._turn: tuple[int, Kind] = (0, "evaluate")
        self._failures: dict[str, str | None] = {}  # By message type: None once one had a sum.
        self._replies: dict[str, Message] = {}
        self._checked: list[object] = []  # Strategies that have called.
        self._closed, self._warned = False, set[str]()
        self._first: list[bytes | None] | None = None  # Digests the first training's arrays.
        self._random = random.Random(seed)

    @property
    def costs(self) -> dict[int, MetricRecord]:
        """Each round's `seconds`, and the server's `sent-bytes` and `received-bytes` in it."""
        return self._coordinator.transport.costs

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close()
            return
        self._coordinator.membership.close()
        if isinstance(error, LookupError | StopIteration) and None in self._failures.values():
            error.add_note(
                "A secure sum gives one reply, without the clients' text and ConfigRecords."
            )

    def close(self, model: ArrayRecord | None = None) -> None:
        """Have the nodes forget their keys, and give `model` to their `on_model`.

        Raises a `ValueError` if training was asked for and never had a sum, or if nothing had one.
        """
        failures, membership = self._failures, self._coordinator.membership
        every = next(iter(failures.values())) if failures and all(failures.values()) else None
        failure = failures.get("train") or every
        if self._closed:
            return
        self._closed = True
        if membership.nodes:
            with closing(membership):
                self._coordinator.finish(trains=False, model=None if failure else model)
            self._hooks.after_finish()
        if failure:
            raise RunError(f"No round had a sum. {failure}")
        for family in filter(failures.get, failures):
            log.warning("No %s message had a sum. %s", family, failures[family])
        trained = model is not None and self._first is not None
        if trained and (not model or _arrays_digest(model) in (self._first or ())):
            log.warning(
                "The strategy ends with %s model, although the rounds had sums. It may have "
                "discarded their one reply.",
                "its initial" if model else "an empty",
            )

    def _set_up(self) -> None:
        if self._closed:
            raise ConfigError("This SecureGrid is closed.")
        if not self._coordinator.membership.nodes:
            self._settings.summary(share_model=True)
            self._coordinator.membership.setup(1)
            self._hooks.after_setup(self._coordinator)

    def _set_up_without_message(self) -> None:
        """Flower runs a mod only for a type of message that the app has a function for."""
        for kind in () if self._coordinator.membership.nodes else ("train", "evaluate", "query"):
            self._coordinator.transport.kind = kind
            try:
                self._set_up()
                return
            except ConfigError as error:
                if kind == "query" or f"No {kind} function registered" not in str(error):
                    raise

    def get_node_ids(self) -> Iterable[int]:
        """The clients, without the scheme's helpers and the nodes that have refused the run."""
        if self._settings.scheme.helpers():
            self._set_up_without_message()
        return self._coordinator.membership.eligible()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """One reply for all the messages, which must have the same type and records."""
        self._check_strategy((caller := Caller.find()).strategy)
        if not (messages := list(messages)):
            return []
        content, kind = _common_content(messages), messages[0].metadata.message_type
        transport, family = self._coordinator.transport, kind.partition(".")[0]
        if caller.proxy and kind != INITIAL:
            reason = (
                "The app asks one client at a time, through its ClientProxy. Leave that to the "
                "fit_round and evaluate_round of Flower's Server, or write a loop on a SecureGrid."
            )
            self._failures.setdefault(family, reason)  # Flower's threads swallow the error.
            raise ConfigError(reason)
        transport.kind, transport.group = kind, messages[0].metadata.group_id
        transport.timeout = timeout or _TIMEOUT
        self._set_up()
        if family == "train" and self._first is None:
            self._first = [*map(_arrays_digest, content.array_records.values())]
        # An evaluation keeps the number of the training before it, so that the logs agree.
        number, last = self._turn
        follows = last == "train" and family != "train"
        self._turn = (number, "evaluate") if follows else (number + 1, "train")
        asked = {message.metadata.dst_node_id: message for message in messages}
        sample = {*asked, *self._additions(caller.strategy, family, list(asked))}

        def select(present: list[int]) -> list[int]:
            return [node for node in present if node in sample]

        self._hooks.before_round(request := RoundRequest(*self._turn, content, select, select))
        outcome = self._coordinator.run_round(request)
        with stage("aggregate"):
            outcome, reply = self._conclude(outcome, content)
        self._hooks.after_round(outcome)
        if reply is None:
            reason = outcome.trouble
            self._failures[family] = self._failures.get(family, reason) and reason
            return [Message(Error(ErrorCode.UNKNOWN, reason), reply_to=messages[0])]
        self._failures[family] = None
        if (summed := len(outcome.summed)) < len(sample):  # The one reply cannot show it.
            log.warning("Round %d summed %d of the %d clients.", self._turn[0], summed, len(sample))
        if caller.reader and kind != INITIAL:
            self._warn_once(
                f"{caller.reader} gets one reply in place of the clients', with their "
                f"{'sums' if family == 'query' else 'weighted mean and a weight of 1'}. Whatever "
                "needs single replies, such as a median or an unweighted mean, will be wrong."
            )
        senders = (self._coordinator.membership.nodes[slot] for slot in outcome.summed)
        return [Message(reply, reply_to=next(filter(None, map(asked.get, senders)), messages[0]))]

    def _additions(self, strategy: object, family: str, asked: list[int]) -> list[int]:
        """More clients for a random sample that is too small to be summed. A choice gets none."""
        least = self._settings.terms.min_clients
        names = ("fraction_train", "fraction_fit") if family == "train" else (f"fraction_{family}",)
        sampled = any(getattr(strategy, name, 1) < 1 for name in names)
        if len(asked) >= least or not (sampled or family == INITIAL):
            return []
        self._warn_once(
            f"Each {family} sample grows to min_clients, which is {least}."
            if sampled
            else f"No client shows its own model, so the run starts from the mean of {least}. "
            "Random weights shrink in a mean. Give the strategy initial_parameters to avoid that."
        )
        others = [node for node in self._coordinator.membership.present() if node not in asked]
        return self._random.sample(others, min(least - len(asked), len(others)))

    def _conclude(self, outcome: Outcome, content: RecordDict) -> tuple[Outcome, RecordDict | None]:
        shape, session = outcome.shape, self._coordinator.membership.session
        if shape is None:
            return outcome, None
        terms, clients, mean = (
            session.terms_in(outcome.turn, shape),
            len(outcome.summed),
            self._sync.mean,
        )
        if outcome.sum:
            mean = self._fetch(Share(outcome.sum, shape))
        elif mean and (pipeline := session.pipeline(terms, shape)):
            mean = pipeline.inverse(mean, terms, outcome.turn, clients)
        if mean is None:
            reason = "too few of its witnesses opened the sum"
            log.warning("Round %d is skipped: %s.", outcome.turn.round, reason)
            return replace(outcome, skipped=reason, summed=[]), None
        if clipped := mean.notes.get("clipped"):
            log.warning("Round %d clipped %d values.", outcome.turn.round, clipped)
        reply = single_reply(content, shape, mean, clients, clients - terms.min_clients)
        for text in cautions(shape, reply, mean):
            self._warn_once(text)
        self._hooks.on_reply(reply, mean.notes)
        return outcome, reply

    def _fetch(self, request: Share) -> Mean | None:
        """The mean, from a majority of the witnesses. The others are asked only if those fail."""
        nodes, parts = self._coordinator.membership.nodes, dict[int, Testimony]()
        witnesses = from_bitmap(request.entry.witnesses, len(nodes))

        def absorb(node: int, reply: Packet) -> None:
            for part in read(reply, Status).testimony or ():
                parts[nodes.index(node)] = part

        enough = majority(witnesses)
        for group in (witnesses[:enough], witnesses[enough:]):
            self._coordinator.transport.exchange(
                [nodes[n] for n in group], lambda _: request, absorb
            )
            if (report := open_report(parts, witnesses)) and (mean := report.mean):
                values = check_floats(mean.values, "values", (request.shape.layout.count,))
                extras = [Fraction(*pair) for pair in mean.extras]
                return Mean(values, extras, report.notes, counts=mean.counts)
        return None

    def _check_strategy(self, strategy: object) -> None:
        """A strategy that is started on this grid must be one that can work from the mean."""
        if strategy and not any(strategy is x for x in self._checked):
            check_strategy(strategy)
            self._checked.append(strategy)
        weight = self._coordinator.membership.session.keys.weight
        if (key := getattr(strategy, "weighted_by_key", weight)) != weight:
            raise ConfigError(
                f"{type(strategy).__name__} weighs replies by {key!r}, and this run by {weight!r}. "
                "Give the weight that name in the app, or the SecureGrid that weighted_by_key."
            )

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Runs the call at once. It returns one id, so that no loop waits for more replies."""
        replies = {secrets.token_hex(32): reply for reply in self.send_and_receive(messages)}
        for key, reply in replies.items():
            vars(reply.metadata)["_reply_to_message_id"] = key  # Flower has no setter.
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._grid.create_message(*args, **kwargs)


def _arrays_digest(arrays: ArrayRecord) -> bytes | None:
    return records_digest(RecordDict({"arrays": arrays}))


def _common_content(messages: list[Message]) -> RecordDict:
    """A server that could give one client other records could single it out."""
    contents = {id(message.content): message.content for message in messages}
    if len({message.metadata.dst_node_id for message in messages}) < len(messages):
        raise ConfigError("A secure sum takes one message for each client, and one has two.")
    if len({message.metadata.message_type for message in messages}) > 1 or (
        len(contents) > 1 and len(set(map(records_digest, contents.values()))) > 1
    ):
        raise ConfigError(
            "The messages of a secure sum must all have the same type and records. Put what "
            "differs between clients in their node_config."
        )
    if RECORD in messages[0].content:
        raise ConfigError(
            f"A record may not be named {RECORD!r}, nor one secure grid wrap another."
        )
    return messages[0].content
