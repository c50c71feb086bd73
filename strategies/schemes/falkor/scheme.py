"""Falkor: a client adds a mask for each server, and the servers compute on shares of the sum."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ....crypto.masking import find_gpu
from ....crypto.mpc import SKETCH, wide
from ...scheme import (
    SHORT_METRICS,
    Aggregator,
    Body,
    Client,
    ConfigError,
    ErrorBound,
    Mean,
    Packet,
    PartyContext,
    PublicParameters,
    Round,
    RoundId,
    Scheme,
    Step,
    ThreatModel,
    Update,
)
from .coordinator import FalkorAggregator, unmask_one
from .funnel import serve_funnel
from .helpers import FalkorServer, deal
from .messages import Parts
from .plan import FalkorPlan, Settings, shared_key

_FIRST = RoundId(1, "train", 0)
_MOST_CHECKED = 1 << 14  # The dealer sends 60 kB for each client's check, in one message.


class _Client(Client):
    def __init__(self, settings: Settings, seat: PartyContext, turn: RoundId) -> None:
        super().__init__(seat, turn)
        self._plan = FalkorPlan(settings, seat.terms, turn)

    def steps(self) -> Sequence[Step]:
        return [self._upload]

    def _upload(self, update: Update, request: Packet) -> Body:
        plan = self._plan
        update = replace(update, weight=plan.counted_weight(update.weight))
        keys = [shared_key(self.seat, server, self.seat.transcript) for server in plan.servers]
        vectors, clipped = plan.upload(update, self.seat.party, keys)
        weighted = plan.quotients(len(update.extras)).encode(update.weight, update.extras)
        row = [clipped, *update.counts, *weighted]
        masks = (plan.row_mask(key, len(row)) for key in keys)
        return Parts(vectors, wide.pack(wide.add(row, *masks)))


@dataclass(frozen=True)
class Falkor(Settings, Scheme):
    name: ClassVar[str] = "falkor"
    bibtex: ClassVar[str] = """
        @misc{belorgey2023falkor,
          title = {{Falkor}: Federated Learning Secure Aggregation Powered by
            {AES-CTR} {GPU} Implementation},
          author = {Mariya Georgieva Belorgey and Sofia Dandjee and Nicolas Gama and
            Dimitar Jetchev and Dmitry Mikushin},
          year = {2023},
          howpublished = {Cryptology ePrint Archive, 2023/804},
        }
    """

    def threat_model(self) -> ThreatModel:
        keys = (
            f"each client agrees a 384-bit key with each of {self.servers} servers; the "
            "coordinator has none"
        )
        model = "the coordinator and the clients"
        collusion = "the coordinator with all the servers opens every update"
        if self.funnel_leaves:
            collusion += ", and a node of the funnel with them opens those that it adds"
        assumption = "AES-256 is a pseudorandom function; every party follows the protocol"
        totals = "who took part in each round, the mean metrics, the number of values clipped"
        if self.open_sum:
            counts = "totals over different sets of clients can give away one client's count"
            leaks = (f"to the coordinator: {totals}, the total sample count; {counts}",)
            return ThreatModel(
                "masked updates, and their sum",
                keys,
                model,
                collusion,
                leaks,
                assumption,
                accomplices=2,
            )
        dealer, checked = "but no single update", ()
        if self.norm_bound:
            dealer = f"and each client's sample count and {SKETCH} random sums of its update"
            checked = ("whether each client's update and weight are within their bounds",)
        return ThreatModel(
            server_sees="masked updates, and the model's step",
            keys=keys,
            model=model,
            accomplices=2,
            collusion=f"{collusion}; the dealer with the coordinator or any one server opens the "
            f"sum, the sample count and the optimiser's state, {dealer}",
            leaks=(
                f"to the coordinator: {totals}",
                "the steps of FedAvg and the adaptive optimisers determine the mean update",
                "one value a round, which says whether the total weight or the Newton step is in "
                "range",
                "a metric that is missing at some clients is opened over the others, however few, "
                "with their share of the weight, which can give away the total count",
                SHORT_METRICS,
                *checked,
            ),
            assumption=f"{assumption}; the dealer sees none of the servers' exchanges",
        )

    def helpers(self) -> Sequence[str]:
        dealer, funnel = ["dealer"] * (not self.open_sum), ["funnel"] * sum(self._funnel_levels)
        return ["server"] * self.servers + dealer + funnel

    def check(self, terms: PublicParameters) -> None:
        plan = FalkorPlan(self, terms, _FIRST)
        if terms.clients >= 2 ** (self.bits - 2):
            raise ConfigError(f"{terms.clients} clients need more than scheme.bits={self.bits}.")
        if self.norm_bound and terms.optimizer.name == "newton":
            raise ConfigError("scheme.norm_bound bounds an update, and optimizer=newton has none.")
        if self.norm_bound and terms.clients > _MOST_CHECKED:
            raise ConfigError(f"scheme.norm_bound takes {_MOST_CHECKED:,} clients at most.")
        if plan.weight_cap > plan.max_weight / terms.clients:
            raise ConfigError(
                f"{terms.clients} clients at scheme.weight_cap would exceed scheme.max_weight. "
                f"Set that to {plan.weight_cap * terms.clients:g} or more."
            )
        try:
            if plan.solves or plan.divides:
                plan.step_job(plan.batches[0])
        except ConfigError as error:
            fix = "Change that, or set scheme.open_sum=true."
            if self.norm_bound:
                fix = "Lower scheme.norm_bound, since the limit is twice that or more."
            raise ConfigError(
                f"falkor cannot run {terms.optimizer.name} on shares, where the limit is "
                f"scheme.clip: {error} {fix}"
            ) from None

    def privacy_levels(self, clients: int) -> int:
        if not self.open_sum:
            raise ConfigError(
                "falkor's step on shares is not an exact sum, which privacy needs. Set "
                "scheme.open_sum=true."
            )
        return self.noisy_levels

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        return FalkorPlan(self, terms, _FIRST).error_bound()

    def ciphertext_memory(self, terms: PublicParameters) -> int:
        plan = FalkorPlan(self, terms, _FIRST)
        uploads = terms.clients if plan.checks_norms else 1 + terms.min_clients
        moments = 4 * self.servers * plan.keeps_moments  # Shares of two, old and new.
        return max(uploads, moments) * terms.layout.count * self.bits // 8

    def warm_up(self) -> None:
        find_gpu()

    def install(self, seat: PartyContext) -> None:
        if seat.cache is None:
            return
        clients, servers = range(seat.terms.clients), FalkorPlan(self, seat.terms, _FIRST).servers
        for party in servers if seat.party in clients else clients if seat.party in servers else ():
            shared_key(seat, party, b"")

    def client(self, seat: PartyContext, turn: RoundId) -> Client:
        return _Client(self, seat, turn)

    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        return FalkorAggregator(self)

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        return ()

    def _open_upload(self, round_: Round, seats: Mapping[int, PartyContext]) -> Mean | None:
        return unmask_one(FalkorPlan(self, round_.terms, round_.turn), round_, seats)

    def serve(self, seat: PartyContext, turn: RoundId, request: Packet) -> Body:
        plan = FalkorPlan(self, seat.terms, turn)
        if seat.party in plan.servers:
            return FalkorServer(plan, seat).serve(request)
        adds = any(seat.party in level for level in plan.funnel)
        return (serve_funnel if adds else deal)(plan, seat, request)


SCHEME = Falkor
