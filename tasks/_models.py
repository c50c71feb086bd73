"""The networks of the built-in tasks."""

from torch import nn


def mlp(inputs: int, hidden: int, classes: int, bias: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, hidden, bias), nn.ReLU(), nn.Linear(hidden, classes, bias)
    )
