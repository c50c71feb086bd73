"""A vertical model on new rows: the parties intersect them, and the guest gets the predictions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...crypto.common import InputError
from ...strategies.common import Record
from ...strategies.cross_silo import GUEST, HOST, Party, Steps, psi, sigmoid
from ...tasks.study import Predictions
from ...tasks.tabular import column_name, prediction_columns, read_cells
from .models import ModelPart
from .scoring import run_here
from .tables import new_rows


class Pair(Record):
    """Names the model whose two parts the guest and the host hold."""

    name: str


class Predictor:
    """One party's part of a model, and its new rows."""

    def __init__(
        self,
        part: ModelPart,
        path: Path,
        key: str | None = None,
        decimal: str | None = None,
        encoding: str = "cp1252",
    ) -> None:
        names, key = part.names, column_name(key or part.names.get("id", "id"))
        self._part, self._cells = part, read_cells(path, [key], encoding, ())
        self._added = prediction_columns(part.class_names) if part.class_names else []
        self.table, self.doubts, self._mark = new_rows(
            self._cells, key, names["columns"], names.get("units", {}), self._added, decimal
        )

    def program(self, keep: Callable[[Predictions], object], party: Party) -> Steps[None]:
        other, party.model = HOST if party.index == GUEST else GUEST, self._part.arrays
        party.send(other, Pair(self._part.names["pair"]))
        if (yield from party.receive(other, Pair)).name != self._part.names["pair"]:
            raise InputError("The guest and the host hold parts of different models.")
        key = yield from psi.share_key(party)
        rows = yield from psi.intersect(party, key, self.table.identifiers)
        if not len(rows):
            raise InputError("The two files have no id in common. Check how ids are spelt.")
        logits = yield from self._part.learner.logits(party, self.table.features[rows])
        if logits is not None:
            keep(self._predictions(rows, logits))

    def _predictions(self, rows: Any, logits: Any) -> Predictions:
        frame, doubts = self._cells.frame, list(self.doubts)
        classes = np.array(self._part.class_names, object)
        values = classes[(logits > 0).astype(int)], sigmoid(-logits), sigmoid(logits)
        added = pd.DataFrame(dict(zip(self._added, values, strict=True)), frame.index[rows])
        if len(alone := frame.index.difference(added.index)):
            doubts.append(
                f"The host lacks the ids of {len(alone):,} row(s), first row {alone[0]}. They have "
                "no prediction."
            )
        return Predictions(frame.join(added), self._cells.separator, self._mark, doubts)


def predict_jointly(model: Path, guest: Path, host: Path, *reading: Any) -> Predictions:
    """With a simulated run's model, which has both parts."""
    made: list[Predictions] = []
    ours, theirs = (
        Predictor(ModelPart.load(model, role), path, *reading)
        for role, path in (("guest", guest), ("host", host))
    )
    run_here([lambda party, x=x: x.program(made.append, party) for x in (ours, theirs)])
    made[0].warnings.extend(theirs.doubts)
    return made[0]
