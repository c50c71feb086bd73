"""What one attempt at a run fixes: its scheme, parameters and transforms."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

from ...crypto.common import ConfigError
from ..common import Packet, Record, from_bytes, read, to_bytes
from ..interface import PublicParameters, RoundId, Scheme, Transform
from ..transforms import Pipeline
from . import registry
from .calls import Shape

UNCOVERED_CALLS = (
    "privacy does not cover the sums of a SecureGrid, such as those of queries and of a study's "
    "statistics, which are exact. It needs SecureAggregation around FedAvg, FedProx, FedAdam, "
    "FedYogi or FedAdagrad as they are, without share_model"
)


class RecordKeys(NamedTuple):
    """The names under which the owner's functions take and give their records."""

    arrays: str = "arrays"
    config: str = "config"
    weight: str = "num-examples"


class _Sent(Record):
    run: str
    attempt: int
    scheme: Packet
    terms: Packet
    keys: RecordKeys
    transforms: list[tuple[str, Packet]]
    libraries: dict[str, str]
    calls: bool = False
    checkpoint: str | None = None


@dataclass(frozen=True)
class SessionConfig:
    run: str
    attempt: int
    scheme: Scheme
    terms: PublicParameters
    keys: RecordKeys = RecordKeys()  # noqa: RUF009 (immutable)
    transforms: tuple[Transform, ...] = ()
    calls: bool = False  # The server sends the app's own records, and gets every mean.
    checkpoint: str | None = None  # The name of the run's checkpoints, if it has any.

    def check_covered(self) -> None:
        """Refuse a run with `privacy` that would release something beside the noisy sum."""
        if not (privacy := self.terms.privacy):
            return
        if self.calls:
            raise ConfigError(UNCOVERED_CALLS)
        for stage in (*self.transforms, *self._scheme_stages):
            if stage.reports or privacy.unit == "row":
                fault = "reports counts without noise" if stage.reports else "may amplify a row"
                raise ConfigError(
                    f"privacy={privacy.unit} cannot take {type(stage).__name__}, which {fault}."
                )

    def to_bytes(self) -> bytes:
        stages = [(type(stage).__name__, asdict(cast(Any, stage))) for stage in self.transforms]
        scheme, libraries = registry.describe(self.scheme), dict(self.scheme.libraries())
        terms = self.terms._to_packet()
        rest = self.keys, stages, libraries, self.calls, self.checkpoint
        return to_bytes(_Sent(self.run, self.attempt, scheme, terms, *rest))

    @staticmethod
    @lru_cache(maxsize=4)
    def from_bytes(
        data: bytes, transforms: tuple[type[Transform], ...] = (), projected: bool = False
    ) -> "SessionConfig":
        """As a node reads it, whose owner allows these transforms. No name in it is imported."""
        sent = read(from_bytes(data), _Sent)
        scheme, known = registry.receive(sent.scheme), {kind.__name__: kind for kind in transforms}
        for name, version in scheme.libraries().items():
            if (theirs := sent.libraries.get(name)) != version:
                raise ConfigError(
                    f"this node has {name} {version} and the server has {theirs}. "
                    f"Under {scheme.name} all parties need the same version"
                )
        for name, _ in sent.transforms:
            if name not in known:
                raise ConfigError(
                    f"the run has the transform {name}. This node's owner can allow it with "
                    f"secure_mod.configure(transforms=[{name}])"
                )
        stages = tuple(known[name](**settings) for name, settings in sent.transforms)
        terms = replace(PublicParameters._from_packet(sent.terms), projected=projected)
        rest = sent.keys, stages, sent.calls, sent.checkpoint
        return SessionConfig(sent.run, sent.attempt, scheme, terms, *rest)

    @cached_property
    def context(self) -> bytes:
        """Every key depends on this, so parties that were told different things share none."""
        return hashlib.sha256(self.to_bytes()).digest()

    @cached_property
    def settings(self) -> bytes:
        """A digest of all that stays the same when the run gets new keys."""
        return replace(self, attempt=0, terms=replace(self.terms, clients=1)).context

    @cached_property
    def roles(self) -> list[str]:
        return ["client"] * self.terms.clients + list(self.scheme.helpers())

    def terms_in(self, turn: RoundId, shape: Shape | None = None) -> PublicParameters:
        """With the tensors that one round sums."""
        if self.calls and shape:
            return replace(self.terms, layout=shape.layout)
        return self.terms._during(turn)

    @cached_property
    def _scheme_stages(self) -> tuple[Transform, ...]:
        return tuple(self.scheme.transforms(self.terms))

    def pipeline(self, terms: PublicParameters, shape: Shape | None = None) -> Pipeline | None:
        """The stages of a round with these terms, if it has any."""
        as_is = self.calls and shape and shape.as_is
        stages = (*(() if as_is else self.transforms), *self._scheme_stages)
        return Pipeline(stages) if stages and terms.layout.count else None
