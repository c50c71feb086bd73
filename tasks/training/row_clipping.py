"""A site's part in a round of DP-SGD, without the noise: the sum of its rows' clipped gradients."""

import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..interface import DataError

_KEYS = ("privacy-clip", "privacy-sampling")  # The mod puts these in a train function's config.
_MOST_VALUES = 1 << 22  # Of single rows' gradients, that are held at once.


def clipped_gradients(
    model: nn.Module, losses: Callable[[Tensor], Tensor], rows: int, config: Mapping[str, Any]
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """What a train function replies with under `privacy=row`.

    It samples rows in secret, and sums their gradients after clipping each. A row whose gradient is
    not finite counts as 0.

    Args:
        model: It holds the round's weights, and is left as it was.
        losses: Takes the indices of some rows, runs the model on them, and gives a loss for each.
            A row's loss must not depend on the other rows.
        rows: How many rows the site has.
        config: The message's ConfigRecord.

    Returns:
        The tensors for the reply's ArrayRecord, by the names of the model's `state_dict`, and the
        entries for its MetricRecord.
    """
    if not all(key in config for key in _KEYS):
        raise DataError('clipped_gradients needs a run with privacy={"unit": "row", ...}.')
    clip, sampling = (float(config[key]) for key in _KEYS)
    draws = np.frombuffer(secrets.token_bytes(8 * rows), np.uint64)
    sample = torch.from_numpy(np.flatnonzero((draws >> 11) * 2.0**-53 < sampling))
    named = model.named_parameters(remove_duplicate=False)
    names = {name: tensor for name, tensor in named if tensor.requires_grad}
    trained = Counter(names.values())  # A tied tensor is sent, and counts, under each name.
    sums = {tensor: torch.zeros_like(tensor, dtype=torch.float32) for tensor in trained}
    size = max(_MOST_VALUES // sum(map(Tensor.numel, trained)), 1)
    gpus = sorted({tensor.device.index for tensor in trained if tensor.is_cuda})
    with _hooked(model) as hooked, torch.random.fork_rng(gpus), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook is firing")
        # Under a known seed, one more row would change the dropout masks of all the others.
        (torch if gpus else torch.default_generator).manual_seed(secrets.randbits(63))
        for batch in sample.split(size) if len(sample) else ():
            hooked.zero_grad(set_to_none=True)
            if (each := losses(batch)).shape != batch.shape:
                raise DataError('losses must give one number a row. Use reduction="none".')
            each.sum().backward()
            _add_clipped(sums, trained, len(batch), clip)
    reply = {
        name: sums[names[name]].cpu() if name in names else torch.zeros(tensor.shape)
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor)
    }
    return reply, dict(zip(_KEYS, (clip, sampling), strict=True))


@contextmanager
def _hooked(model: nn.Module) -> Iterator[nn.Module]:
    """The model in training, with Opacus's hooks, which leave each row's gradient."""
    from opacus import GradSampleModule  # Slow to import.
    from opacus.validators import ModuleValidator

    before, hooked = {part: dict(vars(part)) for part in model.modules()}, None
    try:
        errors = ModuleValidator.validate(model.train()) + GradSampleModule.validate(model)
        if any(isinstance(part, _BatchNorm) for part in before):
            errors = ["BatchNorm mixes the rows of a batch"]
        if errors:
            raise DataError(
                f"privacy=row cannot clip this model: {str(errors[0]).partition('. ')[0]}. "
                "opacus.validators.ModuleValidator.fix(model) replaces such layers."
            )
        for part in before:
            if vars(part).get("inplace"):  # The hooks forbid it.
                vars(part)["inplace"] = False
        yield (hooked := GradSampleModule(model, loss_reduction="sum"))
    finally:
        if hooked is not None:
            hooked.zero_grad(set_to_none=True)
            hooked.to_standard_module()
        for part, attributes in before.items():
            vars(part).clear()
            vars(part).update(attributes)


def _add_clipped(sums: dict[Any, Tensor], copies: Counter[Any], rows: int, clip: float) -> None:
    found = {x: x.grad_sample.float() for x in sums if x.grad_sample is not None}
    if any(len(gradients) != rows for gradients in found.values()):
        raise DataError("privacy=row needs every layer's input to have a row on its first axis.")
    parts = [each.reshape(rows, -1).norm(dim=1) * copies[x] ** 0.5 for x, each in found.items()]
    norms = torch.stack(parts).norm(dim=0)
    finite, factors = norms.isfinite(), clip / norms.clamp(min=clip)
    kept = slice(None) if finite.all() else finite
    for tensor, gradients in found.items():
        sums[tensor] += torch.tensordot(factors[kept], gradients[kept], 1)
