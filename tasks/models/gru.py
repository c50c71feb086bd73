"""A GRU's passes on a CPU, where torch has no fused kernel for it.

Left to autograd, each step would add a whole matrix to the weights' gradient. Here the backward
loop carries only the state's gradient, and one product over all steps gives that of the weights.
"""

from typing import Any

import torch
from torch import Tensor


class _Recurrence(torch.autograd.Function):
    """The products have the dtype of `weight`, and all else that of `driven`."""

    @staticmethod
    def forward(ctx: Any, driven: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, rows, _, size = driven.shape
        states, recurrent = driven.new_zeros(steps + 1, rows, size), torch.empty_like(driven)
        gates, across = torch.empty_like(driven), weight.T.contiguous()
        for step, (state, gate, own) in enumerate(zip(states, gates, recurrent, strict=False)):
            torch.add(state.to(weight.dtype) @ across, bias, out=own.flatten(1))
            reset, keep, new = gate.unbind(1)
            torch.add(driven[step], own, out=gate).sigmoid_()
            torch.addcmul(driven[step, :, 2], reset, own[:, 2], out=new).tanh_()
            torch.lerp(new, state, keep, out=states[step + 1])
        ctx.save_for_backward(states, gates, recurrent, weight)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states, gates, recurrent, weight = ctx.saved_tensors
        reset, keep, new = gates.unbind(2)
        # What a unit of a state's gradient gives to each gate's sum, for all steps at once.
        to_new = (1 - keep) * (1 - new * new)
        through_reset = to_new * reset
        to_reset = through_reset * recurrent[:, :, 2] * (1 - reset)
        to_keep = (states[1:] - new) * (1 - keep)
        sums = torch.stack([to_reset, to_keep, through_reset], 2)
        carried = torch.zeros_like(states[0])
        for step in reversed(range(len(sums))):
            carried += gradients[0][step]
            to_new[step] *= carried
            flat = sums[step].mul_(carried[:, None]).flatten(1).to(weight.dtype)
            carried.mul_(keep[step]).add_(flat @ weight)
        flat = sums.flatten(2).flatten(0, 1)
        of_weight = flat.to(weight.dtype).T @ states[:-1].flatten(0, 1).to(weight.dtype)
        of_bias = flat.sum(0)
        sums[:, :, 2] = to_new
        return sums, of_weight, of_bias


def gru_on_symbols(cell: torch.nn.GRU, vectors: Tensor, symbols: Tensor) -> Tensor:
    """`cell(vectors[symbols])[0]`, for one layer with the batch first."""
    inward, weight, inward_bias, bias = cell.parameters()
    if torch.is_autocast_enabled("cpu"):
        weight = weight.to(torch.get_autocast_dtype("cpu"))
    with torch.autocast("cpu", enabled=False):
        # There are few symbols, so each one's share of the gates is computed once and looked up.
        table = torch.nn.functional.linear(vectors, inward, inward_bias)
        driven = torch.nn.functional.embedding(symbols.T, table).unflatten(2, (3, -1))
        states: Any = _Recurrence.apply(driven, weight, bias)
    return states.transpose(0, 1)
