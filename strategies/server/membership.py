"""Which nodes are in the run and hold its keys, and when everybody gets new ones."""

import math
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from ...crypto.common import ConfigError, MessageError, RunError
from ..common import Packet, log, read, stage
from ..interface import Aggregator, RoundId, SkippedError
from ..protocol import PeerList, Peers, SessionConfig, Status
from .model_sync import ModelSync
from .round import LiveRound
from .setup import Candidate, enrol, failure, greet
from .transport import Transport

# Seconds to wait for nodes that the scheme needs beyond the strategy's own minimum.
_GRACE = 10.0
LAST_ATTEMPT = 2**16 - 1  # A nonce has two bytes for it.


class Membership:
    """`least` is the strategy's `min_train_nodes` and `min_available_nodes`.

    The first counts clients. The second counts every node, as in Flower, and so the helpers too.
    """

    def __init__(
        self,
        transport: Transport,
        session: SessionConfig,
        model_sync: ModelSync,
        rounds: int,
        least: tuple[int, int],
        peers: PeerList | None = None,
        rotate_every: int | None = None,
    ) -> None:
        self._transport, self._model_sync, self._rounds = transport, model_sync, rounds
        self._least, self._peers, self._lifetime = least, peers, rotate_every or math.inf
        self.session = session
        self.nodes: list[int] = []  # By party.
        self.aggregator: Aggregator | None = None
        self._expiry = math.inf  # The first round that needs new keys.
        self._dealer: int | None = None  # The node that dealt the present keys.
        self._suspects: set[int] = set()  # Nodes that dealt keys which did not work.
        self._seated: set[int] = set()
        self._ignored: set[int] = set()  # Nodes that refused, or that have no role here.

    @property
    def clients(self) -> list[int]:
        return self.nodes[: self.session.terms.clients]

    def eligible(self) -> list[int]:
        """The connected nodes that are clients, or may still become clients."""
        others = self._ignored.union(self.nodes[self.session.terms.clients :])
        return [node for node in self._transport.grid.get_node_ids() if node not in others]

    def present(self) -> list[int]:
        """The clients that are connected and hold this attempt's keys."""
        self._seated -= self._transport.keyless
        here = self._seated.intersection(self._transport.grid.get_node_ids())
        return [node for node in self.clients if node in here]

    def _wait(self, count: int, patience: float, among: Collection[int] | None = None) -> list[int]:
        deadline = time.monotonic() + patience
        while True:
            nodes = [n for n in self._transport.grid.get_node_ids() if among is None or n in among]
            if len(nodes) >= count or time.monotonic() >= deadline:
                return nodes
            log.info("Waiting for nodes: %d of %d are connected.", len(nodes), count)
            time.sleep(min(1, patience))

    def connected(self, nodes: Collection[int], least: int = 0) -> list[int]:
        """Those of these nodes that are connected, after a short wait for `least` of them."""
        return self._wait(least, min(_GRACE, self._transport.timeout), set(nodes))

    def setup(self, round_: int) -> int:
        """Wait for the nodes, and set up the first keys.

        Returns the first round to run. It is later if clients have saved more than the server.
        """
        transport, least, session = self._transport, max(self._least), self.session
        self._wait(least, transport.timeout)
        wanted = max(least, session.terms.min_clients) + len(session.scheme.helpers())
        nodes = self._wait(wanted, min(_GRACE, transport.timeout))
        with stage("setup"):
            candidates = self._greet(session, nodes)
            # With too few, `_seat` fails and says why the others refused.
            if session.checkpoint and len(candidates) >= session.terms.min_clients:
                self._model_sync.resume({x.node: x.status for x in candidates})
                round_ = max(round_, self._model_sync.version + 1)
            refused = self._seat(session, candidates, round_)
            clients = set(self.clients)
            if refused - clients or len(clients - refused) < session.terms.min_clients:
                raise failure(transport, f"{len(refused)} node(s) refused the run's keys.")
            self._check_least()
            self._set_up_scheme(round_)
        return round_

    def _check_least(self) -> None:
        (training, available), clients = self._least, len(self.clients)
        helpers = len(self.nodes) - clients
        joined = f"{clients} clients{f' and {helpers} helper(s)' if helpers else ''} joined"
        if clients < training:
            raise failure(self._transport, f"{joined}, and min_train_nodes is {training}.")
        if clients + helpers < available:
            raise failure(self._transport, f"{joined}, and min_available_nodes is {available}.")

    def refresh(self, round_: int) -> None:
        """Before a training round: without the wait, a short outage would skip all the rest."""
        terms, helpers = self.session.terms, len(self.session.scheme.helpers())
        quorum = min(max(*self._least, terms.min_clients), terms.clients) + helpers
        self._wait(quorum, self._transport.timeout)
        self.rekey(round_)

    def rekey(self, round_: int) -> None:
        """A node that is new or has lost its state needs a key, so everybody gets a new one."""
        present, connected = self.present(), list(self._transport.grid.get_node_ids())
        strangers = [n for n in connected if n not in self._seated and n not in self._ignored]
        expired = self._expiry <= round_ <= self._rounds
        if not (strangers or expired):
            return
        session, sync = replace(self.session, attempt=self.session.attempt + 1), self._model_sync
        with stage("setup"):
            try:
                if session.attempt > LAST_ATTEMPT:
                    raise ConfigError(f"a run can change its keys {LAST_ATTEMPT:,} times at most.")
                if not ((candidates := self._greet(session, strangers)) or expired):
                    return
                sync.settle(self._transport, present)
                seated = [node for node in connected if node in self._seated]
                candidates += greet(self._transport, session, seated, self._pinned())
                self._check_model(candidates)
                self._seat(session, candidates, round_)
                self._set_up_scheme(round_)
            except (ConfigError, MessageError) as error:
                log.warning("Round %d cannot change the keys: %s", round_, error)

    def _check_model(self, candidates: list[Candidate]) -> None:
        """New keys end the old sums, so the model must outlive them."""
        sync = self._model_sync
        for candidate in candidates:
            with suppress(MessageError):
                sync.hear(candidate.node, candidate.status)
        if sync.lost(self.clients):
            raise RunError(
                f"Every client has lost its state, and under {self.session.scheme.name} only the "
                f"clients had the model of round {sync.version}."
            )
        if not sync.held_by(candidate.node for candidate in candidates):
            raise MessageError("no client has confirmed that it holds the latest model.")

    def suspect_dealer(self, round_: int) -> None:
        """A round failed with no reply at fault, which leaves the dealer's public key."""
        if self._dealer is not None:
            self._suspects.add(self._dealer)
            self._expiry = round_

    def release_absent(self, round_: int) -> None:
        """A round failed. If clients serve, those that have left could stop all the rest too."""
        terms, serve = self.session.terms, self.session.scheme.clients_serve
        if serve and terms.min_clients <= len(self.present()) < terms.clients:
            self._expiry = round_

    def _pinned(self) -> Peers | None:
        return None if self._peers is None else Peers.load(self._peers)

    def _greet(self, session: SessionConfig, nodes: list[int]) -> list[Candidate]:
        candidates = greet(self._transport, session, nodes, self._pinned())
        # Silence and damage may pass, so only a refusal is final.
        self._ignored |= self._transport.refusers.intersection(nodes)
        self._ignored -= {candidate.node for candidate in candidates}
        return candidates

    def _seat(self, session: SessionConfig, candidates: list[Candidate], round_: int) -> set[int]:
        """Returns the nodes that refuse their keys."""
        transport, sync = self._transport, self._model_sync
        seating, aggregator = enrol(transport, session, candidates, self._suspects)
        self.close()
        self.session, self.nodes, self.aggregator = seating.session, seating.nodes, aggregator
        self._expiry = round_ + self._lifetime
        self._dealer = None if seating.dealer is None else self.nodes[seating.dealer]
        self._ignored |= {candidate.node for candidate in candidates} - set(self.nodes)
        sync.forget(self.nodes)
        parties, initial = {node: party for party, node in enumerate(self.nodes)}, sync.initial()

        def hear(node: int, reply: Packet) -> None:
            sync.hear(node, read(reply, Status))

        self._seated = transport.exchange(
            self.nodes, lambda n: seating.welcome(parties[n], round_, self._rounds, initial), hear
        )
        transport.keyless.clear()
        return transport.refusers

    def _set_up_scheme(self, round_: int) -> None:
        assert self.aggregator
        turn = RoundId(0, "train", self.session.attempt)
        slots = [slot for slot, node in enumerate(self.clients) if node in self._seated]
        try:
            self.aggregator.setup(self.round(turn, slots))
        except (SkippedError, MessageError) as error:
            self._expiry = round_
            raise failure(self._transport, f"The scheme's set-up failed: {error}.") from None

    def round(self, turn: RoundId, slots: list[int]) -> LiveRound:
        transport, sync = self._transport, self._model_sync
        return LiveRound(transport, sync, self.session, self.nodes, self.connected, turn, slots)

    def close(self) -> None:
        if self.aggregator:
            self.aggregator.close()
