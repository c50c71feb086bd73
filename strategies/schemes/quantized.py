"""FLASHE's protocol with no masks on the updates: the baseline for what a cipher costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..scheme import (
    Cipher,
    PublicParameters,
    QuantizedScheme,
    ThreatModel,
    TopK,
    Transform,
    check_flag,
)


@dataclass(frozen=True)
class Quantized(QuantizedScheme):
    name: ClassVar[str] = "quantized"
    normalise: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("scheme.normalise", self.normalise)

    def refuses_sparsity(self) -> None:
        return None

    def transforms(self, terms: PublicParameters) -> Sequence[Transform]:
        return TopK.for_run(terms, self.normalise)

    def threat_model(self) -> ThreatModel:
        return ThreatModel(
            server_sees="every update, up to scale",
            keys="the clients share one, which hides only ranges, sample counts and metrics",
            model="the clients; the server can rebuild it up to each round's scales",
            accomplices=0,
            collusion="none needed: the server reads every quantised update",
            leaks=(
                "who took part in each round",
                "with sparsity, to the clients: which coordinates each client picked; the server "
                "reads the values in a secret order",
            ),
            assumption="a trusted server",
            breaks={4: "quantised updates travel in the clear"},
            baseline=True,
        )

    def cipher(self, terms: PublicParameters) -> Cipher:
        return Cipher()


SCHEME = Quantized
