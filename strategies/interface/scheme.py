"""The interface between the protocol and a scheme. Nothing else knows which scheme it holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol, cast

from ...crypto.common import ConfigError
from ..common import Body, Packet
from ..privacy import Privacy
from .parameters import PublicParameters, RoundId
from .party import PartyContext
from .update import Mean, Transform, Update


@dataclass(frozen=True)
class ThreatModel:
    """Who can learn what. Tables, `blindsum list` and the docs print from this record.

    Attributes:
        accomplices: The fewest other parties with which the server opens an update, or 2 for any
            greater number. With `hides_model`, it places the scheme in a report's first table.
    """

    server_sees: str
    keys: str
    model: str
    collusion: str
    leaks: tuple[str, ...]
    assumption: str
    # The rules that it breaks, by number. A baseline does so by design and needs no flag.
    breaks: Mapping[int, str] = field(default_factory=dict)
    baseline: bool = False
    accomplices: int | None = None
    hides_model: bool = False  # From the server.

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("The server sees", self.server_sees),
            ("Keys", self.keys),
            ("Who has the model", self.model),
            ("Collusion", self.collusion),
            *(("Also leaks", leak) for leak in self.leaks),
            ("Assumes", self.assumption),
            *((f"Breaks rule {number}", reason) for number, reason in self.breaks.items()),
        ]


class ErrorBound(NamedTuple):
    """For each value of the mean, clipping aside: `relative * range + absolute`.

    The range is the weighted mean, over clients, of the largest magnitude in the value's tensor.
    A client that drops out in mid-round adds to the range and not to the total weight. Where that
    would make the codec's steps over four times as long as the others need, the round is skipped.
    """

    relative: float
    absolute: float = 0.0


class SkippedError(Exception):
    """The turn cannot produce a sum. The run goes on."""


class Block(NamedTuple):
    """A cipher's unit of work."""

    values: int  # In one ciphertext.
    seconds: float  # An order of magnitude, which only decides whether a run counts as long.


@dataclass(frozen=True, repr=False)
class Keys:
    """What a scheme's dealer makes."""

    public: bytes  # For the server.
    secrets: Sequence[bytes]  # For each client.


Step = Callable[[Update, Packet], Body]
"""A client's answer to one of the server's requests."""
# Takes a party's reply, or rejects it by raising `MessageError` before it changes anything.
Absorb = Callable[[int, Packet], None]


class Client(ABC):
    """A scheme on a client. It is built anew for each message, so what lasts goes in the seat."""

    def __init__(self, seat: PartyContext, turn: RoundId) -> None:
        self.seat, self.turn, self.terms = seat, turn, seat.terms

    @abstractmethod
    def steps(self) -> Sequence[Step]:
        """One for each exchange of the turn. The mod runs each at most once, in order."""

    def open(self, aggregate: Packet, slots: Sequence[int]) -> Mean:
        """The mean of these clients' updates, under a scheme whose clients open sums."""
        raise NotImplementedError

    def prepare(self) -> None:  # noqa: B027
        """Use idle time before the turn, and leave the result in `seat.cache`."""


class Round(Protocol):
    """The server's view of a round.

    Attributes:
        slots: The clients that are still in it.
        uploaded: Those whose uploads count.
        extras: The length of `Update.extras`. It is 0 until the first reply has arrived.
        counts: The same for `Update.counts`.
        transcript: The clients' `PartyContext.transcript`, where the server opens sums.
    """

    terms: PublicParameters
    turn: RoundId
    slots: list[int]
    uploaded: list[int]
    extras: int
    counts: int
    transcript: bytes
    _version: int  # The last round that changed the model, under these keys or earlier ones.

    def ask(
        self, request: Body | Callable[[int], Body], absorb: Absorb, *, upload: bool = False
    ) -> None:
        """Run the clients' next step, and pass on each reply as it arrives.

        Clients that are silent or rejected leave `slots`, and too few end the round. `upload`
        marks the exchange that carries the updates. `absorb` may `consult` before it accepts one.
        """
        ...

    def consult(
        self, requests: Mapping[int, Body], *, least: int | None = None, check: Absorb | None = None
    ) -> dict[int, Packet]:
        """Have these parties `serve` a request each, and return the answers that pass `check`.

        Without an answer from all, the round ends. If `least` answers are enough and fewer come,
        those that are missing are asked once more before it does.
        """
        ...

    def reject(self, slot: int, reason: str) -> None:
        """Take a client out of the round after its reply was accepted, as a later check may."""
        ...


class Aggregator(ABC):
    """A scheme on the server, for as long as one set of keys lasts."""

    def setup(self, round_: Round) -> None:  # noqa: B027
        """Run exchanges once the parties have their keys, by `consult` in a round numbered 0."""

    @abstractmethod
    def collect(self, round_: Round) -> Body | Mean:
        """Run a turn. Returns what `Client.open` takes, or the mean if the server learns it."""

    def close(self) -> None:  # noqa: B027
        """Release processes and the like. No turn follows."""


class Scheme(ABC):
    """A frozen dataclass of public settings, which makes the roles of one protocol.

    Attributes:
        clients_open: Clients open sums and keep the model, and the server has neither.
        clients_serve: `Round.consult` may ask clients too, and not only helpers.
        dealer: The role that calls `deal`: "client" for any one of them, or one of `helpers`.
        exact: The sum is that of the codec's integers, bit for bit.
        bibtex: The entries of the papers that it follows, which `blindsum list NAME` prints.
    """

    name: ClassVar[str]
    bibtex: ClassVar[str] = ""
    clients_open: ClassVar[bool] = False
    clients_serve: ClassVar[bool] = False
    dealer: ClassVar[str | None] = None
    exact: ClassVar[bool] = False

    @abstractmethod
    def threat_model(self) -> ThreatModel:
        """Who learns what, and which rules the scheme breaks."""

    @abstractmethod
    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        """How far the mean may be from the clear one."""

    @abstractmethod
    def client(self, seat: PartyContext, turn: RoundId) -> Client:
        """A client's side of a round."""

    @abstractmethod
    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        """The server's side. `public` is the dealer's `Keys.public`."""

    def transforms(self, terms: PublicParameters) -> Sequence[Transform]:
        """The scheme's own stages, which follow the user's."""
        return ()

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        """The other clients whose public keys this one needs. It always has the helpers'."""
        return range(terms.clients)

    def check(self, terms: PublicParameters) -> None:  # noqa: B027
        """Raise `ConfigError` if the scheme cannot serve these terms. It runs before training."""

    def refuses_sparsity(self) -> str | None:
        """Why the scheme cannot sum sparse updates, or None if it can."""
        return "it sums whole vectors"

    def privacy_levels(self, clients: int) -> int:
        """The largest magnitude of a sum of noisy integers, if it can sum them exactly."""
        raise ConfigError(
            f"{self.name} cannot use privacy: shares of noise need an exact sum of integers. Take "
            "flashe or committee, or quantized as a baseline."
        )

    def libraries(self) -> Mapping[str, str]:
        """The versions, by name, of libraries in which all parties must agree."""
        return {}

    def warm_up(self) -> None:  # noqa: B027
        """Compile and import whatever would otherwise be charged to the first round."""

    def deal(self, terms: PublicParameters) -> Keys:
        """The dealer's work, for each new set of keys."""
        return Keys(b"", [b""] * terms.clients)

    def install(self, seat: PartyContext) -> None:  # noqa: B027
        """A party's own set-up work, once it has its keys."""

    def helpers(self) -> Sequence[str]:
        """The roles of the parties that are neither clients nor the server."""
        return ()

    def serve(self, seat: PartyContext, turn: RoundId, request: Packet) -> Body:
        """A party's answer to `Round.consult`. `seat.notes` lasts through a round's requests."""
        raise NotImplementedError

    def _open_upload(self, round_: Round, seats: Mapping[int, PartyContext]) -> Mean | None:
        """For an audit: the update of a round with one upload, opened with these parties' keys.

        The round gives the recorded replies, whatever it is asked. A scheme needs this only if its
        own `collect`, with the `serve` of these parties, opens less than their keys can.
        """
        return None

    def block(self, terms: PublicParameters) -> Block | None:
        """The cipher's unit of work, if it is slow enough to offer `execution=projected`."""
        return None

    def sum_bits(self, clients: int) -> int | None:
        """The width of the integers that it sums, if it first agrees on their ranges."""
        return None

    def default_limits(self) -> list[str]:
        """The settings beyond which values are clipped, if the user has set none of them."""
        limits = _limits(self)
        return [] if any(limits.values()) else list(limits)

    def ciphertext_memory(self, terms: PublicParameters) -> int:
        """Bytes that the server is sure to hold at once in a real round, where they are many."""
        return 0


def _limits(scheme: Scheme) -> dict[str, bool]:
    """The scheme's settings for clipping, and whether the user has set each."""
    limits = (limit for limit in fields(cast(Any, scheme)) if "clip" in limit.name)
    return {limit.name: getattr(scheme, limit.name) != limit.default for limit in limits}


def check_terms(scheme: Scheme, terms: PublicParameters) -> None:
    if scheme.clients_open and not scheme.dealer:
        raise ConfigError(
            f"{scheme.name}'s clients open sums, so they need a key in common. Set its dealer to "
            '"client" or to a helper\'s role.'
        )
    if terms.sparsity and (reason := scheme.refuses_sparsity()):
        raise ConfigError(f"{scheme.name} cannot use sparsity: {reason}. Set sparsity=0.")
    if terms.sparsity and terms.optimizer.name == "newton":
        raise ConfigError("optimizer=newton needs the whole Hessian. Set sparsity=0.")
    terms.optimizer.check(terms.layout)
    if terms.privacy:
        _check_privacy(scheme, terms, terms.privacy)
    scheme.transforms(terms)
    scheme.check(terms)


def _check_privacy(scheme: Scheme, terms: PublicParameters, privacy: Privacy) -> None:
    scheme.privacy_levels(terms.clients)
    if terms.sparsity:
        raise ConfigError("privacy does not cover which coordinates are sent. Set sparsity=0.")
    if terms.optimizer.name == "newton":
        raise ConfigError("optimizer=newton needs a Hessian without noise. Set privacy=none.")
    if terms.min_clients < privacy.shares:
        raise ConfigError(
            f"a sum of min_clients={terms.min_clients} has too little noise for "
            f"privacy.honest={privacy.shares}"
        )
    if terms.layout.tensors and all(x.buffer or not x.size for x in terms.layout.tensors):
        raise ConfigError("privacy withholds buffers and integer tensors, and there are no others.")
    if chosen := [name for name, given in _limits(scheme).items() if given]:
        raise ConfigError(f"Under privacy, privacy.clip takes the place of scheme.{chosen[0]}.")


def trusts_server(scheme: Scheme, privacy: Privacy) -> bool:
    """Whether the server, or whoever opens sums, sees less noise than epsilon needs."""
    in_clear = 4 in scheme.threat_model().breaks
    return privacy.noise == "central" or (in_clear and privacy.shares > 1)


def privacy_spent(
    scheme: Scheme, terms: PublicParameters, rounds: int, participation: float = 1.0
) -> dict[str, Any] | None:
    """What so many rounds have spent, as it appears in a run's results."""
    if not (privacy := terms.privacy):
        return None
    spent = {
        "unit": privacy.unit,
        "epsilon": privacy.spent(rounds),
        "delta": privacy.delta,
        "noise": privacy.noise,
        "trusts_server": trusts_server(scheme, privacy),
        "clip": privacy.clip,
        "honest": privacy.shares,
        "noise_multiplier": privacy.multiplier,
    }
    if privacy.unit == "client" and participation < 1:
        spent["epsilon_if_sampled_in_secret"] = privacy.spent_if_sampled(rounds, participation)
    return spent


def check_sharing(scheme: Scheme, insecure: bool) -> None:
    """Under a shared key, whether the clients may show the server what they decrypt."""
    if not (scheme.exact or insecure):
        raise ConfigError(
            f"{scheme.name} is not exact, so a server that is shown its decryptions may learn the "
            "key. share_model needs insecure=True with it, on the server and on every node"
        )


def breaches(scheme: Scheme, terms: PublicParameters) -> list[str]:
    """The rules that a run breaks, as they appear in its results."""
    broken = dict(scheme.threat_model().breaks)
    if terms.min_clients < 2:
        broken.setdefault(6, "min_clients=1 opens the update of a single client")
    if terms._thin_sums:
        broken.setdefault(6, terms._thin_sums)
    return [f"rule {number}: {reason}" for number, reason in sorted(broken.items())]


def needs_flag(scheme: Scheme, terms: PublicParameters) -> bool:
    """Whether the run is weaker than its scheme's name promises."""
    threats = scheme.threat_model()
    return not threats.baseline and (bool(threats.breaks) or terms.min_clients < 2)
