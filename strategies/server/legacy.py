"""Apps on Flower's legacy API, which give a `server_fn` in place of a main function."""

from collections.abc import Callable
from typing import Any, cast

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.common import GetParametersIns, Parameters
from flwr.compat.common import recorddict_compat as compat
from flwr.server import Server, ServerAppComponents
from flwr.server.compat import start_grid
from flwr.server.server import init_defaults
from flwr.serverapp import Grid, ServerApp

from ..common import log
from ..protocol import INITIAL, registry
from .secure_grid import SecureGrid
from .support import check_strategy


def secure_server_app(
    server_fn: Callable[[Context], ServerAppComponents],
    scheme: registry.Spec = "committee",
    **arguments: Any,
) -> ServerApp:
    """Stands in for `ServerApp(server_fn=server_fn)`. Every node needs `secure_mod`.

    `arguments` are those of `SecureGrid`.
    """
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        with SecureGrid(grid, scheme, **arguments) as secure:
            run_legacy(server_fn(context), secure)

    return app


class _SecureServer(Server):
    """Flower's `Server` sends each message alone, and a sum needs a round's together."""

    _secure: SecureGrid

    def _call(
        self, kind: str, number: int, timeout: float | None, asked: list[tuple[Any, RecordDict]]
    ) -> tuple[list[tuple[Any, RecordDict]], list[Any]]:
        """The one result, or the one failure."""
        messages = [Message(x, proxy.node_id, kind, group_id=str(number)) for proxy, x in asked]
        (reply,) = self._secure.send_and_receive(messages, timeout=timeout)
        if reply.has_error():
            return [], [Exception(reply.error.reason)]
        proxies = {proxy.node_id: proxy for proxy, _ in asked}
        return [(proxies[reply.metadata.src_node_id], reply.content)], []

    def fit_round(self, server_round: int, timeout: float | None) -> Any:
        chosen = self.strategy.configure_fit(server_round, self.parameters, self.client_manager())
        if not chosen:
            return None
        asked = [(proxy, compat.fitins_to_recorddict(ins, True)) for proxy, ins in chosen]
        replies, failures = self._call("train", server_round, timeout, asked)
        results = [(proxy, compat.recorddict_to_fitres(x, False)) for proxy, x in replies]
        return *self.strategy.aggregate_fit(server_round, results, failures), (results, failures)

    def evaluate_round(self, server_round: int, timeout: float | None) -> Any:
        strategy = self.strategy
        chosen = strategy.configure_evaluate(server_round, self.parameters, self.client_manager())
        if not chosen:
            return None
        asked = [(proxy, compat.evaluateins_to_recorddict(ins, True)) for proxy, ins in chosen]
        replies, failures = self._call("evaluate", server_round, timeout, asked)
        results = [(proxy, compat.recorddict_to_evaluateres(x)) for proxy, x in replies]
        return *strategy.aggregate_evaluate(server_round, results, failures), (results, failures)

    def _get_initial_parameters(self, server_round: int, timeout: float | None) -> Parameters:
        if (given := self.strategy.initialize_parameters(self.client_manager())) is not None:
            return given
        request = compat.getparametersins_to_recorddict(GetParametersIns({}))
        asked = [(proxy, request) for proxy in self.client_manager().sample(1)]
        for _, content in self._call(INITIAL, server_round, timeout, asked)[0]:
            return compat.recorddict_to_getparametersres(content, False).parameters
        log.warning("The clients gave no initial model, so the run starts with empty parameters.")
        return Parameters([], "")


def run_legacy(parts: ServerAppComponents, secure: SecureGrid) -> ArrayRecord:
    """Returns the final model, and closes the grid."""
    server, config = init_defaults(parts.server, parts.config, parts.strategy, parts.client_manager)
    check_strategy(server.strategy)
    secure._checked.append(server.strategy)
    if not isinstance(server, _SecureServer):
        # Beneath the app's own class, so that its calls of `super()` are secure too.
        own = type(server)
        bases: Any = (_SecureServer,) if own is Server else (own, _SecureServer)
        server.__class__ = type(own.__name__, bases, {})
    cast(_SecureServer, server)._secure = secure
    secure.get_node_ids()  # Helpers are set up here, before Flower's thread asks too.
    start_grid(grid=secure, server=server, config=config)
    model = ArrayRecord()
    if server.parameters.tensors:
        model = compat.parameters_to_arrayrecord(server.parameters, True)
    secure.close(model)
    return model
