"""The one driver of the rounds. Its caller decides who is asked, and with what."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from ...crypto.common import MessageError, RunError
from ..common import Packet, log, read, stage, to_bitmap
from ..interface import Kind, RoundId, SkippedError
from ..model import Names
from ..protocol import MOST_WITNESSES, Finish, Model, Shape, Status, Sum
from .membership import Membership
from .model_sync import ModelSync, Summed
from .transport import Rejection, Transport

_FINISH_TRIES = 3  # For nodes that answer, and cannot take the last message as it came.
# Picks some of the clients' nodes that are present.
Selection = Callable[[list[int]], list[int]]


@dataclass(frozen=True)
class RoundRequest:
    number: int
    kind: Kind
    # The app's config, beside the model that `ModelSync` provides. Or all of the app's records.
    content: ConfigRecord | RecordDict
    select: Selection
    upcoming: Selection  # The next request's, or a guess. Its clients witness this round.
    may_differ: bool = False  # If the replies do not fit the model, another way will be tried.


@dataclass(frozen=True)
class Outcome:
    turn: RoundId
    asked: list[int]
    summed: list[int]  # The clients in the sum: none if the round was skipped.
    skipped: str | None
    rejections: list[Rejection]
    names: Names
    sum: Sum | None = None  # As the clients get it, if they open sums.
    shape: Shape | None = None  # Of the replies to an app's own records.
    differing: Sequence[str] = ()  # How each reply that does not fit the model differs.

    @property
    def trouble(self) -> str:
        """Why the round was skipped, as sentences."""
        return f"In round {self.turn.round}, {self.skipped}.{_first(self.rejections)}"


class Resumed(NamedTuple):
    """Where a run goes on. If clients open sums, they hold `model` under the name `run` already."""

    run: str
    model: Model
    round: int


class Hooks:
    """Watches a strategy or a grid. The simulator meters, scores and checkpoints this way."""

    resumed: Resumed | None = None

    def after_setup(self, coordinator: "Coordinator") -> None: ...

    def before_round(self, request: RoundRequest) -> None: ...

    def on_reply(self, reply: RecordDict, notes: Mapping[str, float]) -> None: ...

    def after_round(self, outcome: Outcome) -> None: ...

    def after_finish(self) -> None: ...


class Coordinator:
    def __init__(self, transport: Transport, membership: Membership, model_sync: ModelSync) -> None:
        self.transport, self.membership, self.model_sync = transport, membership, model_sync
        transport.on_behind = model_sync.correct
        self._misses: Counter[int] = Counter()  # By client: the rounds in a row that it missed.
        self._trouble = ""  # Why the last training round was skipped.

    def run_round(self, request: RoundRequest) -> Outcome:
        transport, membership, number = self.transport, self.membership, request.number
        transport.round, transport.rejections = number, []
        if request.kind == "train":
            membership.refresh(number)
        outcome = self._attempt(request)
        if outcome.skipped and transport.keyless:
            membership.rekey(number)
            # Under privacy the first attempt's uploads have spent the round's epsilon.
            renewed = membership.session.attempt > outcome.turn.attempt
            if renewed and not membership.session.terms.privacy:
                log.warning("Round %d (%s) starts again under new keys.", number, request.kind)
                outcome = self._attempt(request)
        if outcome.skipped:
            log.warning("Round %d (%s) is skipped: %s.", number, request.kind, outcome.skipped)
            if request.kind == "train":
                self._trouble = outcome.trouble
        return outcome

    def _attempt(self, request: RoundRequest) -> Outcome:
        transport, membership, sync = self.transport, self.membership, self.model_sync
        turn, nodes = (
            RoundId(request.number, request.kind, membership.session.attempt),
            membership.nodes,
        )
        assert membership.aggregator, "set-up comes first"
        with stage("aggregate"):
            present = membership.present()
            chosen = set(sync.reachable(transport, request.select(present), present))
            asked = [slot for slot, node in enumerate(nodes) if node in chosen]
            reliable = sorted(request.upcoming(present), key=self._misses.__getitem__)
            witnesses = sorted(map(nodes.index, reliable[:MOST_WITNESSES]))
            live = membership.round(turn, asked)
            live.witnesses, live.may_differ = to_bitmap(witnesses), request.may_differ
            try:
                if isinstance(request.content, ConfigRecord):
                    live.config = request.content
                else:
                    live.call(request.content)
                result = membership.aggregator.collect(live)
            except (SkippedError, MessageError) as error:
                if isinstance(error, MessageError):
                    membership.suspect_dealer(request.number)
                membership.release_absent(request.number)
                rejections = transport.rejections
                return Outcome(
                    turn, asked, [], str(error), rejections, [], differing=live.differing
                )
            finally:
                sync.doubt([node for node, _ in transport.rejections if node in chosen])
                stayed = {nodes[slot] for slot in live.slots}
                for node in chosen:
                    self._misses[node] = 0 if node in stayed else self._misses[node] + 1
            summed = Summed(turn, live.uploaded, live.names, witnesses, live.transcript)
            entry = sync.record(membership.session, summed, result)
        return Outcome(
            turn, asked, live.uploaded, None, transport.rejections, live.names, entry, live.shape
        )

    def finish(self, trains: bool, model: ArrayRecord | None = None) -> None:
        """Give every client the final model, and have all nodes forget their keys.

        Raises `RunError` if nobody is left with the model, or if the run `trains` and has no
        trained model, which no client then saves. `model` is for clients that keep none.
        """
        sync, earlier = self.model_sync, len(self.transport.rejections)
        done = self._deliver(int(trains), RecordDict({"arrays": model}) if model else None)
        held, refused = sync.held_by(done), _first(self.transport.rejections[earlier:])
        missed = [n for n in self.membership.clients if n not in done or not sync.held_by([n])]
        sync.forget(())
        if trains and not sync.version:
            raise RunError(f"No round changed the model. {self._trouble}".strip())
        if not held:
            raise RunError(f"No client has confirmed that it holds the final model.{refused}")
        if sync.clients_only and done and all(status.unsaved for status in done.values()):
            raise RunError("on_model failed at every client, so nobody has saved the final model.")
        if missed:
            log.warning("Nodes %s did not confirm that they have the final model.", missed)

    def _deliver(self, least: int, records: RecordDict | None) -> dict[int, Status]:
        """The last exchange. Returns what the clients that confirmed it said."""
        transport, membership, sync = self.transport, self.membership, self.model_sync
        attempt, troubled, done = -1, set[int](), dict[int, Status]()

        def request(node: int) -> Finish:
            return Finish(attempt, least, sync.news(node) if node in clients else None)

        def absorb(node: int, reply: Packet) -> None:
            if node in clients:
                sync.hear(node, status := read(reply, Status))
                done[node] = status
                if status.unsaved:
                    transport.reject(
                        node, "its on_model failed; the node's own log has the details"
                    )

        for _ in range(_FINISH_TRIES):
            if attempt < 0 or transport.keyless:
                membership.rekey(transport.round + 1)
            if attempt != membership.session.attempt:
                attempt, troubled, done = membership.session.attempt, set(membership.nodes), {}
            with stage("aggregate"):
                present = [node for node in membership.present() if node not in done]
                waiting = [node for node in present if node in troubled]
                clients = set(sync.reachable(transport, waiting, present))
                helpers = troubled - set(membership.clients)
                nodes = [node for node in membership.nodes if node in clients or node in helpers]
                earlier = len(transport.rejections)
                accepted = transport.exchange(nodes, request, absorb, records=records)
            if not (troubled := {node for node, _ in transport.rejections[earlier:]} - accepted):
                break
        return done


def _first(rejections: list[Rejection]) -> str:
    return "".join(f" Refused: {rejection.reason}." for rejection in rejections[:1])
