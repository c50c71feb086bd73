"""The tables that `run`, `compare` and `cost` print, with a row for each run or its seeds."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ..cost import STAGES, Accelerator, Network
from ..records import Run, checked_rounds
from . import privacy_figures
from .cost_estimate import estimate
from .formats import show
from .groups import Group, settings_of
from .report_tables import BYTES, INTERVALS, TOTALS, legend, time_column
from .table import Cell, Column, Table, cell_text
from .units import percent, seconds

_ALWAYS = ("train", "encrypt", "aggregate", "decrypt", "round")
_SOMETIMES = ("helpers", "offline", "server_offline")
_FACTS = {
    "task": "{}",
    "parameters": "{:,} parameters",
    "clients": "{} clients",
    "rounds": "{} rounds",
}


def _pooled(runs: Mapping[str, Run]) -> list[Group]:
    """Finished runs that differ only in their seed share a row. Rows keep the order of `runs`."""
    pools: dict[object, dict[str, Run]] = {}
    for label, run in runs.items():
        pool = pools.setdefault(run["status"] == "finished" and settings_of(run), {})
        if run["status"] != "finished" or any(x["seed"] == run["seed"] for x in pool.values()):
            pool = pools[label] = {}
        pool[label] = run
    return [Group(_row_name([*pool]), [*pool.values()]) for pool in pools.values() if pool]


def _row_name(labels: list[str]) -> str:
    """A sweep's folder, such as clients=4,scheme=ckks,seed=0, reads as: ckks clients=4."""
    parts = [x for x in labels[0].split(",") if len(labels) == 1 or not x.startswith("seed=")]
    if not all("=" in part for part in parts[1:]):
        return ",".join(parts)
    parts.sort(key=lambda part: "=" in part and not part.startswith("scheme="))
    return " ".join(parts).removeprefix("scheme=") or "all seeds"


def _warnings(groups: Sequence[Group]) -> Iterator[str]:
    """What no table of these runs may leave unsaid. Each broken rule is named once."""
    breakers: dict[str, dict[str, str]] = {}  # By rules: each group's scheme.
    for group in groups:
        if (run := group.runs[0])["status"] != "finished":
            rounds, error = run["completed_rounds"], run.get("error", "")
            yield f"{group.name}: {run['status']} after {rounds} rounds. {error}".rstrip()
        if group.rules_broken:
            breakers.setdefault(group.rules_broken, {})[group.name] = group.scheme
    for rules, found in breakers.items():
        names = [*found] if len(found) < 3 else [*dict.fromkeys(found.values())]
        yield f"! {' and '.join(names)} break{'s' * (len(names) == 1)} {rules}."


def _remarks(group: Group) -> Iterator[str]:
    if skipped := sum(run["skipped_rounds"] for run in group.runs):
        yield f"{group.name}: {skipped} round(s) were skipped."
    if clipped := sum(run["clipped"] or 0 for run in group.runs):
        yield f"{group.name}: {clipped:,} values were clipped."
    yield from (run["remark"] for run in group.runs if run["remark"])


def _score(group: Group) -> Cell:
    """The accuracy, or else the task's first score by name."""
    metrics = list(group.runs[0]["metrics"])
    if (accuracy := group.value("accuracy")) or not metrics:
        return accuracy
    return cell_text(group.value(f"metrics.{metrics[0]}"), lambda x: f"{metrics[0]} {x:.4g}")


def _results(groups: Sequence[Group]) -> tuple[Table, Table]:
    """What each scheme costs and shows, and where its time goes."""
    runs = [run for group in groups for run in group.runs]
    extra = [s for s in _SOMETIMES if any(r["seconds"].get(s, 0) >= 1e-3 for r in runs)]
    costs, times = [*BYTES, time_column("round")], [*map(time_column, [*_ALWAYS[:-1], *extra])]
    rows, private = [], privacy_figures.columns(runs)
    for group in groups:
        sees = group.runs[0]["threat_model"]["server_sees"]
        spent = privacy_figures.cells(group.runs[0], private)
        rows.append([group.label, _score(group), *spent, *group.values(costs), sees])
    notes = [legend(rows), *[INTERVALS] * (len(runs) > len(groups)), *privacy_figures.notes(runs)]
    notes += [*_warnings(groups), *(remark for group in groups for remark in _remarks(group))]
    facts = [
        re.sub(r"^(1 \w+)s$", r"\1", text.format(values.pop()))
        for key, text in _FACTS.items()
        if len(values := {run[key] for run in runs}) == 1
    ]
    columns = [Column("scheme"), Column("accuracy", "{:.2%}"), *private, *costs]
    columns.append(Column("the server sees"))
    stages = [[group.label, *group.values(times)] for group in groups]
    return (
        Table(", ".join(facts), columns, rows),
        Table("Time in a round", [Column("scheme"), *times], stages, [*dict.fromkeys(notes)]),
    )


def _other_calls(runs: Mapping[str, Run]) -> Table:
    times = [time_column(stage) for stage in _ALWAYS]
    rows: list[list[Cell]] = [
        [label, *(calls[x.name] for x in BYTES), *(calls["seconds"].get(x) for x in _ALWAYS)]
        for label, run in runs.items()
        if (calls := run.get("other_calls"))
    ]
    columns = [Column("scheme"), *BYTES, Column("the app", seconds), *times[1:]]
    return Table("Evaluations and queries add this to each round", columns, rows)


def show_runs(runs: Mapping[str, Run]) -> None:
    """The results, and the task's own scores, such as AUROC, if it has any."""
    for table in _results(groups := _pooled(runs)):
        show(table)
    if (others := _other_calls(runs)).rows:
        show(others)
    names = dict.fromkeys(name for run in runs.values() for name in run["metrics"])
    if names.keys() <= {"loss"}:
        return
    scores = [Column(name, "{:.4f}", f"metrics.{name}") for name in names]
    if any(run["accuracy"] is not None for run in runs.values()):
        scores.insert(0, Column("accuracy", "{:.4f}", "accuracy"))
    private = privacy_figures.columns(runs.values())
    rows = [
        [group.label, *group.values(scores), *privacy_figures.cells(group.runs[0], private)]
        for group in groups
    ]
    show(Table("Scores on the test set", [Column("scheme"), *scores, *private], rows))


def show_costs(
    runs: Mapping[str, Run], network: Network, target: float | None, card: Accelerator | None
) -> None:
    stages, totals, private = [], [], privacy_figures.columns(runs.values())
    notes = [
        f"Set-up is left out. Prices: {network.prices}." + " The cards are not priced." * bool(card)
    ]
    notes += privacy_figures.notes(runs.values())
    notes += _warnings([Group(name, [run]) for name, run in runs.items()])
    for name, run in runs.items():
        figures = estimate(run, checked_rounds(run), network, target, card)
        name = Group(name, [run]).label
        stages.append([name, *(figures["round_seconds"][s] for s in (*STAGES, "total", "server"))])
        missed = "no accuracy" if run["best_accuracy"] is None else "not reached"
        figures["rounds"] = figures["rounds"] or (missed if target else 0)
        spent = privacy_figures.cells(run, private)
        totals.append([name, *(figures[column.name] for column in TOTALS), *spent])
    where = f"{network.name} with {card.name}" if card else network.name
    columns = [Column("run"), *(Column(title, seconds) for title in (*STAGES, "round", "server"))]
    idle = ["The server's work is part of the clients' idle time."]
    show(Table(f"A client's mean round on {where} (projected)", columns, stages, idle))
    goal = f"Until {percent(target)} accuracy" if target else "The whole run"
    show(Table(f"{goal} (projected)", [Column("run"), *TOTALS, *private], totals, notes))
