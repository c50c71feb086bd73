"""Learning curves that took too long to train for every table. configs/curves keeps them."""

import json
from importlib import resources
from typing import Any

import msgspec

from ...crypto.common import ConfigError
from ..config import PACKAGE
from .experiment import Case


class Curve(msgspec.Struct, frozen=True):
    command: str  # The run that gave it.
    settings: Case
    hardware: dict[str, Any]
    versions: dict[str, str]
    remark: str | None
    figures: dict[str, float]  # All measured. The times are those of the whole process.
    points: list[dict[str, Any]]  # The scores that each round has.

    def to_bytes(self) -> bytes:
        """JSON with a line for each field and for each point."""
        fields = msgspec.structs.asdict(self)
        points = ",\n".join(f"  {json.dumps(point)}" for point in fields.pop("points"))
        lines = [f' "{name}": {json.dumps(value)}' for name, value in fields.items()]
        return ("{\n" + ",\n".join([*lines, f' "points": [\n{points}\n ]']) + "\n}\n").encode()


def name_of(settings: Case) -> str:
    return "-".join(settings[key] for key in ("task", "scheme", "optimizer") if key in settings)


def kept() -> dict[str, Curve]:
    files = sorted(resources.files(PACKAGE).joinpath("curves").iterdir(), key=str)
    return {
        file.name.removesuffix(".json"): msgspec.json.decode(file.read_bytes(), type=Curve)
        for file in files
        if file.name.endswith(".json")
    }


def named(name: str) -> Curve:
    if name not in (found := kept()):
        raise ConfigError(f"No curve is kept for {name}. There are: {', '.join(found) or 'none'}.")
    return found[name]


def find(settings: Case) -> Curve | None:
    curve = kept().get(name_of(settings))
    if curve and curve.settings != settings:
        raise ConfigError(
            f"No curve of {name_of(settings)} is kept with these settings. The kept ones are those "
            "of budget=cpu with no other setting. Leave out curves=kept to train it."
        )
    return curve
