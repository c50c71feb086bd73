"""Muon, which steps along the orthogonal factor of each matrix's momentum.

torch's own takes neither convolutions nor vectors. This one also batches equal shapes, and iterates
on the small Gram matrix, which is what makes it affordable on a CPU.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.775, 2.0315)  # Keller Jordan's, which lifts small singular values fast.
_ITERATIONS = 4
_SHARE = 0.2  # Of the rate: the RMS of an orthogonal step, and Adam's own rate.


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix of the batch, with its larger singular values brought near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    gram = matrices @ matrices.mT
    norm = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-20
    gram, identity = gram / norm, torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    (a, b, c), product = _QUINTIC, identity / norm.sqrt()
    for left in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(a * identity + b * gram, gram, gram, alpha=c)
        product, gram = factor @ product, factor @ gram @ factor if left else gram
    return product @ matrices


class Muon(torch.optim.Optimizer):
    """Muon for the convolutions, and AdamW with the same momentum for all other tensors."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, momentum: float, weight_decay: float
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(parameters := list(parameters), settings)
        self._shapes: dict[torch.Size, list[Tensor]] = {}
        self._momenta: dict[torch.Size, Tensor] = {}
        others = []
        for tensor in parameters:
            kind = self._shapes.setdefault(tensor.shape, []) if tensor.ndim > 2 else others
            kind.append(tensor)
        self._adam = torch.optim.AdamW(
            [{"params": others}],
            betas=(float(momentum), 0.99),
            weight_decay=weight_decay,
            fused=True,
        )

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        rate = self._adam.param_groups[0]["lr"] = _SHARE * group["lr"]
        self._adam.step()
        for shape, tensors in self._shapes.items():
            gradients = [torch.zeros_like(t) if t.grad is None else t.grad for t in tensors]
            momenta = torch.stack(gradients).flatten(2).float()
            if shape in self._momenta:
                momenta.add_(self._momenta[shape], alpha=group["momentum"])
            self._momenta[shape] = momenta
            for tensor, step in zip(tensors, orthogonalised(momenta), strict=True):
                tensor.mul_(1 - rate * group["weight_decay"])
                tensor.sub_(step.reshape(shape), alpha=rate * max(step.shape) ** 0.5)
