"""The tables that `run`, `compare` and `cost` print, with a row for each run."""

from collections.abc import Iterator, Mapping

from ..cost import STAGES, Accelerator, Network
from ..records import Run, checked_rounds
from . import privacy_figures
from .cost_estimate import estimate
from .formats import show
from .groups import Group
from .report_tables import BYTES, TOTALS, legend, time_column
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


def _warnings(label: str, run: Run) -> Iterator[str]:
    """What no table of this run may leave unsaid."""
    if run["status"] != "finished":
        rounds, error = run["completed_rounds"], run.get("error", "")
        yield f"{label}: {run['status']} after {rounds} rounds. {error}".rstrip()
    if run["insecure"]:
        yield f"! {label} breaks {'; '.join(run['insecure'])}."


def _remarks(label: str, run: Run) -> Iterator[str]:
    yield from _warnings(label, run)
    if run["skipped_rounds"]:
        yield f"{label}: {run['skipped_rounds']} round(s) were skipped."
    if run["clipped"]:
        yield f"{label}: {run['clipped']:,} values were clipped."
    if run["remark"]:
        yield run["remark"]


def _score(group: Group) -> Cell:
    """The accuracy, or else the task's first score by name."""
    metrics = list(group.runs[0]["metrics"])
    if (accuracy := group.value("accuracy")) or not metrics:
        return accuracy
    return cell_text(group.value(f"metrics.{metrics[0]}"), lambda x: f"{metrics[0]} {x:.4g}")


def _results(runs: Mapping[str, Run]) -> Table:
    extra = [s for s in _SOMETIMES if any(r["seconds"].get(s, 0) >= 1e-3 for r in runs.values())]
    costs = [*BYTES, *map(time_column, [*_ALWAYS, *extra])]
    rows, notes, private = (
        [],
        privacy_figures.notes(runs.values()),
        privacy_figures.columns(runs.values()),
    )
    for label, run in runs.items():
        group = Group(label, [run])
        sees = run["threat_model"]["server_sees"]
        spent = privacy_figures.cells(run, private)
        rows.append([group.label, _score(group), *spent, *group.values(costs), sees])
        notes += _remarks(label, run)
    facts = [
        text.format(values.pop())
        for key, text in _FACTS.items()
        if len(values := {run[key] for run in runs.values()}) == 1
    ]
    columns = [Column("scheme"), Column("accuracy", "{:.2%}"), *private, *costs]
    columns.append(Column("the server sees"))
    return Table(", ".join(facts), columns, rows, [legend(rows), *dict.fromkeys(notes)])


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
    show(_results(runs))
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
        [label, *Group(label, [run]).values(scores), *privacy_figures.cells(run, private)]
        for label, run in runs.items()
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
    for name, run in runs.items():
        figures = estimate(run, checked_rounds(run), network, target, card)
        notes += _warnings(name, run)
        name += f" ({run['status']})" * (run["status"] != "finished") + " !" * bool(run["insecure"])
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
