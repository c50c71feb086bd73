"""The tables of a report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...strategies._scheme import ThreatModel
from .._network import Network
from .._records import Run
from .._table import money, seconds, size
from ._formats import Cell, Column, Table
from ._groups import Group, Interval

Estimates = Mapping[Path, Mapping[str, Any]]
_STAGES = ("train", "encrypt", "aggregate", "decrypt", "round")
_INTERVALS = "Means over seeds, ± the half-width of a 95% confidence interval."


def _label(group: Group) -> str:
    return group.label + " !" * bool(group.runs[0]["insecure"])


def results(name: str, task: str, groups: Sequence[Group]) -> Table:
    scores = list(dict.fromkeys(key for group in groups for key in group.runs[0]["metrics"]))
    columns = [
        Column("scheme", "scheme"),
        Column("seeds", "seeds"),
        Column("accuracy", "accuracy", "{:.2%}".format),
        *(Column(key, f"metrics.{key}", "{:.4g}".format) for key in scores),
        Column("up", "upload_bytes", size),
        Column("down", "download_bytes", size),
        *(Column(stage, f"seconds.{stage}", seconds) for stage in _STAGES),
        Column("bytes and times", "source"),
        Column("scores", "score_source"),
    ]
    rows: list[list[Cell]] = [
        [
            _label(group),
            str(len(group.runs)),
            Interval.of(run["accuracy"] for run in group.runs),
            *(Interval.of(run["metrics"].get(key) for run in group.runs) for key in scores),
            *(
                Interval.of(run[key] for run in group.runs)
                for key in ("upload_bytes", "download_bytes")
            ),
            *(Interval.of(run["seconds"].get(stage) for run in group.runs) for stage in _STAGES),
            group.runs[0]["source"]["seconds"],
            group.runs[0]["source"]["accuracy"],
        ]
        for group in groups
    ]
    remarks = {run["remark"]: None for group in groups for run in group.runs if run.get("remark")}
    notes = [
        f"{_INTERVALS} Bytes and times are for one client in one round, and aggregate is the "
        "server's. round is all online compute, with no network. ! marks a run that breaks a rule.",
        *remarks,
    ]
    return Table(name, f"Results on {task}", columns, rows, notes)


def costs(
    name: str, groups: Sequence[Group], estimates: Estimates, network: Network, target: float | None
) -> Table:
    figures = [
        Column("rounds", "rounds", "{:.4g}".format),
        Column("time", "seconds", seconds),
        Column("traffic", "traffic_bytes", size),
        Column("machines", "machine_usd", money),
        Column("egress", "egress_usd", money),
        Column("total", "usd", money),
    ]
    rows: list[list[Cell]] = []
    for group in groups:
        reached = [e for run in group.runs if (e := estimates[run.folder])["rounds"]]
        cells = [Interval.of(each[column.key] for each in reached) for column in figures]
        rows.append([_label(group), f"{len(reached)} of {len(group.runs)}", *cells, "projected"])
    goal = f"until {target:.1%} accuracy" if target else "of the whole run"
    columns = [
        Column("scheme", "scheme"),
        Column("seeds", "seeds"),
        *figures,
        Column("source", "source"),
    ]
    only = " Only seeds that reach the target count." * bool(target)
    notes = [f"{_INTERVALS}{only} Set-up is left out. Prices: {network.prices}."]
    return Table(name, f"Cost {goal} on {network.name}", columns, rows, notes)


def threats(runs: Mapping[str, Run]) -> Table:
    rows = {}
    for run in runs.values():
        model = ThreatModel(**run["threat_model"])
        cells = [run["scheme"], model.server_sees, model.keys, model.model, model.collusion]
        cells += [" • ".join(model.leaks), model.assumption, "; ".join(run["insecure"]) or "none"]
        rows[tuple(cells)] = cells
    titles = ("scheme", "the server sees", "keys", "who has the model", "collusion", "also leaks")
    columns = [Column(t, t.replace(" ", "_")) for t in (*titles, "assumes", "rules broken")]
    return Table("threats", "Threat models", columns, list(rows.values()))


def inventory(runs: Mapping[str, Run]) -> Table:
    keys = ("status", "task", "scheme", "clients", "completed_rounds", "seed")
    columns = [Column(key.replace("_", " "), key) for key in ("run", *keys, "hardware", "error")]
    rows: list[list[Cell]] = [
        [
            name,
            *(str(run[key]) for key in keys),
            "{cpu}, {cores} cores, {device}".format(**run["hardware"]),
            run.get("error", ""),
        ]
        for name, run in runs.items()
    ]
    return Table("runs", "Runs", columns, rows, ["Only finished runs count in the other tables."])
