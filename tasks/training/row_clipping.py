"""A site's part in a round of DP-SGD, without the noise: the sum of its rows' clipped gradients."""

import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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
    from opacus import GradSampleModule  # Slow to import.

    if not all(key in config for key in _KEYS):
        raise DataError('clipped_gradients needs a run with privacy={"unit": "row", ...}.')
    check_model(model)
    clip, sampling = (float(config[key]) for key in _KEYS)
    draws = np.frombuffer(secrets.token_bytes(8 * rows), np.uint64)
    sample = torch.from_numpy(np.flatnonzero((draws >> 11) * 2.0**-53 < sampling))
    named = model.named_parameters(remove_duplicate=False)
    names = {name: tensor for name, tensor in named if tensor.requires_grad}
    trained = Counter(names.values())  # A tied tensor is sent, and counts, under each name.
    sums = {tensor: torch.zeros_like(tensor, dtype=torch.float32) for tensor in trained}
    size, training = max(_MOST_VALUES // sum(map(Tensor.numel, trained)), 1), model.training
    hooked = GradSampleModule(model.train(), loss_reduction="sum")
    try:
        # Under a known seed, one more row would change the dropout masks of all the others.
        with torch.random.fork_rng(_gpus(model)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            (torch if _gpus(model) else torch.default_generator).manual_seed(secrets.randbits(63))
            for batch in sample.split(size) if len(sample) else ():
                hooked.zero_grad(set_to_none=True)
                if (each := losses(batch)).shape != batch.shape:
                    raise DataError('losses must give one number a row. Use reduction="none".')
                each.sum().backward()
                _add_clipped(sums, trained, len(batch), clip)
    finally:
        hooked.zero_grad(set_to_none=True)
        hooked.to_standard_module().train(training)
    reply = {
        name: sums[names[name]].cpu() if name in names else torch.zeros(tensor.shape)
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor)
    }
    return reply, dict(zip(_KEYS, (clip, sampling), strict=True))


def check_model(model: nn.Module) -> None:
    from opacus import GradSampleModule
    from opacus.validators import ModuleValidator

    training = model.training
    errors = ModuleValidator.validate(model.train()) + GradSampleModule.validate(model)
    model.train(training)
    mixing = [x for x in model.modules() if isinstance(x, nn.modules.batchnorm._BatchNorm)]
    if errors or mixing:
        reason = "BatchNorm mixes the rows of a batch" if mixing else str(errors[0])
        raise DataError(
            f"privacy=row cannot clip this model's gradients: {reason.partition('. ')[0]}. "
            "opacus.validators.ModuleValidator.fix(model) replaces such layers."
        )


def _gpus(model: nn.Module) -> list[int]:
    return sorted({tensor.device.index for tensor in model.parameters() if tensor.is_cuda})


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
