"""What is public about a run, and the turns that it consists of."""

import struct
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from ...crypto.common import MessageError
from ...crypto.masking import MOST_CLIENTS
from ..common import Packet, check_flag, check_number, check_whole, read
from ..model import Layout, Optimizer, Tensor
from ..privacy import Privacy

Kind = Literal["train", "evaluate"]
KINDS: tuple[Kind, Kind] = ("train", "evaluate")


class RoundId(NamedTuple):
    """One secure mean. These only go forward, so each names a nonce. Round 0 is set-up."""

    round: Annotated[int, Meta(ge=0, lt=2**32)]
    kind: Kind
    attempt: Annotated[int, Meta(ge=0, lt=2**16)]  # How many times the run has made new keys.

    @property
    def _order(self) -> list[int]:
        return [self.round, KINDS.index(self.kind)]

    def nonce(self, channel: int = 0) -> bytes:
        """Eight bytes. Each message of a turn that needs a mask takes its own channel."""
        return struct.pack(">IBHB", *self._order, self.attempt, channel)


@dataclass(frozen=True)
class PublicParameters:
    """What every party agrees to at set-up, apart from the scheme's own settings."""

    layout: Layout
    clients: int
    min_clients: int = 3
    optimizer: Optimizer = Optimizer()  # noqa: RUF009 (frozen)
    seed: int = 0  # For stochastic rounding, never for a key.
    sparsity: float = 0.0  # The share of each tensor that a client leaves out.
    sparsity_warmup: int = 0  # Rounds over which it grows to that.
    min_per_coordinate: int = 1
    # Sums are in the clear, and only the codec is real. The simulator sets this on each party
    # itself, and it never travels.
    projected: bool = False
    privacy: Privacy | None = None

    def __post_init__(self) -> None:
        check_whole("min_clients", self.min_clients, 1)
        check_whole("clients", self.clients, 1, MOST_CLIENTS)
        check_whole("seed", self.seed, 0, 2**63 - 1)
        check_number("sparsity", self.sparsity, "[0, 1)")
        check_whole("sparsity_warmup", self.sparsity_warmup, 0)
        check_whole("min_per_coordinate", self.min_per_coordinate, 1)
        check_flag("projected", self.projected)

    @property
    def _thin_sums(self) -> str | None:
        """How these terms bend rule 6, if they do. Asking for sparsity is consent to that."""
        if not self.sparsity or self.min_per_coordinate >= self.min_clients:
            return None
        return (
            f"sparsity opens a coordinate's sum over as few as {self.min_per_coordinate} "
            f"client(s), which min_per_coordinate={self.min_clients} would prevent"
        )

    def _with_privacy(self, privacy: Privacy | None) -> "PublicParameters":
        """No sum is opened of fewer clients than the noise is shared among."""
        least = max(self.min_clients, privacy.shares if privacy else 1)
        return replace(self, privacy=privacy, min_clients=least)

    def _during(self, turn: RoundId) -> "PublicParameters":
        """An evaluation sums metrics and no tensor."""
        return self if turn.kind == "train" else replace(self, layout=Layout(()))

    def _to_packet(self) -> Packet:
        public = {name: value for name, value in vars(self).items() if name != "projected"}
        if privacy := public.pop("privacy"):  # Without it, older checkpoints keep their digest.
            public["privacy"] = asdict(privacy)
        return {**public, "layout": self.layout.tensors, "optimizer": asdict(self.optimizer)}

    @classmethod
    def _from_packet(cls, packet: Packet) -> "PublicParameters":
        if "projected" in packet:
            raise MessageError("foreign message: a server cannot ask for sums in the clear")
        layout = Layout(read(packet.get("layout"), tuple[Tensor, ...]))
        parts: dict[str, Any] = {"layout": layout}
        parts["optimizer"] = read(packet.get("optimizer"), Optimizer)
        parts["privacy"] = read(packet["privacy"], Privacy) if "privacy" in packet else None
        return cls(**packet | parts)
