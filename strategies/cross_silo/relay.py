"""The server's part: it starts each round, and passes on messages that it cannot open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

from flwr.serverapp import Grid

from ...crypto.common import MessageError
from ..common import Packet, as_packet, read
from ..server import Transport, new_run
from .party import PartyKey, Relayed, RelayReply, RelayRequest, last_common_round

_T = TypeVar("_T")


class Relay:
    """Each of the `nodes` is one party. The first `clients` hold data, and any others answer."""

    def __init__(
        self, grid: Grid, nodes: Sequence[int], clients: int, timeout: float = 3600
    ) -> None:
        self._transport = Transport(grid, new_run(), timeout)
        self._nodes, self._clients = list(nodes), clients
        self.round: int | None = None  # The last that has ended, or after which the run goes on.

    def run_round(self) -> int:
        """Run set-up, or the next round. Returns how many exchanges it took."""
        everybody, begin, exchanges = range(len(self._nodes)), RelayRequest(begin=True), 0
        if self.round is None:
            begin.peers, exchanges = self._greet(), 1
            self.round = last_common_round(begin.peers)
        else:
            self.round += 1
        self._transport.round = self.round
        requests, paused = dict.fromkeys(everybody, begin), {}
        while requests:
            replies, requests = self._ask(requests, RelayReply), defaultdict(RelayRequest)
            for sender, reply in replies.items():
                paused[sender] = reply.paused
                for message in reply.messages:
                    if message.party not in everybody:
                        raise MessageError(f"foreign message: party {sender} wrote to a stranger")
                    requests[message.party].messages.append(Relayed(sender, message.sealed))
            exchanges += 1
        if waiting := [party for party in range(self._clients) if not paused[party]]:
            raise MessageError(f"Party {waiting[0]} waits for a message that nobody has sent.")
        return exchanges

    def _greet(self) -> list[PartyKey]:
        """Puts the nodes in the order of their parties."""
        everybody = range(len(self._nodes))
        keys = self._ask(dict.fromkeys(everybody, RelayRequest(hello=True)), PartyKey)
        order = sorted(everybody, key=lambda place: keys[place].party)
        if (found := [keys[place].party for place in order]) != list(everybody):
            raise MessageError(f"The nodes are the parties {found}, and each is needed once.")
        self._nodes = [self._nodes[place] for place in order]
        return [keys[place] for place in order]

    def _ask(self, requests: Mapping[int, RelayRequest], kind: type[_T]) -> dict[int, _T]:
        parties = {self._nodes[party]: party for party in requests}
        replies: dict[int, _T] = {}

        def absorb(node: int, packet: Packet) -> None:
            replies[parties[node]] = read(packet, kind)

        self._transport.exchange(parties, lambda node: as_packet(requests[parties[node]]), absorb)
        if silent := requests.keys() - replies.keys():
            why = "".join(f" Refused: {x.reason}" for x in self._transport.rejections[-1:])
            raise MessageError(f"Party {min(silent)} gave no valid answer, and all must.{why}")
        return replies
