"""Judges what a trial computed, against sums taken in the clear."""

from collections.abc import Iterator

import numpy as np

from ...strategies._layout import Arrays, Tensor
from ._trial import Scene, Trial, loss


def identical(ours: Arrays, theirs: Arrays) -> bool:
    def bits(arrays: Arrays) -> list[object]:
        return [(name, x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()]

    return bits(ours) == bits(theirs)


def faults(trial: Trial, round_: int) -> Iterator[str]:
    """What is wrong with one round's result."""
    scene, before, after = trial.scenes[round_ - 1], trial.model(round_ - 1), trial.model(round_)
    said = trial.said(round_)
    why = f" ({said[0]})" if said else ""
    if trial.error and round_ >= trial.round:
        if round_ == max(trial.round, 1):
            yield f"the run ended with {trial.error!r}{why}"
        return
    if before is None or after is None:
        # The round after this one has the reason, unless the run ended in it.
        if not trial.error:
            yield f"no client got the model ({' '.join(trial.said(round_ + 1)[:1] or said[:1])})"
        return
    if not all(identical(after, other) for other in trial.models[round_].values()):
        yield "the clients' copies of the model differ"
    if round_ == len(trial.scenes) and len(trial.models[round_]) < trial.clients:
        yield f"not every client got the final model{why}"
    skipped = next((line for line in said if "(train) is skipped" in line), None)
    if len(scene.summed) < trial.terms.min_clients:
        if not identical(before, after):
            yield f"a sum of {len(scene.summed)} clients was opened"
        elif not skipped:
            yield "the round was skipped without saying so"
    elif skipped:
        if not scene.may_skip:
            yield f"the round was skipped ({skipped})"
    else:
        yield from _mean_faults(trial, round_, before, after)


def _mean_faults(trial: Trial, round_: int, before: Arrays, after: Arrays) -> Iterator[str]:
    scene = trial.scenes[round_ - 1]
    report = trial.result.train_metrics_clientapp.get(round_, {})
    wrong, example = 0, ""
    for tensor in trial.terms.layout.tensors:
        old, new = before[tensor.name], after[tensor.name]
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            yield f"{tensor.name} came back as {new.dtype}{list(new.shape)}"
            continue
        expected, allowed = _expectation(trial, scene, tensor, old.astype(np.float64))
        if trial.adam and not tensor.buffer and np.any(allowed):
            allowed = np.inf
        misses = np.flatnonzero(~((np.abs(new - expected) <= allowed) & np.isfinite(new)))
        wrong += len(misses)
        if len(misses) and not example:
            got, wanted = (np.ravel(x - old.astype(float))[misses[0]] for x in (new, expected))
            example = f"{tensor.name}[{misses[0]}] moved by {got:.9g} in place of {wanted:.9g}"
    clipped = float(np.sum(report.get("blindsum-clipped", 0)))
    if wrong > clipped and not trial.error:
        yield f"{wrong} value(s) miss the error bound, {clipped:.0f} count as clipped: {example}"


def _expectation(
    trial: Trial, scene: Scene, tensor: Tensor, old: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """The tensor after a clear round, and how far from that the scheme may be."""
    steps = {c: scene.updates[c][tensor.name].astype(float) for c in [*scene.summed, *scene.vanish]}
    total = sum(scene.weights[client] for client in scene.summed)
    expected = old + sum(scene.weights[c] / total * steps[c] for c in scene.summed)
    span = sum(scene.weights[c] / total * np.abs(x).max(initial=0) for c, x in steps.items())
    if not span:
        return expected, 0.0
    if tensor.exact:
        return expected, 0.5
    bound = trial.scheme.error_bound(trial.terms)
    # The model is rounded to its dtype on each client, and again after the step.
    rounding = 4 * float(np.finfo(tensor.dtype).eps) * (np.abs(old) + span)
    return expected, bound.relative * span + bound.absolute + rounding


def metric_faults(trial: Trial, round_: int) -> Iterator[str]:
    scene, result = trial.scenes[round_ - 1], trial.result
    wanted = np.average(
        [loss(client) for client in scene.summed], weights=[scene.weights[c] for c in scene.summed]
    )
    reports = {"training": result.train_metrics_clientapp}
    if trial.evaluate:
        reports["evaluation"] = result.evaluate_metrics_clientapp
    bound = trial.scheme.error_bound(trial.terms)
    for kind, by_round in reports.items():
        got = by_round.get(round_, {}).get("loss")
        if not isinstance(got, float) or not abs(got - wanted) <= 1e-6 + sum(bound):
            yield f"the mean {kind} loss is {got} in place of {wanted:.9g}"
