"""The server's side of a study once the sites agree: the fit, its table and its scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..interface import Arrays
from .agreement import Agreement
from .questions import Derivatives, Scores, Total
from .regression import Regression
from .solver import Point, Solution, minimise
from .summable import Vector

MOST_COEFFICIENTS = 2000
_MOST_HESSIAN = 40_000  # Distinct values. A larger one costs more than the steps that it saves.
_FAILURES = {
    "unfinished": "The fit has NOT converged in {steps} round(s). Raise rounds.",
    "separated": "The fit has NOT converged: the inputs separate some classes, so the best "
    "coefficients are infinite. Raise task.penalty.",
}


@dataclass(frozen=True, repr=False)
class Findings:
    title: str
    arrays: Arrays  # The model, with its encoding.
    coefficients: pd.DataFrame
    scores: dict[str, float]
    converged: bool
    verdict: str  # On convergence.
    notes: list[str]


def analyse(
    agreement: Agreement, total: Total, on_step: Callable[[Scores], object] = lambda _: None
) -> Findings:
    """`on_step` gets the question that would score each step's model."""
    study, inputs, model = agreement.study, agreement.inputs, Regression(agreement.inputs)
    strength = float(not model.linear) if study.penalty is None else study.penalty
    penalty, exact = strength * model.penalty(), model.hessian_size <= _MOST_HESSIAN

    def evaluate(at: Vector) -> Point:
        sums = total(Derivatives(inputs, at.tolist(), exact))
        loss, gradient, rest = np.split(sums, [1, 1 + model.size])
        curvature = model.hessian(rest) + penalty if exact else rest + np.diag(penalty)
        return Point(loss[0] + at @ penalty @ at / 2, gradient + penalty @ at, curvature)

    start = np.zeros(model.shape)
    if not model.linear:  # The best model with no inputs.
        first, *others = (count.training for count in agreement.classes.values())
        start[:, 0] = np.log(np.divide(others, first))
    found = minimise(
        evaluate, start.ravel(), study.rounds, lambda at: on_step(Scores(inputs, at.tolist()))
    )
    scores = model.scores(total(Scores(inputs, found.coefficients.tolist())))
    failure = _FAILURES.get(found.outcome, "").format(steps=found.steps)
    encoding = replace(agreement.described(model.encoding), warning=failure)
    table = _coefficients(agreement, model, found, penalty, exact and not failure)
    title = f"{model.name.capitalize()} of {study.columns.label!r}"
    title += f", against the class {agreement.class_names[0]!r}" if agreement.classes else ""
    return Findings(
        title,
        model.arrays(found.coefficients) | {"encoding": encoding.to_array()},
        table,
        scores,
        not failure,
        failure or f"The {model.name} converged in {found.steps} rounds.",
        [*_notes(agreement, found, strength, exact), *agreement.notes()],
    )


def _notes(agreement: Agreement, found: Solution, strength: float, exact: bool) -> Iterator[str]:
    if strength:
        yield (
            f"task.penalty={strength:g} shrinks the coefficients, so their intervals are "
            "approximate and they have no p-values. task.penalty=0 gives maximum likelihood."
        )
    if not exact:
        yield "The model is too wide to sum its Hessian, so it has no standard errors."
    if not found.free.all():
        yield "An input that follows from those above it has no coefficient."
    if group := agreement.study.columns.group:
        yield f"The standard errors take rows with the same {group!r} for independent."


def _coefficients(
    agreement: Agreement, model: Regression, found: Solution, penalty: Vector, errors: bool
) -> pd.DataFrame:
    """Wald's 95% intervals, from Student's distribution for a linear model."""
    from scipy.special import stdtr, stdtrit  # Only the server has SciPy.

    free, at = np.ix_(found.free, found.free), found.coefficients
    freedom = agreement.rows.training - found.free.sum() if model.linear else np.inf
    covariance = None
    if errors and freedom > 0:
        covariance = np.zeros_like(penalty)
        covariance[free] = np.linalg.inv(found.point.curvature[free])
        if model.linear:
            covariance *= max(2 * found.point.loss - at @ penalty @ at, 0) / freedom
    estimate, error = (np.where(found.free, x, np.nan) for x in model.unscaled(at, covariance))
    margin = error * stdtrit(freedom, 0.975)
    with np.errstate(all="ignore"):
        chance, ratio = 2 * stdtr(freedom, -np.abs(estimate / error)), np.exp(estimate)
    terms = [(name, *term) for name in agreement.class_names[1:] or [""] for term in model.terms()]
    table = pd.DataFrame(terms, columns=["class", "column", "value", "reference"]).assign(
        coefficient=estimate,
        standard_error=error,
        low=estimate - margin,
        high=estimate + margin,
        p_value=np.nan if penalty.any() else chance,
    )
    if model.linear:
        return table.drop(columns="class")
    return table.assign(odds_ratio=np.where(table["column"] == "(intercept)", np.nan, ratio))
