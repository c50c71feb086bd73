"""The file in an exported app from which the server and the parties take a vertical application."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from ...crypto.common import ConfigError

if TYPE_CHECKING:
    from ...strategies.cross_silo import SecureBoost, VerticalLogreg

TASKS = ("psi", "vertical_logreg", "secureboost")
PACKAGE, FILE = "vertical_app", "settings.json"


def learner_of(task: Mapping[str, Any], seed: int) -> "VerticalLogreg | SecureBoost":
    from ...strategies.cross_silo import SecureBoost, VerticalLogreg

    shared = seed, task["test_share"], task["lr"], task["l2"]
    if task["name"] == "vertical_logreg":
        return VerticalLogreg(*shared, task["batch_size"])
    return SecureBoost(*shared, task["depth"], task["bins"], task["min_hessian"])


class VerticalSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["blindsum-vertical/1"]
    task: dict[str, Any]  # As in a run's settings, without the files.
    seed: int
    rounds: int
    key_bits: int | None
    workers: int | None
    insecure: bool

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read the app's settings from {path}: {error}.") from None

    @classmethod
    def in_app(cls, app: Path) -> Self | None:
        return cls.read(path) if (path := app / PACKAGE / FILE).exists() else None

    def roles(self, predicts: bool = False) -> list[str]:
        arbiter = self.task["name"] == "vertical_logreg" and self.key_bits and not predicts
        return ["guest", "host", *["arbiter"] * bool(arbiter)]
