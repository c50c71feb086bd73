"""What bad clients do to their rows: reverse the classes, or plant a backdoor as in "BadNets"."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..interface import DataError, Indices, Poison
from .rows import PADDING, Rows

Forward = Callable[[Rows], tuple[Tensor, Tensor]]
_SIDE = 4  # Of the pattern: pixels each way in an image, and otherwise the last values of a row.


class Poisoner:
    """Changes the bad clients' rows as they are fetched. `sample` is some test rows."""

    def __init__(
        self, poison: Poison, parts: Sequence[Indices], sample: Rows, forward: Forward, seed: int
    ) -> None:
        outputs, targets = forward(sample)
        binary = outputs.shape == targets.shape and set(targets.unique().tolist()) <= {0, 1}
        if not binary and (targets.is_floating_point() or outputs.shape[:-1] != targets.shape):
            raise DataError("The attack changes classes, and this task has none. Use attack=scale.")
        self._classes, self._label = 2 if binary else outputs.shape[-1], poison.label
        if self._label is not None and (self._label >= self._classes or targets.ndim > 1):
            raise DataError(
                f"attack=backdoor needs one class for each row, and an attack.label from 0 to "
                f"{self._classes - 1}."
            )
        random = np.random.default_rng([seed, len(parts)])
        shuffled = (random.permutation(parts[client]) for client in poison.clients)
        chosen = [row for own in shuffled for row in own[: round(poison.share * len(own))]]
        self._rows = torch.tensor(chosen, dtype=torch.int64)
        self._darkest, self._brightest = sample.inputs.min(), sample.inputs.max()

    def _marked(self, inputs: Tensor) -> Tensor:
        """With a chequered corner, which shows on any background."""
        marked = inputs.clone()
        corner = marked[..., -_SIDE:, -_SIDE:] if inputs.ndim > 2 else marked[:, None, -_SIDE:]
        down, across = (torch.arange(size, device=inputs.device) for size in corner.shape[-2:])
        corner[:] = torch.where((down[:, None] + across) % 2 == 1, self._brightest, self._darkest)
        return marked

    def __call__(self, batch: Tensor, rows: Rows) -> Rows:
        bad = torch.isin(batch.cpu(), self._rows).to(rows.targets.device)
        if not bad.any():
            return rows
        inputs, targets = rows.inputs.clone(), rows.targets.clone()
        if self._label is None:
            own = targets[bad]
            targets[bad] = own.where(own == PADDING, self._classes - 1 - own)
        else:
            inputs[bad], targets[bad] = self._marked(inputs[bad]), self._label
        return Rows(inputs, targets)

    def scores(self, test: Iterable[Rows], forward: Forward) -> dict[str, float]:
        """The share of the other classes' rows that get the backdoor's class once marked."""
        hits = []
        for rows in test if self._label is not None else ():
            found, targets = forward(Rows(self._marked(rows.inputs), rows.targets))
            classes = found > 0 if found.ndim == 1 else found.argmax(-1)
            hits += (classes == self._label)[targets != self._label].tolist()
        return {"backdoor": float(np.mean(hits))} if hits else {}
