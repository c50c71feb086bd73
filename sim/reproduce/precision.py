"""The kind of experiment that holds a scheme's mean of real updates against the clear one."""

import re
from pathlib import Path
from typing import Any

import loky
import numpy as np

from ...strategies.interface import PublicParameters
from ...strategies.model import Layout
from ...strategies.protocol import registry
from ..config import Plan, compose
from ..engine import secure_mean
from ..reporting import MEASURED
from .experiment import Case
from .store import Result, Store

_STATUS = Path("/proc/self/status")


def mean(store: Store, case: Case) -> Result:
    """A task's first round. Errors are shares of each tensor's range, as a scheme's bound is."""
    config = compose([], case)

    def work() -> dict[str, float | None]:
        plan = Plan.of(config)
        task, clients = plan.rehearsal(), config["clients"]
        initial = task.initial()
        trained = [task.train(initial, client, 1) for client in range(clients)]
        weights = [each.weight for each in trained]
        # In float64, so that the result's own rounding is not taken for the scheme's error.
        updates = [
            {name: each.arrays[name].astype(float) - initial[name] for name in initial}
            for each in trained
        ]
        spec = registry.describe(plan.scheme)
        with loky.ProcessPoolExecutor(1) as process:
            found, peak = process.submit(_alone, updates, spec, weights, config).result()
        errors, shares = [], []
        for name in initial:
            rows = np.array([update[name].reshape(-1) for update in updates])
            errors.append(np.abs(found[name].reshape(-1) - np.average(rows, 0, weights)))
            shares.append(errors[-1] / (np.average(np.abs(rows).max(1), 0, weights) or 1))
        share = np.concatenate(shares)
        bound = plan.scheme.error_bound(PublicParameters(Layout.of(updates[0]), clients))
        return {
            "absolute_error": np.concatenate(errors).max(),
            "relative_error": share.max(),
            "rms_error": np.sqrt(np.mean(share**2)),
            "error_bound": bound.relative,
            "peak_bytes": peak,
        }

    return Result().add(MEASURED, store.measure(f"mean-{case['scheme']}", config, work))


def _alone(updates: Any, spec: Any, weights: Any, config: Any) -> tuple[Any, int | None]:
    """The mean, and on Linux this process's peak memory. `getrusage` would count its parent's."""
    settings = {name: config[name] for name in ("seed", "insecure")}
    value = secure_mean(updates, spec, weights, **settings).value
    peak = _STATUS.exists() and re.search(r"VmHWM:\s*(\d+) kB", _STATUS.read_text("utf-8"))
    return value, int(peak[1]) * 1024 if peak else None
