"""The kinds of experiment that are runs of `blindsum run`."""

import json
import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from ...tasks.datasets import data_folder, reading
from ..cost import Accelerator, Figures, Network
from ..records import Run, checked_rounds, make_folder, write_whole
from ..reporting import MEASURED, PROJECTED, estimate
from . import curves
from .experiment import Case
from .rounds import costs
from .store import Result, Store

# What a case says about a run's figures. The rest are the run's own settings.
_VIEW = ("network", "accelerator", "subtask", "rows")
_KEPT = (
    *("accuracy", "best_accuracy", "loss", "train_loss", "rounds", "clients"),
    *("upload_bytes", "process_cpu", "process_wall"),
)
_CREDIT = "vertical/default_credit_hetero_{}.csv.gz"


def _settings(case: Case) -> Case:
    return {key: value for key, value in case.items() if key not in _VIEW}


def _run(store: Store, case: Case) -> tuple[Run, list[Figures], Result]:
    run, spent = store.run(_settings(case))
    card = Accelerator.load(case["accelerator"]) if case.get("accelerator") else None
    rows = checked_rounds(run)
    cost = estimate(run, rows, Network.load(case.get("network", "wan40")), accelerator=card)
    result = costs(run, run["source"]["seconds"], run["clients"])
    result.add(PROJECTED, {"total_time": cost["seconds"], "round": cost["round_seconds"]["total"]})
    result.add(MEASURED, spent, "process_")
    result.notes += filter(None, [run["remark"]])
    return run, rows, result


def training(store: Store, case: Case) -> Result:
    """A run, whose curve is saved in the form that the project keeps, or else a kept curve."""
    settings = _settings(case)
    if store.kept_curves:
        if not (curve := curves.find(settings)):
            return Result(notes=[f"No curve is kept for {curves.name_of(settings)}."])
        notes = [
            *filter(None, [curve.remark]),
            "The curves and times are those that the project keeps.",
        ]
        return Result(notes=notes, curve=curve.points).add(MEASURED, curve.figures)
    run, rows, result = _run(store, case)
    for row in rows:
        scores = {"accuracy": row["accuracy"], **row["metrics"]}
        scores["train_loss"] = row["train_metrics"].get("loss")
        known = {name: round(score, 5) for name, score in scores.items() if score is not None}
        result.curve.append({"round": row["round"], **known, "source": run["source"]["accuracy"]})
    losses = [p["train_loss"] for p in result.curve if {"accuracy", "train_loss"} <= p.keys()]
    scores = {name: run[name] for name in ("accuracy", "best_accuracy")} | run["metrics"]
    result.add(run["source"]["accuracy"], scores | {"train_loss": min(losses, default=None)})
    counts = {"rounds": run["completed_rounds"], "clients": run["clients"]}
    result.add(MEASURED, counts | {"train": run["seconds"]["train"]})
    command = shlex.join(["blindsum", "run", *map(_override, settings.items())])
    figures = {
        k: v.number for k, v in result.figures.items() if k in _KEPT and v.source == MEASURED
    }
    facts = run["hardware"], run["versions"], run["remark"]
    curve = curves.Curve(command, settings, *facts, figures, result.curve)
    write_whole(run.folder / f"{curves.name_of(settings)}.curve.json", curve.to_bytes())
    return result


def _override(setting: tuple[str, Any]) -> str:
    key, value = setting
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"


def application(store: Store, case: Case) -> Result:
    """One of FLASH's applications on the first `rows` of the credit table."""
    files = _credit(store, case["rows"], case["task"] == "horizontal_logreg")
    _, rows, result = _run(store, case | files)
    # A learner's intersection is part of its set-up, which its first round leaves out.
    first, name = rows[0], case.get("subtask")
    spent = first["subtasks"].get(name) if name else first["seconds"]["round"]
    result.add(MEASURED, {"subtask": spent or None})
    if not files:
        result.notes.append(f"The credit table is not at $BLINDSUM_DATA/{_CREDIT.format('*')}.")
    return result


def _credit(store: Store, rows: int, joined: bool) -> dict[str, Any]:
    """A task's settings for the table's first rows, or none if the table is absent."""
    sources = {role: data_folder() / _CREDIT.format(role) for role in ("guest", "host")}
    if not all(path.is_file() for path in sources.values()):
        return {}
    frames = {}
    for role, path in sources.items():
        with reading(path):
            frames[role] = pd.read_csv(path, dtype=str).set_index("id")
    first = frames["guest"].index[:rows]
    frames = {role: frame[frame.index.isin(first)] for role, frame in frames.items()}
    if joined:
        frames = {"path": frames["guest"].join(frames["host"], how="inner", rsuffix="_host")}
    make_folder(folder := Path(store.root, "data").absolute())
    files = {role: folder / f"credit-{len(first)}-{role}.csv" for role in frames}
    for role, frame in frames.items():
        write_whole(files[role], frame.to_csv(index=not joined).encode())
    return {f"task.{role}": str(path) for role, path in files.items()}
