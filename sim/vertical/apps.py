"""The two Flower apps of an exported vertical application.

Flower starts a process for each message, and a party's program must outlive it. So the program runs
in the process of `blindsum site start`, which alone holds its keys and rows. The ClientApp passes
each message on to it, through a socket in a folder that only the site's user can open.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from tempfile import TemporaryDirectory

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from ...crypto.common import ConfigError, InputError
from ...strategies.common import Packet, from_bytes, log, reply_to, to_bytes
from ...strategies.protocol import Refusal
from .settings import VerticalSettings

SOCKET, PREDICTS = "vertical-socket", "vertical-predicts"  # Node settings.


@contextmanager
def serving(answer: Callable[[Packet], Packet]) -> Iterator[str]:
    """Answer the ClientApp in a thread. Gives the socket's path."""

    def outcome(request: bytes) -> Packet:
        try:
            return answer(from_bytes(request))
        except InputError as error:  # The files were read before, so it quotes none of their cells.
            log.warning("%s", error)
            return {"error": str(error)}
        except Exception as error:
            log.exception("The party's program failed.")
            return {"error": f"{type(error).__name__}; the site's own log has the details"}

    def serve(listener: Listener) -> None:
        while not ended.is_set():
            with suppress(EOFError, OSError), listener.accept() as connection:
                connection.send_bytes(to_bytes(outcome(connection.recv_bytes())))

    ended = threading.Event()
    with TemporaryDirectory() as folder, Listener(path := f"{folder}/party", "AF_UNIX") as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        try:
            yield path
        finally:
            ended.set()
            Client(path, "AF_UNIX").close()


def client_app(path: Path) -> ClientApp:
    app = ClientApp()

    @app.train()
    def _(message: Message, context: Context) -> Message:
        def answer(packet: Packet) -> Packet:
            if SOCKET not in context.node_config:
                raise ConfigError("this node must be started by `blindsum site start`")
            if (own := bool(context.node_config.get(PREDICTS))) != context.run_config["predict"]:
                raise ConfigError(f"this site was started to {'predict' if own else 'train'}")
            with Client(str(context.node_config[SOCKET]), "AF_UNIX") as connection:
                connection.send_bytes(to_bytes(packet))
                reply = from_bytes(connection.recv_bytes())
            if "error" in reply:
                raise InputError(reply["error"])
            return reply

        try:
            return reply_to(message, context, answer)
        except InputError as error:
            return Message(Error(int(Refusal.DECLINED), str(error)), reply_to=message)

    return app


def server_app(path: Path) -> ServerApp:
    app, settings = ServerApp(), VerticalSettings.read(path)

    @app.main()
    def _(grid: Grid, context: Context) -> None:
        from ...strategies.cross_silo import Relay
        from ..common import say
        from ..deployment import wait_for_nodes

        predicts, timeout = (
            bool(context.run_config["predict"]),
            float(context.run_config["timeout"]),
        )
        nodes = wait_for_nodes(grid, len(settings.roles(predicts)), timeout)
        relay = Relay(grid, nodes, 2, timeout)
        relay.run_round()
        if not predicts:
            if relay.round:
                say(f"The parties go on after round {relay.round}.")
            for number in range((relay.round or 0) + 1, settings.rounds + 1):
                relay.run_round()
                say(f"Round {number} of {settings.rounds} is done.")
            relay.run_round()
        say("Each party has its results at its own site.")

    return app
