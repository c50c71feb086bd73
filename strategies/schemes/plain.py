"""Ordinary federated averaging of float32 updates: the baseline for accuracy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import numpy as np

from ...crypto.encoding import sparse
from ..scheme import (
    Aggregator,
    Body,
    Client,
    ErrorBound,
    IndexSets,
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
    Step,
    ThreatModel,
    TopK,
    Transform,
    Update,
    check_flag,
    check_floats,
    read,
)


class _Upload(Record):
    values: np.ndarray
    numbers: np.ndarray  # The weight, the extras and the counts.
    places: bytes | None = None


class _Client(Client):
    def steps(self) -> Sequence[Step]:
        terms = self.terms
        receipt = bool(terms.sparsity and terms.layout.count) and terms.min_per_coordinate > 1
        return [self._upload, *[self._take_receipt] * receipt]

    def _upload(self, update: Update, request: Packet) -> Body:
        layout, places = self.terms.layout, update.places
        with np.errstate(over="ignore"):
            values = update.values.astype(np.float32, copy=False)
        if update.values.dtype != np.float32 and len(over := np.flatnonzero(np.isinf(values))):
            at = over[0] if places is None else places[over[0]]
            tensor = layout.flat[np.searchsorted(np.cumsum(layout.sizes), at, "right")]
            raise InputError(f"tensor {tensor.name!r} is too large for float32")
        numbers = np.array([update.weight, *update.extras, *update.counts], np.float64)
        return _Upload(
            values, numbers, None if places is None else sparse.encode(places, layout.count)
        )

    def _take_receipt(self, update: Update, receipt: Packet) -> Body:
        IndexSets.take_receipt(receipt, self.seat, np.arange(len(update.values)))
        return {}


class _Aggregator(Aggregator):
    def collect(self, round_: Round) -> Mean:
        layout = round_.terms.layout
        index = IndexSets(round_) if round_.terms.sparsity and layout.count else None
        total, scratch = np.zeros(layout.count), np.empty(index.kept if index else layout.count)
        sums: defaultdict[int, Fraction] = defaultdict(Fraction)

        def absorb(slot: int, reply: Packet) -> None:
            upload, length = read(reply, _Upload), 1 + round_.extras + round_.counts
            values, places = check_floats(upload.values, "values", scratch.shape), slice(None)
            weight, *rest = map(
                Fraction, check_floats(upload.numbers, "numbers", (length,)).tolist()
            )
            if weight <= 0:
                raise MessageError("malformed message: the weight is not positive")
            if index:
                places = index.sets[slot] = index.decode(upload.places)
            total[places] += np.multiply(values, np.float64(weight), scratch)
            weighted = [weight * extra for extra in rest[: round_.extras]]
            for at, number in enumerate([weight, *weighted, *rest[round_.extras :]]):
                sums[at] += number

        round_.ask({}, absorb, upload=True)
        weight, *rest = sums.values()
        extras, counts = [x / weight for x in rest[: round_.extras]], rest[round_.extras :]
        mean = Mean(total / float(weight), extras, counts=[int(count) for count in counts])
        if not index:
            return replace(mean, values=mean.values.astype(layout.dtype))
        contributors = index.hold_back().counts
        mean.values[contributors == 0] = 0
        return replace(mean, contributors=contributors)


@dataclass(frozen=True)
class Plain(Scheme):
    name: ClassVar[str] = "plain"
    bibtex: ClassVar[str] = """
        @misc{mcmahan2017fedavg,
          title = {Communication-Efficient Learning of Deep Networks from
            Decentralized Data},
          author = {McMahan, H. B. and Moore, E. and Ramage, D. and Hampson, S. and
            y Arcas, B. A.},
          year = {2017},
          howpublished = {arXiv:1602.05629},
        }
    """
    normalise: bool = False

    def __post_init__(self) -> None:
        check_flag("scheme.normalise", self.normalise)

    def threat_model(self) -> ThreatModel:
        return ThreatModel(
            server_sees="every update",
            keys="none",
            model="the server and the clients",
            accomplices=0,
            collusion="none needed: the server reads every update",
            leaks=("each client's sample count and metrics",),
            assumption="a trusted server",
            breaks={4: "updates, sample counts and metrics travel in the clear"},
            baseline=True,
        )

    def error_bound(self, terms: PublicParameters) -> ErrorBound:
        return ErrorBound(2.0**-23, 2.0**-149)

    def refuses_sparsity(self) -> None:
        return None

    def transforms(self, terms: PublicParameters) -> Sequence[Transform]:
        return TopK.for_run(terms, self.normalise)

    def known_parties(self, terms: PublicParameters, client: int) -> Iterable[int]:
        return ()

    def client(self, seat: PartyContext, turn: RoundId) -> Client:
        return _Client(seat, turn)

    def aggregator(self, terms: PublicParameters, public: bytes) -> Aggregator:
        return _Aggregator()


SCHEME = Plain
