"""A simulated run with every message and every party's state kept."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, cast

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp

from ...crypto.common import ConfigError, on_device
from ...crypto.encoding import Floats
from ...strategies.common import check_whole
from ...strategies.interface import PublicParameters, Scheme
from ...strategies.model import Layout
from ...strategies.protocol import Model, SessionConfig
from ...tasks.interface import Arrays, Task, Trained
from .. import cross_silo
from ..config import Attack, Config, Plan, compose, is_study
from ..conformance import Exchange, Tap
from ..engine import Engine, RoundResult, When
from ..runners import choose_solver
from .view import View


class _Tapped(Engine):
    def grid(self, app: ClientApp, scheme: Scheme, terms: PublicParameters) -> Tap:
        return Tap(app, terms.clients, scheme.helpers())


class Recording:
    """What every party of one simulated run saw and held. It holds their keys, in memory only.

    Attributes:
        roles: By party: "client" for each client, and then the roles of the scheme's helpers.
        summed: By round, the clients whose updates were in the sum.
    """

    roles: list[str]
    summed: dict[int, list[int]]

    def __init__(
        self,
        plan: Plan,
        task: Task,
        initial: Arrays,
        rounds: int,
        dropouts: Callable[[int], dict[int, When]] = lambda round_: {},
        after_training: Callable[[int], object] = lambda client: None,
    ) -> None:
        layout, train = Layout.of(initial, task.buffers), plan.local_training(task)
        self._messages: list[Exchange] = []
        self._states: dict[int, list[RecordDict]] = defaultdict(list)
        self._updates: dict[tuple[int, int], tuple[Floats, float]] = {}
        self.summed = {}

        def watched(arrays: Arrays, client: int, round_: int, *state: bytes) -> Trained:
            trained = train(arrays, client, round_, *state)
            update = layout.difference(trained.arrays, arrays)[0]
            self._updates[round_, client] = update, trained.weight
            after_training(client)
            return trained

        def route(exchange: Exchange) -> Iterable[Message]:
            self._messages.append(exchange)
            # A node replaces each of its records whole, so a shallow copy keeps this moment.
            state = grid.contexts[exchange.party].state
            self._states[exchange.party].append(RecordDict(dict(state)))
            return [exchange.reply]

        def note(result: RoundResult) -> None:
            self.summed[result.outcome.turn.round] = result.outcome.summed

        simulation = plan.simulation(watched, replace(plan.terms, layout=layout), _Tapped())
        grid = cast(Tap, simulation.grid)
        grid.route = route
        simulation.run(Model.of(layout, initial), range(1, rounds + 1), note, dropouts)
        session = next(x.asked["session"] for x in self._messages if x.asked["do"] == "welcome")
        kinds = tuple(map(type, Attack.of(plan.config).transforms))
        self._session = SessionConfig.from_bytes(session, kinds)
        self.roles = self._session.roles

    def view(self, *parties: int | Literal["server"]) -> View:
        """What these parties have together: `view("server")`, or `view("server", 0, 3)`."""
        nodes = {party for party in parties if party != "server"}
        for party in nodes:
            check_whole('A party that is not "server"', party, 0, len(self.roles) - 1)
        server, summed = "server" in parties, self.summed.items()
        return View(
            server,
            [exchange for exchange in self._messages if server or exchange.party in nodes],
            {party: self._states[party] for party in nodes},
            self._session,
            {r: {n: self._updates[r, n][0] for n in slots if n in nodes} for r, slots in summed},
            {r: {n: self._updates[r, n][1] for n in slots} for r, slots in summed},
        )


def check_recordable(config: Config) -> None:
    """Also gives a study the solver that has updates."""
    if is_study(config) and config["task"].get("solver", "auto") == "auto":
        config["task"]["solver"] = "sgd"
    solved = is_study(config) and choose_solver(config) == "newton"
    if config["app"] is not None or cross_silo.handles(config) or solved:
        raise ConfigError(
            "Only a task that is trained in rounds of updates can be recorded or audited: not an "
            "app, a cross-silo application, or task.solver=newton."
        )


def record_run(*overrides: str, **settings: Any) -> Recording:
    """Train as `run` does, in this process and with real ciphers, and keep each party's view.

    It writes nothing. Every message stays in memory, so keep `rounds` low.

    Raises:
        ValueError: The input is bad. The message names the cause.
    """
    check_recordable(config := compose(overrides, settings))
    with on_device(config["device"]):
        plan = Plan.of(config)
        task = plan.task()
        return Recording(plan, task, task.initial(), config["rounds"], plan.dropouts())
