"""Each application's parties, and what the simulator reads from them outside the protocol."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...crypto.common import ConfigError
from ...strategies.cross_silo import (
    GUEST,
    LEAF,
    Arrays,
    HorizontalLogreg,
    Party,
    Program,
    arbiter,
    psi,
)
from ...tasks.tabular import column_name
from ..config import Config
from ..vertical import ModelPart, intersection_file, learner_of, parts_file, score_jointly, scores
from . import data
from .settings import HORIZONTAL, protection

_ROLES = ("guest", "host")


class Application:
    """The intersection alone, which the others build on."""

    side_by_side = False  # Whether clients work at the same time, or take turns.
    _needs_arbiter = False

    def __init__(self, config: Config) -> None:
        self._config = config
        self.data = (data.horizontal if self.side_by_side else data.vertical)(config)
        self.clients, agreed = len(self.data.tables), protection(config)
        self.helpers = ["arbiter"] * (self._needs_arbiter and agreed.key_bits is not None)
        self.seat(0, [{}] * self.clients)

    def seat(self, round_: int, models: Sequence[Arrays]) -> None:
        """Make the parties. The clients have these models from after that round."""
        agreed, programs = protection(self._config), self._programs()
        self.parties = [Party(i, x, agreed, {round_: models[i]}) for i, x in enumerate(programs)]
        self.parties += [Party(self.clients, arbiter(self.clients), agreed) for _ in self.helpers]

    def _programs(self) -> list[Program]:
        return [psi.program(table.identifiers) for table in self.data.tables]

    def parameters(self) -> int:
        return 0

    def common(self) -> int | None:
        """How many ids both parties have, once that is known."""
        rows = self.parties[GUEST].model.get("rows")
        return None if rows is None else len(rows)

    def score(self) -> dict[str, Any]:
        return {"intersection": self.common()}

    def export(self) -> Arrays:
        return {f"{role}.rows": self.parties[i].model["rows"] for i, role in enumerate(_ROLES)}

    def files(self) -> dict[str, bytes]:
        rows, key = self.parties[GUEST].model["rows"], self._config["task"]["id"]
        return {"intersection.csv": intersection_file(self.data.tables[GUEST], rows, key)}


class _Vertical(Application):
    _needs_arbiter = True
    _learner: Any

    def _make(self, task: dict[str, Any]) -> Any:
        return learner_of(task, self._config["seed"])

    def _programs(self) -> list[Program]:
        self._learner = self._make(self._config["task"])
        return [partial(self._learner.program, table) for table in self.data.tables]

    def parameters(self) -> int:
        return 1 + sum(len(table.columns) for table in self.data.tables)

    def score(self) -> dict[str, Any]:
        models = [party.model for party in self.parties[: self.clients]]
        return score_jointly(self._learner, models, self.data.tables)

    def export(self) -> Arrays:
        key, sides = column_name(self._config["task"]["id"]), self.data.sides
        parts = (ModelPart.of(self.parties[i].model, x, id=key) for i, x in enumerate(sides))
        return parts_file(dict(zip(_ROLES, parts, strict=True)))

    def files(self) -> dict[str, bytes]:
        return {}


class _Boost(_Vertical):
    _needs_arbiter = False

    def parameters(self) -> int:
        """A threshold for each split and a value for each leaf."""
        owners = self.parties[GUEST].model.get("owner", np.empty(0))
        return int(2 * np.sum(owners != LEAF) + len(owners))


class _Horizontal(_Vertical):
    side_by_side = True

    def _make(self, task: dict[str, Any]) -> Any:
        least = max(self._config["min_clients"], 2)
        if self.clients < least:
            raise ConfigError(
                f"There are {self.clients} client(s), and a sum needs {least}. Use more, or lower "
                "min_clients to 2, where each can work out the other's gradient."
            )
        return HorizontalLogreg(self.clients, task["l2"])

    def parameters(self) -> int:
        return 1 + len(self.data.tables[0].columns)

    def score(self) -> dict[str, Any]:
        test = self.data.test
        assert test
        return scores(self._learner.logits(self.parties[0].model, test.features), test.labels)

    def export(self) -> Arrays:
        return ModelPart.of(self.parties[0].model, self.data.sides[0]).stored()


APPLICATIONS: dict[str, type[Application]] = {
    "psi": Application,
    "vertical_logreg": _Vertical,
    "secureboost": _Boost,
    HORIZONTAL: _Horizontal,
}
