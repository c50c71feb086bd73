"""Classification of a table's rows by SGD."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..interface import Arrays, Federation, Indices
from ..models import mlp
from .rows import Rows
from .supervised import Recipe, Supervised

if TYPE_CHECKING:
    from ..tabular import ColumnEncoding


class TableTask(Supervised):
    remark = "SGD ends after its rounds, whether or not it has converged."

    def __init__(
        self,
        encoding: "ColumnEncoding",
        hidden: int | None,
        inputs: NDArray[np.float32],
        labels: NDArray[Any],
        parts: Sequence[Indices],
        test: Indices,
        federation: Federation,
        recipe: Recipe,
    ) -> None:
        self.encoding, width, classes = encoding, encoding.width, len(encoding.classes)
        rows = Rows(torch.from_numpy(inputs), torch.from_numpy(labels))
        super().__init__(
            lambda: mlp(width, hidden, classes) if hidden else nn.Linear(width, classes),
            rows,
            Rows(rows.inputs[test], rows.targets[test]),
            parts,
            federation,
            recipe,
        )

    def measure(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        """With more than two classes, AUROC is the mean of each against the rest."""
        from sklearn.metrics import roc_auc_score  # Slow to import, and no other task needs it.

        chances, truth = outputs.cpu().double().log_softmax(-1).numpy(), targets.cpu().numpy()
        areas = [roc_auc_score(truth == label, chances[:, label]) for label in np.unique(truth)]
        return {"auroc": float(np.mean(areas)), **super().measure(outputs, targets)}

    def export(self, arrays: Arrays) -> Arrays:
        return {**super().export(arrays), "encoding": self.encoding.to_array()}
