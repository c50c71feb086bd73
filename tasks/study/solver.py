"""Minimises a convex loss in few sums: by Newton's method, or by L-BFGS without a Hessian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .summable import Vector

# Newton's method ends when no coefficient of a scaled input moves further. It squares the error
# that is left. L-BFGS ends when the loss is about to fall by less.
_STEP, _FALL = 1e-5, 1e-7
_ALIASED = 1e-10  # The share of an input's variance that those before it leave unexplained.


class Point(NamedTuple):
    """`curvature` is the Hessian, or its diagonal."""

    loss: float
    gradient: Vector
    curvature: Vector


@dataclass(frozen=True)
class Solution:
    coefficients: Vector
    outcome: Literal["converged", "separated", "unfinished"]
    steps: int
    point: Point  # The last that was summed, with the penalty.
    free: NDArray[np.bool_]  # The other coefficients are aliased, and stay zero.


def _independent(hessian: Vector) -> NDArray[np.bool_]:
    """Gaussian elimination in the inputs' order, so the later of two equal columns goes."""
    rest, free = hessian.copy(), np.zeros(len(hessian), bool)
    for at in range(len(rest)):
        free[at] = rest[at, at] > _ALIASED * hessian[at, at]
        if free[at]:
            rest[at:, at:] -= np.outer(rest[at:, at], rest[at, at:] / rest[at, at])
    return free


def _newton(point: Point, free: NDArray[np.bool_]) -> Vector:
    direction = np.zeros(len(free))
    direction[free] = -np.linalg.solve(point.curvature[np.ix_(free, free)], point.gradient[free])
    return direction


def _quasi_newton(point: Point, history: list[tuple[Vector, Vector]]) -> Vector:
    """The two loops of L-BFGS, scaled by the Hessian's diagonal."""
    direction, shares, inverse = -point.gradient, [], 1 / np.maximum(point.curvature, 1e-12)
    for step, change in reversed(history):
        shares.append(step @ direction / (step @ change))
        direction = direction - shares[-1] * change
    direction = direction * inverse
    for step, change in history[-1:]:
        direction *= step @ change / (change @ (inverse * change))
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - change @ direction / (step @ change)) * step
    return direction


def minimise(
    evaluate: Callable[[Vector], Point],
    start: Vector,
    rounds: int,
    on_step: Callable[[Vector], object],
) -> Solution:
    """Each of at most `rounds` steps calls `evaluate` once, and then `on_step` with its result."""
    here, point, history = start, evaluate(start), list[tuple[Vector, Vector]]()
    exact = point.curvature.ndim == 2
    free = _independent(point.curvature) if exact else np.ones(len(start), bool)
    direction, steps = None, 1
    while True:
        outcome = None
        if direction is None:
            try:
                direction = _newton(point, free) if exact else _quasi_newton(point, history)
            except np.linalg.LinAlgError:  # Some rows' probabilities have reached 0 and 1.
                direction, outcome = np.zeros(len(here)), "separated"
            fall, length = -point.gradient @ direction, np.abs(direction).max()
            if outcome or (fall < _FALL and length > 0.1):
                outcome = "separated"  # The loss has levelled off, and the steps have not.
            elif length < _STEP if exact else fall < _FALL:
                outcome = "converged"
        on_step(there := here + direction)
        if outcome or steps == rounds:
            return Solution(there, outcome or "unfinished", steps, point, free)
        new, steps = evaluate(there), steps + 1
        if (rise := new.loss - point.loss) > 1e-10 * (1 + abs(point.loss)):
            slope = point.gradient @ direction  # Go back to the lowest point of a parabola.
            direction = direction * np.clip(-slope / (2 * (rise - slope)), 0.1, 0.5)
            continue
        if direction @ (change := new.gradient - point.gradient) > 0:
            history.append((direction, change))
        here, point, direction = there, new, None
