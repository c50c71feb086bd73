"""Runs a scheme's own aggregator again, on the recorded replies of a round."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from ...crypto import privacy
from ...crypto.common import MessageError
from ...strategies.common import Packet, as_packet, digest
from ...strategies.interface import PartyContext, RoundId
from ...strategies.protocol import Answer, Model, Serve, SessionConfig, Step
from ...strategies.server import LiveRound, ServerModelSync
from ...strategies.transforms import Codec
from ..conformance import Exchange


@contextmanager
def without_safeguards() -> Iterator[None]:
    """Colluding parties open a sum however coarse it is, and add no central noise to it."""
    with (
        patch.object(Codec, "check_precision"),
        patch.object(privacy.SkellamMechanism, "add_noise"),
    ):
        yield


class Replay:
    """Takes the place of the server's `Transport`. Only the uploads of `clients` arrive.

    An honest party gives the answer that it gave in the run, and only to the same request. A party
    in `seats` also answers new ones, and accepts a sum of one client. With `any_request`, each
    client gives its recorded steps whatever it is asked.
    """

    def __init__(
        self,
        session: SessionConfig,
        exchanges: Iterable[Exchange],
        clients: Collection[int],
        seats: Mapping[int, PartyContext],
        any_request: bool = False,
    ) -> None:
        self._any_request = any_request
        self.terms = replace(session.terms, min_clients=1, min_per_coordinate=1)
        self._session, self._clients = replace(session, terms=self.terms), clients
        self._seats = {n: replace(seat, terms=self.terms, notes={}) for n, seat in seats.items()}
        self._recorded: dict[tuple[int, str], list[tuple[Packet, Packet]]] = {}
        for exchange in exchanges:
            asked, answer = exchange.asked, exchange.answer
            if answer and asked["do"] in ("step", "serve"):
                self._recorded.setdefault((exchange.party, asked["do"]), []).append((asked, answer))

    def round(self, turn: RoundId) -> LiveRound:
        parties = range(len(self._session.roles))
        slots = [n for n in parties if not turn.round or self._asked(n, "step", turn)]
        slots = [n for n in slots if n < self.terms.clients]
        transport: Any = self
        sync, connected = ServerModelSync(Model.zeros(self.terms.layout)), lambda nodes, _: [*nodes]
        return LiveRound(transport, sync, self._session, parties, connected, turn, slots)

    def _asked(self, party: int, action: str, turn: RoundId) -> list[tuple[Packet, Packet]]:
        pairs = self._recorded.get((party, action), ())
        return [pair for pair in pairs if RoundId(*pair[0]["turn"]) == turn]

    def _reply(self, party: int, request: Step | Serve) -> Packet | None:
        serving = isinstance(request, Serve)
        for asked, answer in self._asked(party, "serve" if serving else "step", request.turn):
            if not serving and asked["step"] != request.step:
                continue
            if asked.get("upload") and party not in self._clients:
                return None
            if asked.get("upload") and request.body.keys() == asked["body"].keys():
                request.body.update(asked["body"])  # Its advice may depend on earlier rounds.
            if (self._any_request and not serving) or digest(asked["body"]) == digest(request.body):
                return answer
        if serving and party in self._seats:
            with suppress(MessageError):
                body = self._session.scheme.serve(self._seats[party], request.turn, request.body)
                return as_packet(Answer(as_packet(body)))
        return None

    def exchange(
        self,
        nodes: Sequence[int],
        request: Callable[[int], Step | Serve],
        absorb: Callable[[int, Packet], None],
        kind: object = None,
        records: object = None,
        preview: Callable[[int, Packet], bool] | None = None,
    ) -> set[int]:
        replies = {node: reply for node in nodes if (reply := self._reply(node, request(node)))}
        for node, reply in replies.items():
            if preview:
                preview(node, reply)
            absorb(node, reply)
        return set(replies)

    def reject(self, node: int, reason: str) -> None:
        """The round itself leaves the client out, and there is nobody to tell."""
