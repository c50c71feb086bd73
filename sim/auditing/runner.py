"""An audit, from its settings to its folder."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec.structs import asdict
from safetensors.numpy import load_file

from ...crypto.common import ConfigError, on_device
from ...strategies.common import check_whole
from ...strategies.protocol import registry
from ..common import say
from ..config import Plan, compose, is_study
from ..records import AUDIT, MODEL, PICTURE, Run, write_audit, write_whole
from ..runners import configure, execute_all
from .recording import check_recordable

_ONE_BATCH = {"batch_size": 8, "steps": 1}


class Audit(list[dict[str, Any]]):
    """The entries of `audit.json`.

    Attributes:
        folder: Where that file, `audit.png` and the runs lie.
        runs: Each scheme's whole run, as `compare` gives them.
    """

    folder: Path
    runs: dict[str, Run]


def _one_batch(plan: Plan, given: set[str]) -> Plan:
    """The audited round's training. Under `privacy=row` it must stay as the noise expects it."""
    task, kept = copy.copy(plan.config["task"]), given | {"task.steps" * ("task.epochs" in given)}
    if plan.config["privacy"].get("unit") != "row":
        task |= {k: x for k, x in _ONE_BATCH.items() if k in task and f"task.{k}" not in kept}
    return replace(plan, config=plan.config | {"task": task})


def _keys(overrides: Sequence[str], settings: Mapping[str, Any]) -> set[str]:
    task = settings.get("task")
    nested = [f"task.{key}" for key in task] if isinstance(task, Mapping) else []
    return {text.lstrip("+").partition("=")[0] for text in [*overrides, *settings, *nested]}


def audit(
    *overrides: str,
    schemes: Sequence[registry.Spec] | None = None,
    inversion_steps: int = 500,
    **settings: Any,
) -> Audit:
    """Find what each party of a simulated run can recover, as `blindsum audit` does.

    The audited round is one step on 8 rows, unless `task.batch_size`, `task.steps` or
    `task.epochs` is among the arguments. The other arguments are `compare`'s.

    Args:
        schemes: By default `plain`, `flashe` and `committee`. Under `privacy`, `quantized` takes
            the place of `plain`.
        inversion_steps: Of cosine inversion. With 0 it is left out.

    Returns:
        A list with a dict for each scheme, view and method. It has the attributes `folder` and
        `runs`.

    Raises:
        ValueError: The input is bad. The message names the cause.
    """
    check_whole("inversion_steps", inversion_steps, 0)
    given, own = _keys(overrides, settings), ("scheme.", "scheme=")
    config = compose(
        [text for text in overrides if not text.startswith(own)],
        {key: value for key, value in settings.items() if not f"{key}=".startswith(own)},
    )
    check_recordable(config)
    taken = Path(str(config["out"]), AUDIT)
    if config["out"] is not None and not config["resume"] and taken.exists():
        raise ConfigError(f"{taken} exists already. Choose another out=DIR.")
    if schemes is None:
        schemes = ["quantized" if config["privacy"].get("unit") else "plain", "flashe", "committee"]
    solver = {"task.solver": "sgd"} if is_study(config) else {}
    configs = configure(overrides, schemes, settings | solver)

    from .auditor import Auditor  # It imports torch, which a mistake should not have to wait for.
    from .picture import draw

    with on_device(config["device"]):
        plans = {label: _one_batch(Plan.of(each), given) for label, each in configs.items()}
        auditor = Auditor(next(iter(plans.values())).task(), inversion_steps)
        for label, plan in plans.items():
            say(f"{label}: auditing one round")
            auditor.audit(label, plan)
    runs = execute_all(configs)
    for label, run in runs.items():
        auditor.membership(label, load_file(run.folder / MODEL))
    entries = sorted(
        auditor.entries, key=lambda entry: (entry.outside_threat_model, [*runs].index(entry.scheme))
    )
    result = Audit(map(asdict, entries))
    result.folder, result.runs = next(iter(runs.values())).folder.parent, runs
    if strips := list(auditor.strips()):
        write_whole(result.folder / PICTURE, draw(strips))
    write_audit(result.folder, entries)
    return result
