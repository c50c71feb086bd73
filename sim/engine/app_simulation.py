"""Runs an unchanged Flower app on a `SecureGrid`, and counts every byte and second."""

import builtins
import inspect
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from numbers import Real
from typing import Any
from unittest.mock import patch

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import Result, Strategy

from ...crypto.common import ConfigError, InputError, RunError
from ...strategies.common import Meter, log, stage
from ...strategies.interface import PublicParameters, Scheme
from ...strategies.node import secure_mod
from ...strategies.server import (
    Outcome,
    RoundRequest,
    RoundTotals,
    SecureAggregation,
    SecureGrid,
    run_legacy,
)
from ..common import say
from . import flower
from .app_folder import AppFolder
from .local_grid import LocalGrid
from .simulation import Metered, RoundResult, quiet

_NO_WAIT = 1e-3  # Seconds. A simulated node that has not answered never will.
# An app that asks for the nodes so often, over so long and with no message, is waiting for more.
_POLLS, _POLL_SECONDS = 10, 5.0
_LEAST_NODES = (
    *("min_available_nodes", "min_train_nodes", "min_available_clients", "min_fit_clients"),
    *("min_evaluate_nodes", "min_evaluate_clients"),
)
_SECURED = (
    "The app already has {}, and app= adds its own for each scheme. Give it the app without "
    "blindsum's lines, or run this one with blindsum rehearse."
)


@dataclass
class AppRound:
    """A call to train, and all else that the app does until its next one."""

    training: RoundResult | None = None
    others: list[tuple[str, RoundResult]] = field(default_factory=list)  # With the message type.
    client_scores: dict[str, float] = field(default_factory=dict)
    server_scores: dict[str, float] = field(default_factory=dict)


class _Grid(SecureGrid):
    _polls: tuple[float, ...] = ()  # Since the last call.
    _thread: threading.Thread | None = None  # The app's. Flower's legacy API polls from another.

    def get_node_ids(self) -> Iterable[int]:
        nodes = list(super().get_node_ids())
        if threading.current_thread() is self._thread:
            self._polls = polls = (*self._polls[-_POLLS:], time.monotonic())
            if len(polls) > _POLLS and polls[-1] - polls[0] > _POLL_SECONDS:
                raise ConfigError(f"The app waits for more than {len(nodes)} nodes. Raise clients.")
        return nodes

    def _set_up(self) -> None:
        self._coordinator.transport.timeout = _NO_WAIT
        super()._set_up()


class AppSimulation(Metered):
    model: ArrayRecord | None = None  # The server's since the last training, if it has shown it.
    initial: ArrayRecord | None = None
    trains = True  # If not, every call is a round of its own.

    def __init__(
        self,
        app: AppFolder,
        scheme: Scheme,
        terms: PublicParameters,
        on_round: Callable[[AppRound], object],
    ) -> None:
        self._app, self._scheme, self._terms, self._on_round = app, scheme, terms, on_round
        self._round, self._trained, self.meter = AppRound(), 0, Meter()
        self._reply: tuple[RecordDict, Mapping[str, float]] | None = None
        self._raised: BaseException | None = None  # By the ClientApp, last.
        self._errors: dict[str, str] = {}  # The ClientApp's last, by the family of the message.
        self._logged: set[str] = set()

    def run(self, server: ServerApp, client: ClientApp) -> None:
        """Raises an `InputError` if the app fails, or if no training of its had a sum."""
        if any(flower.secure_mods(client)):
            raise ConfigError(_SECURED.format("secure_mod"))
        scheme, terms = self._scheme, self._terms
        choices: dict[str, Any] = {
            "min_clients": terms.min_clients,
            "insecure": True,
            "share_model": True,
            "max_message_bytes": sys.maxsize,
        }
        mod = secure_mod.configure(accept=type(scheme), long_lived=True, queries=True, **choices)
        node = partial(mod, call_next=partial(self._answer, client))
        self.grid = LocalGrid(
            node, terms.clients, scheme.helpers(), run_config=self._app.run_config, _strict=True
        )
        self._secure = secure = _Grid(self.grid, scheme, seed=terms.seed, **choices)
        secure._hooks, secure._thread = self, threading.current_thread()
        if server_fn := flower.legacy_server_fn(server):
            server = flower.with_main(server, partial(self._run_legacy, server_fn))
        scheme.warm_up()
        try:
            with self.grid, self.meter.active(), self._logging(), self._watching(), secure:
                server(secure, flower.server_context(self.grid.run))
        except RunError as error:
            cause = self._errors.get("train")
            raise RunError(f"The ClientApp raised {cause}" if cause else str(error)) from error
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            causes = "".join(f"\nThe ClientApp had raised {x}" for x in self._errors.values())
            raise RunError(f"The ServerApp raised {self._app.describe(error)}{causes}") from error
        finally:
            self._end_round()
        if not self._trained:
            self._calls_as_rounds()

    def _calls_as_rounds(self) -> None:
        if not self._round.others:
            raise RunError("The app sent no message, so there is no round to measure.")
        self.trains, self.model = False, None
        for number, (kind, call) in enumerate(self._round.others, 1):
            outcome = replace(call.outcome, turn=call.outcome.turn._replace(round=number))
            scored = call.report and kind.partition(".")[0] == "evaluate"
            scores = _numbers(call.report.metrics) if call.report and scored else {}
            self._on_round(AppRound(replace(call, outcome=outcome), client_scores=scores))

    def _answer(self, client: ClientApp, message: Message, context: Context) -> Message:
        """As on a SuperNode, an exception costs only this reply."""
        try:
            with stage("train"):  # The column for the app's own work, whatever the message.
                reply = client(message, context)
            if reply.has_error():
                raise RuntimeError(f"its reply is the error {reply.error.reason!r}")
            return reply
        except Exception as error:
            family, text = (
                message.metadata.message_type.partition(".")[0],
                self._app.describe(error),
            )
            if family not in self._errors:
                say(f"Asked to {family}, the ClientApp raised {text}")
            self._raised, self._errors[family] = error, text
            raise

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """Each kind of warning once, and no traceback of what `_answer` has told."""

        def is_news(record: logging.LogRecord) -> bool:
            if error := record.exc_info and record.exc_info[1]:
                return not (self._raised and error.__cause__ is self._raised)
            known = str(record.msg) in self._logged
            self._logged.add(str(record.msg))
            return not known

        log.addFilter(is_news)
        try:
            with quiet(logging.WARNING):
                yield
        finally:
            log.removeFilter(is_news)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """A strategy's own scores and its final model pass through no grid.

        An import is charged to nobody, since only the first run of a process would pay for it.
        """
        with ExitStack() as stack:
            for kind in _with_start(Strategy):
                stack.enter_context(patch.object(kind, "start", self._watched(kind.start)))
            uncharged = stage(None)(builtins.__import__)
            stack.enter_context(patch.object(builtins, "__import__", uncharged))
            yield

    def _watched(self, start: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(start)
        def watched(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(start).bind(*args, **kwargs)
            self._adopt(args[0])
            if evaluate := call.arguments.get("evaluate_fn"):
                call.arguments["evaluate_fn"] = partial(self._score, evaluate)
            result = start(*call.args, **call.kwargs)
            if isinstance(result, Result):
                self.model = result.arrays or call.arguments.get("initial_arrays")
            return result

        return watched

    def _run_legacy(
        self,
        server_fn: Callable[[Context], ServerAppComponents],
        grid: SecureGrid,
        context: Context,
    ) -> None:
        parts = server_fn(context)
        if strategy := parts.server.strategy if parts.server else parts.strategy:
            self._adopt(strategy)
            vars(strategy)["evaluate"] = partial(self._score, strategy.evaluate)
        self.model = run_legacy(parts, grid)

    def _adopt(self, strategy: object) -> None:
        """Flower would wait for missing nodes for ever. The weight's name is fixed at set-up."""
        if isinstance(strategy, SecureAggregation):
            raise ConfigError(_SECURED.format("SecureAggregation"))
        for name in _LEAST_NODES:
            used = "evaluate" not in name or getattr(strategy, "fraction_evaluate", 0)
            if used and (least := getattr(strategy, name, 0)) > self._terms.clients:
                raise ConfigError(
                    f"clients={self._terms.clients}, and the app's strategy has {name}={least}. "
                    "Raise clients."
                )
        membership = self._secure._coordinator.membership
        if (key := getattr(strategy, "weighted_by_key", None)) and not membership.nodes:
            session = membership.session
            membership.session = replace(session, keys=session.keys._replace(weight=key))

    def _score(self, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = evaluate(*args, **kwargs)
        if result and self._round.training:
            scores = {"loss": result[0], **result[1]} if isinstance(result, tuple) else result
            self._round.server_scores = _numbers(scores)
        return result

    def _end_round(self) -> None:
        if (done := self._round).training:
            self._round = AppRound()
            self._on_round(done)

    def before_round(self, request: RoundRequest) -> None:
        coordinator, self._secure._polls = self._secure._coordinator, ()
        self._kind, self._reply = coordinator.transport.kind, None
        super().before_round(request)
        if self._kind.partition(".")[0] == "train":
            self._end_round()
            assert isinstance(request.content, RecordDict)
            if not self._trained and len(sent := request.content.array_records) == 1:
                self.initial = ArrayRecord(dict(*sent.values()))

    def on_reply(self, reply: RecordDict, notes: Mapping[str, float]) -> None:
        self._reply = reply, notes

    def after_round(self, outcome: Outcome) -> None:
        family, report = self._kind.partition(".")[0], None
        if self._reply and outcome.shape:
            (reply, notes), metrics = self._reply, {}
            for name in (x.name for x in outcome.shape.metrics if x.name != outcome.shape.weight):
                title, _, key = name.partition("/")
                metrics[key] = reply[title][key]
            report = RoundTotals(MetricRecord(dict(_numbers(metrics))), dict(notes))
        if family == "train":
            self._trained, self.model = self._trained + 1, None
            outcome = replace(outcome, turn=outcome.turn._replace(round=self._trained))
        result = self._result(outcome, report, 0, deferred=False)
        if family == "train":
            self._round.training = result
        else:
            self._round.others.append((self._kind, result))
            if family == "evaluate" and report and self._round.training:
                self._round.client_scores |= _numbers(report.metrics)


def _with_start(kind: type[Strategy]) -> set[type[Strategy]]:
    own = {kind} if "start" in vars(kind) else set[type[Strategy]]()
    return own.union(*map(_with_start, kind.__subclasses__()))


def _numbers(scores: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(x) for key, x in scores.items() if isinstance(x, Real)}
