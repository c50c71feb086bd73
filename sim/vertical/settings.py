"""What an exported app says of its vertical application."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from ..deployment import ExportedSettings

if TYPE_CHECKING:
    from ...strategies.cross_silo import SecureBoost, VerticalLogreg

TASKS = ("psi", "vertical_logreg", "secureboost")


def learner_of(task: Mapping[str, Any], seed: int) -> "VerticalLogreg | SecureBoost":
    from ...strategies.cross_silo import SecureBoost, VerticalLogreg

    shared = seed, task["test_share"], task["lr"], task["l2"]
    if task["name"] == "vertical_logreg":
        return VerticalLogreg(*shared, task["batch_size"])
    return SecureBoost(*shared, task["depth"], task["bins"], task["min_hessian"])


class VerticalSettings(ExportedSettings, frozen=True):
    kind = "vertical"

    format: Literal["blindsum-vertical/1"]
    task: dict[str, Any]  # As in a run's settings, without the files.
    seed: int
    rounds: int
    key_bits: int | None
    workers: int | None
    insecure: bool

    def roles(self, predicts: bool = False) -> list[str]:
        arbiter = self.task["name"] == "vertical_logreg" and self.key_bits and not predicts
        return ["guest", "host", *["arbiter"] * bool(arbiter)]
