"""Flower's own SecAgg+ as a baseline. This adds only checks on its mean and on min_clients."""

import importlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from ...scheme import (
    Aggregator,
    Body,
    Client,
    ConfigError,
    ErrorBound,
    InputError,
    Mean,
    MessageError,
    Packet,
    PartyContext,
    PublicParameters,
    Record,
    Round,
    RoundId,
    Scheme,
    SkippedError,
    Step,
    ThreatModel,
    Update,
    check_floats,
    check_number,
    check_whole,
    read,
)

_MODULUS_BITS, _LEVEL_BITS = 32, 22  # Flower's defaults.


def _levels(clients: int) -> int:
    """Flower's default would wrap the sum of 1,024 clients."""
    return 1 << min(_LEVEL_BITS, _MODULUS_BITS - clients.bit_length())


class _Report(Record):
    """What Flower's FitRes carries in the clear."""

    weight: np.ndarray
    extras: list[tuple[int, Annotated[int, Meta(gt=0)]]]
    counts: list[Annotated[int, Meta(ge=0, lt=2**25)]]


class _Clipped(Record):
    clipped: Annotated[int, Meta(ge=0)]


class _Client(Client):
    def __init__(self, scheme: "SecAggPlus", seat: PartyContext, turn: RoundId) -> None:
        super().__init__(seat, turn)
        self._scheme = scheme

    def steps(self) -> Sequence[Step]:
        if not self.terms.layout.count:
            return [self._report]
        return [self._report, self._relay, self._relay, self._upload, self._relay]

    def _report(self, update: Update, request: Packet) -> Body:
        most = self._scheme.max_weight
        if most and update.weight > most and self.terms.layout.count:
            raise InputError(f"its sample count, or weight, exceeds scheme.max_weight ({most:g})")
        extras = [extra.as_integer_ratio() for extra in update.extras]
        return _Report(np.array([update.weight]), extras, list(update.counts))

    def _relay(self, update: Update, request: Packet) -> Packet:
        from . import flower

        seat, stream = self.seat, [self.terms.seed, self.turn.round, self.seat.party]
        arguments = (request, seat.notes, seat.party, update.values, update.weight, stream)
        return {"flower": flower.answer(*arguments)}

    def _upload(self, update: Update, request: Packet) -> Packet:
        # Flower clips after it has scaled by weight / max_weight, and counts nothing.
        limit = self._scheme.clipping_range * self.seat.notes["state"]["max_weight"] / update.weight
        clipped = int(np.count_nonzero(np.abs(update.values) > np.float64(limit)))
        return self._relay(update, request) | {"clipped": clipped}


class _Aggregator(Aggregator):
    def __init__(self, scheme: "SecAggPlus") -> None:
        self._scheme = scheme

    def collect(self, round_: Round) -> Mean:
        layout = round_.terms.layout
        weights: dict[int, Fraction] = {}
        extras: dict[int, list[Fraction]] = {}
        counts: dict[int, list[int]] = {}

        def enrol(slot: int, reply: Packet) -> None:
            report = read(reply, _Report)
            (weight,) = check_floats(report.weight, "weight", (1,)).tolist()
            if weight <= 0 or any(abs(top) >= bottom << 1023 for top, bottom in report.extras):
                raise MessageError("malformed message: the weight or a metric is out of range")
            if (len(report.extras), len(report.counts)) != (round_.extras, round_.counts):
                raise MessageError("short or oversized message: it has other metrics")
            weights[slot], counts[slot] = Fraction(weight), report.counts
            extras[slot] = [Fraction(*pair) for pair in report.extras]

        # The workflow cannot cope with a client that is absent from the start, so it gets those
        # that answer this.
        round_.ask({}, enrol, upload=not layout.count)
        values, clipped = np.empty(0), dict.fromkeys(round_.slots, 0)
        if layout.count:
            values, clipped = self._unmask(round_, weights)
        total = sum(weights[slot] for slot in clipped)
        rows = ([weights[slot] * x / total for x in extras[slot]] for slot in clipped)
        means = [sum(column, Fraction()) for column in zip(*rows, strict=True)]
        totals = [sum(column) for column in zip(*map(counts.__getitem__, clipped), strict=True)]
        notes = {"clipped": float(sum(clipped.values()))}
        return Mean(values.astype(layout.dtype), means, notes, counts=totals)

    def _unmask(
        self, round_: Round, weights: dict[int, Fraction]
    ) -> tuple[np.ndarray, dict[int, int]]:
        """The mean, and how many values each client in it clipped."""
        from . import flower

        scheme, clipped = self._scheme, {}

        def count(slot: int, reply: Packet) -> None:
            if read(reply, _Clipped).clipped > round_.terms.layout.count:
                raise MessageError("malformed message: an impossible number of clipped values")
            clipped[slot] = reply["clipped"]

        shares = max(3, min(scheme.shares, len(round_.slots)))
        most = float(scheme.max_weight or max(weights.values()))
        if sum(weights.values()) * scheme.slack < most:
            raise ConfigError(
                f"The clients' weights sum to less than 1/{scheme.slack} of scheme.max_weight, "
                "which leaves too few bits for the mean. Lower it, or set it to null."
            )
        mean = flower.aggregate(
            round_,
            count,
            num_shares=shares,
            reconstruction_threshold=min(scheme.threshold, shares - 1),
            max_weight=most,
            clipping_range=float(scheme.clipping_range),
            quantization_range=_levels(round_.terms.clients),
            modulus_range=1 << _MODULUS_BITS,
        )
        if sum(weights[slot] for slot in clipped) * scheme.slack < most:
            raise SkippedError("the clients that remain weigh too little for SecAgg+'s precision")
        return mean, clipped


@dataclass(frozen=True)
class SecAggPlus(Scheme):
    name: ClassVar[str] = "secaggplus"
    bibtex: ClassVar[str] = """
        @inproceedings{bell2020secure,
          title = {Secure Single-Server Aggregation with (Poly)Logarithmic
            Overhead},
          author = {Bell, J. H. and Bonawitz, K. A. and Gascón, A. and Lepoint, T.
            and Raykova, M.},
          booktitle = {2020 ACM SIGSAC Conference on Computer and Communications
            Security (CCS '20)},
          publisher = {ACM},
          pages = {1253--1269},
          year = {2020},
        }
    """
    shares: int = 5
    threshold: int = 3
    clipping_range: float = 8.0
    max_weight: float | None = None

    def __post_init__(self) -> None:
        check_whole("scheme.shares", self.shares, 3)
        if self.shares % 2 == 0:
            raise ConfigError(f"scheme.shares must be odd, not {self.shares}.")
        check_whole("scheme.threshold", self.threshold, 2, self.shares - 1)
        check_number("scheme.clipping_range", self.clipping_range, "[1e-9, 1e12]")
        if self.max_weight is not None:
            check_number("scheme.max_weight", self.max_weight)

    @property
    def slack(self) -> int:
        """A round's weights must sum to max_weight / slack or more."""
        return 1024 if self.max_weight else 16

    def threat_model(self) -> ThreatModel:
        return ThreatModel(
            server_sees="masked updates, and their sum",
            keys="each client makes fresh keys every round, and shares them among its neighbours",
            model="the server and the clients",
            accomplices=min(self.threshold, 2),
            collusion=f"the server with {self.threshold} of a client's neighbours opens its update",
            leaks=(
                "each client's sample count, metrics, small integer tensors and number of values "
                "clipped",
                "to the server: each group's own sum, if dropouts cut the graph of neighbours into "
                "groups of min_clients or more",
            ),
            assumption="the server follows the protocol, and does not search for the masks' seeds",
            breaks={
                4: "sample counts, metrics and small integer tensors travel in the clear",
                8: "a reply that is lost or rejected while keys are shared ends the round",
                9: "masks come from NumPy's Mersenne Twister, with a seed of 32 bits",
            },
            baseline=True,
        )

    def check(self, terms: PublicParameters) -> None:
        if terms.min_clients < 2:
            raise ConfigError("secaggplus masks by pairs of clients. Set min_clients to 2 or more.")

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        # Each client is off by up to a step in rounding its value, and half of one in float32.
        # Its weight is rounded to the same number of levels.
        share = terms.clients * self.slack / _levels(terms.clients)
        return ErrorBound(share, 3 * self.clipping_range * share)

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        return ()

    def _open_upload(self, round_: Round, seats: Mapping[int, PartyContext]) -> Mean | None:
        from . import flower

        states = [seat.notes["state"] for seat in seats.values() if "state" in seat.notes]
        values = flower.unmask_one(round_, states)
        return None if values is None else Mean(values, [])

    def warm_up(self) -> None:
        importlib.import_module(".flower", __package__)

    def client(self, seat: PartyContext, turn: RoundId) -> Client:
        return _Client(self, seat, turn)

    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        return _Aggregator(self)


SCHEME = SecAggPlus
