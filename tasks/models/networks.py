"""Each paper's network, and the layers that prepare its input."""

import torch
from torch import Tensor, nn

from .gru import gru_on_symbols


def mlp(inputs: int, hidden: int | None, classes: int, bias: bool = True) -> nn.Module:
    if hidden is None:  # Softmax regression.
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, classes, bias))
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, hidden, bias), nn.ReLU(), nn.Linear(hidden, classes, bias)
    )


class Pixels(nn.Module):
    """Scales bytes a batch at a time, so that a data set takes a quarter of the memory."""

    def __init__(self, zero: float, unit: float) -> None:
        super().__init__()
        self.zero, self.unit = zero, unit

    def forward(self, images: Tensor) -> Tensor:
        # Convolutions run faster with the channels last.
        return (images.to(torch.float32, memory_format=torch.channels_last) - self.zero) / self.unit


class Augment(nn.Module):
    """In training, shifts each image by up to a tenth of its side and mirrors half of them."""

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        count, side, device = len(images), images.shape[-1], images.device
        shifts = torch.randint(-(side // 10), side // 10 + 1, (2, count, 1), device=device)
        rows, columns = (torch.arange(side, device=device) + shifts).clamp(0, side - 1)
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
        each = torch.arange(count, device=device)[:, None, None]
        return images[each, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _cifar_input(augment: bool) -> nn.Module:
    return nn.Sequential(Augment() if augment else nn.Identity(), Pixels(120, 64))


def _normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            _normalised(inputs, outputs, 3, stride), nn.ReLU(), _normalised(outputs, outputs, 3)
        )
        self.shortcut = _normalised(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def resnet20(augment: bool) -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        _cifar_input(augment),
        _normalised(3, 16, 3),
        nn.ReLU(),
        *map(_Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def _stage(inputs: int, middle: int, outputs: int, padding: int, dropout: bool) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, middle, 3, padding=padding),
        nn.ReLU(),
        nn.Conv2d(middle, outputs, 3),
        nn.MaxPool2d(2),  # It commutes with ReLU, which then has a quarter of the work.
        nn.ReLU(),
        nn.Dropout(0.25 * dropout),
    )


def _head(inputs: int, hidden: int, classes: int, dropout: bool) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(inputs, hidden),
        nn.ReLU(),
        nn.Dropout(0.5 * dropout),
        nn.Linear(hidden, classes),
    )


def _initialised(model: nn.Module, he: bool) -> nn.Module:
    """torch's own weights shrink the signal in each layer, and those of He et al. keep it."""
    *hidden, _ = (part for part in model.modules() if isinstance(part, nn.Conv2d | nn.Linear))
    for layer in hidden if he else ():
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.get_parameter("bias"))
    return model


def alexnet(augment: bool, dropout: bool = True, he: bool = False) -> nn.Module:
    """The four-convolution network that BatchCrypt's paper calls AlexNet."""
    stages = _stage(3, 32, 32, 1, dropout), _stage(32, 64, 64, 1, dropout)
    model = nn.Sequential(_cifar_input(augment), *stages, _head(2304, 512, 10, dropout))
    return _initialised(model, he)


def femnist_cnn(dropout: bool = True, he: bool = False) -> nn.Module:
    # The files have 255 for paper. The network sees 0 there, and 1 for ink.
    layers = Pixels(255, -255), _stage(1, 32, 64, 0, dropout), _head(9216, 128, 62, dropout)
    return _initialised(nn.Sequential(*layers), he)


class NextCharacter(nn.Module):
    """In training it reads a row as pieces of `window` symbols, which run side by side."""

    def __init__(
        self,
        cell: type[nn.GRU | nn.LSTM],
        symbols: int,
        width: int,
        hidden: int,
        window: int | None = None,
    ) -> None:
        super().__init__()
        self.window = window
        self.embedding = nn.Embedding(symbols, width)
        self.cell = cell(width, hidden, batch_first=True)
        self.output = nn.Linear(hidden, symbols)

    def forward(self, symbols: Tensor) -> Tensor:
        pieces = symbols.long().reshape(-1, (self.training and self.window) or symbols.shape[1])
        if isinstance(self.cell, nn.GRU) and symbols.is_cpu:
            states = gru_on_symbols(self.cell, self.embedding.weight, pieces)
        else:
            states = self.cell(self.embedding(pieces))[0]
        return self.output(states).reshape(*symbols.shape, -1)


class Sentiment(nn.Module):
    """Falkor's BiLSTM. A row is indices into `vectors`, followed by zeros."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)
        # Two one-way layers on padded rows take torch's fused path, which packed rows do not.
        self.onward, self.backward = (nn.LSTM(vectors.shape[1], 100) for _ in range(2))
        for layer in (self.onward, self.backward):
            nn.init.zeros_(layer.get_parameter("bias_hh_l0")).requires_grad_(False)
        self.head = nn.Sequential(nn.Linear(200, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, words: Tensor) -> Tensor:
        last = ((words > 0).sum(1) - 1).clamp(min=0)
        steps = torch.arange(int(last.max()) + 1, device=words.device)[:, None]
        each = torch.arange(len(words), device=words.device)
        ends = [
            layer(self.vectors[words[each, places]])[0][last, each]
            for layer, places in ((self.onward, steps), (self.backward, (last - steps).clamp(0)))
        ]
        return self.head(torch.cat(ends, 1)).squeeze(1)
