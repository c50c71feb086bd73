"""Runs `SecureAggregation.start` among simulated parties, and counts every byte and second."""

import logging
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from ...crypto.common import InputError, allow_gpus, gpus_allowed
from ...strategies.common import Meter, Packet, digest, stage, unwrap, view, view_record
from ...strategies.interface import PublicParameters, Scheme, Transform
from ...strategies.model import metrics
from ...strategies.node import NodeStateStore, Participant, Progress, secure_mod
from ...strategies.protocol import Model, News
from ...strategies.server import (
    Coordinator,
    Hooks,
    Outcome,
    Resumed,
    RoundRequest,
    RoundTotals,
    SecureAggregation,
    new_run,
)
from ...tasks.interface import Arrays, Trained
from ..cost import Usage
from .local_grid import LocalGrid
from .ray_grid import RayGrid

_HISTORY = 8
_OBSERVER = -2
_TRAINING = "training"  # The record of a client's context that holds its `Trained.state`.
# As `Task.train`, but the model is read-only. If it returns no state, it need take none.
Train = Callable[..., Trained]
# When a client drops out of a round: at an exchange with clients, counted from 1, or when it is
# asked for its update. It is back for a repeated request, which has no number, and after the round.
# One that is "absent" never answers.
When: TypeAlias = int | Literal["upload", "absent"]
Dropouts: TypeAlias = Callable[[int], Mapping[int, When]]


@dataclass(frozen=True, repr=False)
class State:
    """All that a later run needs to go on, and no key."""

    model: Model
    memories: list[Packet]  # By party: what its scheme keeps across rounds.
    training: Sequence[bytes] = ()  # By party: what its local training keeps.


@dataclass(frozen=True)
class RoundResult:
    outcome: Outcome
    report: RoundTotals | None
    usage: Usage
    exchanges: int  # With the clients.
    helper_exchanges: int
    rejected: list[dict[str, str]]  # Whose replies the server rejected, and why.
    deferred: bool  # The clients fetch and open its sum later, so the server has no model.
    closing: Usage | None = None  # After the last round: the exchange that ends the run.

    @property
    def with_delivery(self) -> Usage:
        """A last round's usage with one download: a server's model before it, or its sum after."""
        return self.usage + self.closing if self.deferred and self.closing else self.usage


@dataclass(frozen=True)
class Engine:
    """Where the nodes run, and what a process of their own needs."""

    name: str = "local"
    warm_ups: Sequence[Callable[[], object]] = ()
    cpus: int = 1
    gpu: bool = False

    def grid(self, app: ClientApp, scheme: Scheme, terms: PublicParameters) -> LocalGrid:
        if self.name == "local":
            return LocalGrid(app, terms.clients, scheme.helpers(), _strict=True)
        return RayGrid(
            app,
            terms.clients,
            scheme.helpers(),
            address=self.name.partition("@")[2] or None,
            _warm_ups=[partial(allow_gpus, gpus_allowed()), scheme.warm_up, *self.warm_ups],
            cpus=self.cpus,
            gpu=self.gpu,
            _strict=True,
        )


def _training_state(context: Context) -> bytes:
    state = context.state.config_records.get(_TRAINING, {}).get("state", b"")
    assert isinstance(state, bytes)
    return state


def _keep_training_state(context: Context, state: bytes) -> None:
    if state or _TRAINING in context.state:
        context.state[_TRAINING] = ConfigRecord({"state": state})


def _check_finite(client: int, terms: PublicParameters, after: Arrays, before: Arrays) -> None:
    try:
        terms.layout.difference(after, before)
    except InputError as error:
        raise InputError(f"client {client}: {error}") from None


def _client_app(
    train: Train,
    scheme: Scheme,
    terms: PublicParameters,
    transforms: Sequence[Transform],
    long_lived: bool,
) -> ClientApp:
    mod = secure_mod.configure(
        accept=type(scheme),
        min_clients=terms.min_clients,
        insecure=True,
        max_message_bytes=sys.maxsize,
        long_lived=long_lived,
        transforms=[type(stage) for stage in transforms],
    )
    app = ClientApp(mods=[replace(mod, _strict=True, _projected=terms.projected)])

    @app.train()
    def _(message: Message, context: Context) -> Message:
        content: Any = message.content
        given = {name: view(array) for name, array in content["arrays"].items()}
        round_ = content["config"]["server-round"]
        assert isinstance(round_, int)
        client, kept = int(context.node_config["partition-id"]), _training_state(context)
        arrays, weight, metrics, kept = train(given, client, round_, *[kept] * bool(kept))
        _keep_training_state(context, kept)
        if terms.privacy:  # A node would hide a NaN from the server. Here it is the user's to see.
            _check_finite(client, terms, arrays, given)
        records = {
            "arrays": view_record(dict(arrays)),
            "metrics": MetricRecord({**metrics, "num-examples": weight}),
        }
        return Message(RecordDict(dict(records)), reply_to=message)

    return app


class Metered(Hooks):
    """Reads the meter and the grid's counters after set-up and after each round."""

    setup: Usage  # What the first keys cost.
    grid: LocalGrid
    meter: Meter
    _scheme: Scheme
    _terms: PublicParameters
    _early: Usage | None = None
    _sums = 0

    def _usage(self) -> Usage:
        wall, cpu = (
            {key: value for key, value in seconds.items() if key[0] != _OBSERVER}
            for seconds in self.meter.drain()
        )
        grid, sums, self._sums = self.grid, self._sums, 0
        sent, received = grid._sent.copy(), grid._received.copy()
        grid._sent.clear()
        grid._received.clear()
        cpu = cpu if grid._takes_turns and not self._terms.projected else None
        return Usage(self._terms.clients, wall, sent, received, self._scheme.helpers(), sums, cpu)

    def after_setup(self, coordinator: Coordinator) -> None:
        # Work done ahead for the first round is that round's, not set-up.
        self.setup, self._early = self._usage().without("offline")

    def before_round(self, request: RoundRequest) -> None:
        self.grid._messages.clear()
        self.grid._with_helpers.clear()

    def _result(
        self, outcome: Outcome, report: RoundTotals | None, exchanges: int, deferred: bool
    ) -> RoundResult:
        clients, usage = self._terms.clients, self._usage()
        if self._early:
            usage, self._early = usage + self._early, None
        counts = [self.grid._messages[party] for party in range(clients)]
        helpers = [f"helper {n} ({role})" for n, role in enumerate(self._scheme.helpers())]
        names = dict(
            zip(self.grid.nodes, [*(f"client {n}" for n in range(clients)), *helpers], strict=True)
        )
        return RoundResult(
            outcome,
            report,
            usage,
            max(exchanges, *counts),  # No client need be in all of them.
            len(self.grid._with_helpers),
            [{"party": names[node], "reason": reason} for node, reason in outcome.rejections],
            deferred,
        )


class Simulation(Metered):
    """`steady` promises that every client takes part in every round, which saves memory."""

    def __init__(
        self,
        scheme: Scheme,
        terms: PublicParameters,
        train: Train,
        sampled: int,
        steady: bool,
        engine: Engine | None = None,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self._scheme, self._terms, self._transforms = scheme, terms, tuple(transforms)
        self._sampled, engine = sampled, engine or Engine()
        # Under Ray any actor may get a node's next message, so none can work ahead.
        app = _client_app(train, scheme, terms, transforms, long_lived=engine.name == "local")
        self.grid = engine.grid(app, scheme, terms)
        # Weak, since a circle of references would keep the models in memory after the run.
        self.grid._loses = partial(type(self)._loses, weakref.proxy(self))
        self.meter = Meter(memory=2 if steady else _HISTORY + 2)
        self._leaving: Mapping[int, When] = {}
        self._gone: set[int] = set()
        self._exchanges: dict[int, bool] = {}  # The round's with clients, and whether repeated.

    def run(
        self,
        start: Model | State,
        rounds: range,
        on_round: Callable[[RoundResult], object],
        dropouts: Dropouts = lambda round_: {},
    ) -> None:
        """From an initial model, or from the state that the round before `rounds` left."""
        self._on_round, self._dropouts, self._rounds = on_round, dropouts, rounds
        self._last: RoundResult | None = None
        if isinstance(start, State):
            self.resumed = Resumed(new_run(), start.model, rounds.start)
            self._plant(start, self.resumed.run)
            start = start.model
        self._scheme.warm_up()
        with self.grid, self.meter.active(), quiet(logging.ERROR):
            try:
                initial = view_record(start.arrays)
                self._strategy().start(self.grid, initial, rounds[-1], timeout=1e-3)
            finally:
                if self._last:  # Also if the run ends with no model.
                    on_round(self._last)

    def _strategy(self) -> SecureAggregation:
        terms, sampling = self._terms, FedAvg(min_train_nodes=self._sampled, min_available_nodes=1)
        sampling.fraction_train = sys.float_info.min  # Exactly min_train_nodes.
        sampling.fraction_evaluate = 0.0
        strategy = SecureAggregation(
            sampling,
            self._scheme,
            min_clients=terms.min_clients,
            insecure=True,
            buffers=[tensor.name for tensor in terms.layout.tensors if tensor.buffer],
            history=_HISTORY,
            max_message_bytes=sys.maxsize,
            transforms=self._transforms,
        )
        # The terms also hold what no Flower strategy can say, such as Newton's method.
        strategy._settings.terms, strategy._hooks = terms, self
        return strategy

    def _plant(self, state: State, run: str) -> None:
        """Each party gets its own state back directly: the server must not see the model."""
        for party, context in enumerate(self.grid.contexts):
            store, progress = NodeStateStore(context.state), Progress(run)
            store.put("memory", state.memories[party])
            if self._scheme.clients_open and party < self._terms.clients:
                store.put("model", state.model.stored())
                progress.version, progress.lineage = state.model.version, digest(run)
            store.put("progress", progress)
        for context, kept in zip(self.grid.contexts, state.training, strict=False):
            _keep_training_state(context, kept)

    def _loses(self, party: int, message: Message) -> bool:
        when = self._leaving.get(party)
        if not (self._leaving or self._terms.projected or self._scheme.clients_serve):
            return False
        request = unwrap(message.content)
        if request["do"] in ("step", "serve") and party < self._terms.clients:
            self._exchanges[request["ask"]] = bool(request.get("again"))
            number = len(self._exchanges) - sum(self._exchanges.values())
            if when <= number if isinstance(when, int) else when and request.get("upload"):
                self._gone.add(party)
        lost = when == "absent" or (party in self._gone and not request.get("again"))
        if self._terms.projected and not lost:
            self._sums += len(request.get("news", {}).get("sums", ()))
        return lost

    def after_setup(self, coordinator: Coordinator) -> None:
        super().after_setup(coordinator)
        self._model_sync = coordinator.model_sync
        # A fork of one client follows every round, outside the protocol and uncharged.
        store = NodeStateStore(RecordDict(dict(self.grid.contexts[0].state)))
        kinds = tuple(type(stage) for stage in self._transforms)
        self._observer = Participant(store, store.progress(), kinds, None, self._terms.projected)

    def before_round(self, request: RoundRequest) -> None:
        super().before_round(request)
        self._leaving, self._exchanges = self._dropouts(request.number), {}

    def after_round(self, outcome: Outcome) -> None:
        self._gone.clear()
        report = self._model_sync.totals.get(outcome.turn[:2])
        self._model_sync.totals.clear()
        if outcome.sum:
            outcome, report = self._observe(outcome)
        deferred = self._model_sync.model is None
        result = self._result(outcome, report, len(self._exchanges), deferred)
        if outcome.turn.round == self._rounds[-1]:
            self._last = result
        else:
            self._on_round(result)

    def after_finish(self) -> None:
        self._last = self._last and replace(self._last, closing=self._usage())

    def _observe(self, outcome: Outcome) -> tuple[Outcome, RoundTotals | None]:
        """What a client finds in the round's sum, or why it leaves its model as it was."""
        assert outcome.sum
        model = self._observer.model
        with stage(None, _OBSERVER):
            model.catch_up(News(sums=[outcome.sum]))
        if not model.reports:
            return replace(outcome, skipped=model.declined, summed=[]), None
        report = model.reports.pop()
        return outcome, RoundTotals(metrics.restore(outcome.names, report.metrics), report.notes)

    @property
    def model(self) -> Model:
        return self._model_sync.model or self._observer.model.current()

    def state(self) -> State:
        stores = (NodeStateStore(context.state) for context in self.grid.contexts)
        training = [_training_state(context) for context in self.grid.contexts]
        return State(self.model, [store.get("memory") for store in stores], training)


@contextmanager
def quiet(least: int) -> Iterator[None]:
    """The simulator reports skipped rounds itself."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(least)
    try:
        yield
    finally:
        logger.setLevel(level)
