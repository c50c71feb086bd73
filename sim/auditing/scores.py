"""How close a method came to the truth, beside what unrelated data scores."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_CLOSE = 0.01  # A recovered row's squared error, at most, as a share of the data's variance.


class Score(NamedTuple):
    recovered: float
    floor: float
    psnr: float | None = None
    floor_psnr: float | None = None


class Matches(NamedTuple):
    """For each original, the guess that is closest to it."""

    guesses: Tensor
    recovered: Tensor
    psnr: Tensor


def match(originals: Tensor, guesses: Tensor, unrelated: Tensor) -> Matches:
    """A guess may be off by a factor, and an image also by its brightness."""
    rows, guesses, unrelated = (
        x.flatten(1).cpu().double() for x in (originals, guesses, unrelated)
    )
    if originals.ndim > 2:
        rows, guesses = (x - x.mean(1, keepdim=True) for x in (rows, guesses))
    guesses = nn.functional.normalize(guesses.nan_to_num(0, 0, 0), eps=1e-300)
    products = rows @ guesses.T
    best = products.abs().argmax(1)
    fitted = guesses[best] * products.gather(1, best[:, None])
    errors = (rows - fitted).square().mean(1)
    psnr = (
        -10 * (errors / (unrelated.max() - unrelated.min()) ** 2).nan_to_num().clamp(1e-10).log10()
    )
    close = errors <= _CLOSE * unrelated.var(0).mean()
    return Matches(fitted.reshape(originals.shape), close, psnr)


def of_inputs(originals: Tensor, guesses: Tensor, unrelated: Tensor) -> Score:
    """The floor is that of as many unrelated rows as there were guesses."""
    found, floor = (match(originals, x, unrelated) for x in (guesses, unrelated[: len(guesses)]))
    figures = found.recovered, floor.recovered, found.psnr, floor.psnr
    return Score(*(float(x.double().mean()) for x in figures))


def of_labels(labels: Tensor, counts: Tensor, unrelated: Tensor) -> Score:
    """How much of the error is gone that a guess from the classes' frequencies would make."""

    def counted(some: Tensor) -> Tensor:
        return some.flatten().cpu().long().bincount(minlength=len(counts)) * len(labels) / len(some)

    def gain(guess: Tensor) -> float:
        before, after = ((x - counted(labels)).abs().sum() for x in (counted(unrelated), guess))
        return max(0.0, float(1 - after / before)) if before else 0.0

    floors = [gain(counted(some)) for some in unrelated.split(len(labels))[:100]]
    return Score(gain(counts.cpu()), sum(floors) / len(floors))


def of_membership(members: Tensor, others: Tensor) -> Score:
    """2 AUC - 1 of the losses. The floor compares two halves of the rows that nobody trained on."""

    def advantage(low: Tensor, high: Tensor) -> float:
        return float(torch.sign(high[:, None] - low).nan_to_num().mean().nan_to_num())

    return Score(max(advantage(members, others), 0.0), abs(advantage(others[::2], others[1::2])))
