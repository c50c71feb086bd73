"""The published ways to get training data out of an update. None is given the client's rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...tasks.interface import Arrays
from ...tasks.training import Rows, Supervised
from .view import Reading

_MOST_INVERTED = 128  # Rows in one inversion.
_STARTS = 3
_PROBED = 256  # Unrelated rows, from which a layer's typical inputs and outputs are taken.
_SMOOTHNESS = 1e-3  # The weight of an image's total variation.
_FAINT = 1e-5  # An imprint's activations, which must leave the classes' chances equal.
_WEAK = 0.05  # The gradient of some classes' rows, so that another class's row can share their bin.

Gradient = dict[str, Tensor]


class _Dense(NamedTuple):
    weight: str
    bias: str | None
    inputs: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Methods:
    """What an attacker knows beforehand.

    Attributes:
        unrelated: Rows like the clients', that none of them holds.
        rate: An update is about minus this times the mean gradient of its rows.
    """

    task: Supervised
    unrelated: Rows
    rate: float

    def _some(self, count: int) -> Rows:
        return Rows(*(x[torch.arange(count) % len(x)] for x in self.unrelated))

    def _layers(self, rows: Rows) -> list[_Dense]:
        """The dense layers that are trained, in the order in which the model calls them."""
        initial, found = self.task.initial(), []
        with self.task.loaded(initial) as model, torch.no_grad():
            names: dict[Tensor, str] = {x: n for n, x in model.named_parameters() if n in initial}

            def note(layer: nn.Module, inputs: tuple[Tensor, ...], outputs: Tensor) -> None:
                if isinstance(layer, nn.Linear) and layer.weight in names:
                    seen = inputs[0].float(), outputs.float()
                    found.append(_Dense(names[layer.weight], names.get(layer.bias), *seen))

            hooks = [part.register_forward_hook(note) for part in model.modules()]
            try:
                self.task.forward(rows)
            finally:
                for hook in hooks:
                    hook.remove()
        return found

    @cached_property
    def _dense(self) -> list[_Dense]:
        return self._layers(self._some(_PROBED))

    @property
    def _first(self) -> _Dense | None:
        """The dense layer that reads a whole row."""
        whole = (_PROBED, self.unrelated.inputs[0].numel())
        return self._dense[0] if self._dense and self._dense[0].inputs.shape == whole else None

    @property
    def classes(self) -> int | None:
        """How many there are, if each row has one and a dense layer scores them."""
        targets, last = self.unrelated.targets, self._dense[-1:]
        if targets.is_floating_point() or targets.numel() > len(targets) or not last:
            return None
        shape = last[0].outputs.shape
        return shape[1] if len(shape) == 2 and shape[1] > max(int(targets.max()), 1) else None

    @property
    def continuous(self) -> bool:
        """Whether inputs are numbers or pixels, and not tokens."""
        return self.unrelated.inputs.is_floating_point() or self.unrelated.inputs.ndim > 2

    def _gradient(self, model: nn.Module, rows: Rows, again: bool = False) -> Gradient:
        named = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        loss = self.task.loss(*self.task.forward(rows))
        found = torch.autograd.grad(
            loss, [*named.values()], create_graph=again, materialize_grads=True
        )
        return dict(zip(named, found, strict=True))

    def gradient(self, reading: Reading, rows: int) -> Gradient:
        """A missing scale is taken from the gradient of as many unrelated rows."""
        device = self.unrelated.inputs.device
        found = {
            n: torch.tensor(x).float().to(device) / -self.rate for n, x in reading.arrays.items()
        }
        if reading.to_scale:
            return found
        with self.task.loaded(self.task.initial()) as model:
            typical = self._gradient(model, self._some(min(rows, _PROBED)))
        return {n: found[n] * x.norm() / found[n].norm().clamp(1e-30) for n, x in typical.items()}

    def dense_inputs(self, gradient: Gradient) -> Tensor | None:
        """A unit that only one row has switched on gets a multiple of that row as its gradient.

        From Phong et al., "Privacy-Preserving Deep Learning via Additively Homomorphic Encryption".
        """
        return gradient[self._first.weight] if self._first and self.continuous else None

    def label_counts(self, gradient: Gradient, rows: int) -> Tensor | None:
        """The last bias's gradient is the model's mean chance of each class, less its share."""
        if not self.classes:
            return None
        last = self._dense[-1]
        excess = gradient[last.weight].sum(1) / last.inputs.sum(1).mean()
        excess = gradient[last.bias] if last.bias else excess
        shares = (last.outputs.softmax(1).mean(0) - excess).nan_to_num(0, 0, 0).clamp(1e-9)
        exact = rows * shares / shares.sum()
        counts = exact.floor().long()
        counts[(exact - counts).topk(rows - int(counts.sum())).indices] += 1
        return counts

    def inversion(self, gradient: Gradient, rows: int, steps: int) -> Tensor | None:
        """Rows whose gradient points the same way, as in Geiping et al., "Inverting Gradients".

        The search ends in a local minimum, so for a small batch it starts several times.
        """
        targets, counts = self._some(rows).targets, self.label_counts(gradient, rows)
        labelled = counts is not None or targets.is_floating_point()
        if not (steps and self.continuous and labelled and rows <= _MOST_INVERTED):
            return None
        if counts is not None:
            targets = torch.repeat_interleave(counts).reshape(targets.shape)
        with self.task.loaded(self.task.initial()) as model:
            for part in model.modules():
                if isinstance(part, _BatchNorm):
                    part.train(rows > 1)
            wanted = _flat({n: gradient[n] for n, x in model.named_parameters() if x.requires_grad})
            wanted, starts = nn.functional.normalize(wanted, dim=0), _STARTS if rows <= 8 else 1
            return torch.cat([self._search(model, wanted, targets, steps) for _ in range(starts)])

    def _search(self, model: nn.Module, wanted: Tensor, targets: Tensor, steps: int) -> Tensor:
        """Targets that are numbers are searched for too."""
        known, targets = self.unrelated.inputs.float(), targets.clone()
        mean, spread, low, high = known.mean(0), known.std(), known.min(), known.max()
        guess = mean + 0.1 * spread * torch.randn(len(targets), *mean.shape, device=mean.device)
        free = [x.requires_grad_() for x in (guess, targets) if x.is_floating_point()]
        optimizer = torch.optim.Adam(free, 0.5 * float(spread))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            found = _flat(self._gradient(model, Rows(guess, targets), again=True))
            loss = 1 - found @ wanted / found.norm().clamp(1e-30)
            if guess.ndim > 2:
                variation = sum(guess.diff(dim=axis).abs().mean().nan_to_num() for axis in (-1, -2))
                loss = loss + _SMOOTHNESS * variation / spread
            optimizer.zero_grad()
            loss.backward(inputs=free)
            optimizer.step()
            schedule.step()
            guess.data.clamp_(low, high)
        return guess.detach().flatten(1)

    def imprint(self) -> Arrays | None:
        """Weights that sort rows into bins, as in Fowl et al., "Robbing the Fed".

        Every unit of the first layer takes the same measurement, from its own threshold on, and
        gets the same gradient. Two neighbours then differ by the rows between their thresholds.
        """
        first = self._first
        if not (first and first.bias and self.continuous and len(self._dense) > 1):
            return None
        second, weights = self._dense[1], self.task.initial()
        if second.inputs.shape != first.outputs.shape:
            return None
        bins, inputs = first.outputs.shape[1], self._layers(self.unrelated)[0].inputs.cpu()
        direction = torch.randn(inputs.shape[1], generator=torch.Generator().manual_seed(0))
        direction *= _FAINT / (inputs @ direction).std()
        thresholds = (inputs @ direction).quantile(torch.arange(bins) / bins)
        thresholds[0] -= 10 * _FAINT
        column = torch.tensor(weights[second.weight][:, 0]).sign()
        chosen = {first.weight: direction.expand(bins, -1), first.bias: -thresholds}
        if len(self._dense) == 2 and (classes := self.classes):
            column = torch.tensor([1.0, -1.0]).repeat(classes)[:classes]
            strong = classes if classes < 4 else classes // 2
            column[:strong] -= column[:strong].mean()
            column[strong:] = _WEAK * (column[strong:] - column[strong:].mean())
            chosen |= {second.bias: torch.zeros(classes)} if second.bias else {}
        chosen[second.weight] = column[:, None].expand(-1, bins)
        return weights | {n: x.numpy().astype(weights[n].dtype) for n, x in chosen.items()}

    def imprinted_inputs(self, reading: Reading) -> Tensor:
        assert self._first
        units = torch.tensor(reading.arrays[self._first.weight])
        return units.diff(dim=0, append=torch.zeros_like(units[:1]))

    def losses(self, weights: Arrays, rows: Rows) -> Tensor:
        """Lower for training rows, as in Yeom et al., "Privacy Risk in Machine Learning"."""
        with self.task.loaded(weights), torch.no_grad():
            parts = (Rows(*part) for part in zip(*(x.split(_PROBED) for x in rows), strict=True))
            pairs = (pair for part in parts for pair in zip(*self.task.forward(part), strict=True))
            return torch.stack([self.task.loss(out[None], target[None]) for out, target in pairs])


def _flat(gradient: Gradient) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in gradient.values()])
