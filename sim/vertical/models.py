"""A party's part of a trained model, and the file that holds one part or both."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from ...strategies.cross_silo import Arrays, SecureBoost, VerticalLogreg
from ...tasks.interface import DataError
from ...tasks.study import MODEL
from .tables import Side

_OF_TRAINING = ("rows", "logits", "run")  # A party keeps these, and they are not the model's.


@dataclass(frozen=True, repr=False)
class ModelPart:
    """The weights or splits of one party's columns.

    Attributes:
        names: Its `columns`, their `units`, the `id` column, the guest's `classes` with their
            `class_names`, and `pair`, which is the same in the two parts of one model.
    """

    arrays: Arrays
    names: dict[str, Any]

    @classmethod
    def of(cls, model: Arrays, side: Side, **more: str) -> Self:
        names = {"columns": side.table.columns, "units": side.units, **more}
        arrays = {name: array for name, array in model.items() if name not in _OF_TRAINING}
        if side.classes:
            names |= {"classes": side.classes, "class_names": side.class_names or side.classes}
        return cls(arrays, names)

    @classmethod
    def load(cls, model: Path, role: str) -> Self:
        path = model / MODEL if model.is_dir() else model
        try:
            data = path.read_bytes()
            stored = safetensors.numpy.load(data)
        except (OSError, safetensors.SafetensorError) as error:
            raise DataError(f"Cannot read a model from {path}: {error}.") from None
        own = {k.partition(".")[2]: v for k, v in stored.items() if k.startswith(f"{role}.")}
        if "names" not in own:
            raise DataError(f"{path} holds no {role}'s part of a vertical model.")
        names = json.loads(own.pop("names").tobytes())
        return cls(own, {"pair": hashlib.sha256(data).hexdigest(), **names})

    @property
    def learner(self) -> type[VerticalLogreg | SecureBoost]:
        return SecureBoost if "threshold" in self.arrays else VerticalLogreg

    @property
    def class_names(self) -> list[str]:
        """The host has none, and release 0.1 kept them only in lower case."""
        return self.names.get("class_names") or self.names.get("classes", [])

    def stored(self) -> Arrays:
        return self.arrays | {"names": np.frombuffer(json.dumps(self.names).encode(), np.uint8)}


def parts_file(parts: Mapping[str, ModelPart]) -> Arrays:
    """The arrays of a model file, from its parts by role."""
    return {f"{role}.{k}": x for role, part in parts.items() for k, x in part.stored().items()}
