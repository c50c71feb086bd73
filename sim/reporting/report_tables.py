"""The tables of a report, whose rows are means over seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..cost import Network
from ..records import AuditEntry, Run
from . import privacy_figures
from .groups import Estimates, Group, TaskRuns, mean
from .sweep_charts import number
from .table import MEASURED, PROJECTED, Cell, Column, Table, Value
from .units import money, percent, seconds, size

BYTES = [Column("up", size, "upload_bytes"), Column("down", size, "download_bytes")]
TOTALS = [
    Column("rounds", lambda count: f"{count:,.1f}".removesuffix(".0")),
    Column("time", seconds, "seconds"),
    Column("traffic", size, "traffic_bytes"),
    Column("machines", money, "machine_usd"),
    Column("egress", money, "egress_usd"),
    Column("total", money, "usd"),
]
_SCHEME = [Column("scheme", in_csv=False), Column("scheme", shown=False), Column("seeds")]
_STAGES = ("train", "encrypt", "aggregate", "helpers", "decrypt", "round")
INTERVALS = (
    "Means over seeds, ± the half-width of a 95% confidence interval, which one seed does not give."
)


def time_column(stage: str, shown: bool = True) -> Column:
    return Column(stage.replace("_", " "), seconds, f"seconds.{stage}", shown)


def legend(rows: Sequence[Sequence[Cell]]) -> str:
    """How to read `BYTES` and the times."""
    sources = {cell.source for row in rows for cell in row if isinstance(cell, Value)}
    marks = "~ marks a projected figure; the rest are" if PROJECTED in sources else "All are"
    return (
        "Bytes and times are means for one client in one round, and aggregate is the server's. "
        f"round is all online compute, with no network. {marks} measured."
    )


def _private(study: TaskRuns) -> list[Column]:
    return privacy_figures.columns(group.runs[0] for group in study.groups)


def _scheme(group: Group, study: TaskRuns) -> list[Cell]:
    spent = privacy_figures.cells(group.runs[0], _private(study))
    return [group.label, group.name, len(group.runs), *spent]


def _settings(study: TaskRuns) -> tuple[list[Column], list[list[Cell]]]:
    """For CSV: a column for each setting, as `load_runs` names it, and each group's cells."""
    keys = sorted({key for group in study.groups for key in group.settings} - {"parameters"})
    texts = [[group.settings.get(key, "") for key in keys] for group in study.groups]
    cells: list[list[Cell]] = [
        [x if number(x) is None else number(x) for x in row] for row in texts
    ]
    return [Column(key, key=f"config.{key}", shown=False) for key in keys], cells


def _with_settings(table: Table, study: TaskRuns) -> Table:
    columns, cells = _settings(study)
    rows = [[*row, *more] for row, more in zip(table.rows, cells, strict=True)]
    return Table(table.title, [*table.columns, *columns], rows, table.notes)


def _shared_notes(study: TaskRuns) -> list[str]:
    notes = privacy_figures.notes(group.runs[0] for group in study.groups)
    if any(group.rules_broken for group in study.groups):
        notes.append("! marks a run that breaks a rule, as the threat models say.")
    if study.usual:
        notes.append(f"Unless a row says otherwise: {', '.join(study.usual)}.")
    if len({_hardware(run) for group in study.groups for run in group.runs}) > 1:
        notes.append("These runs were timed on different hardware, so their times do not compare.")
    return notes


def results(study: TaskRuns, left_out: int) -> Table:
    runs = [run for group in study.groups for run in group.runs]
    scores = dict.fromkeys(key for run in runs for key in run["metrics"])
    helped = any(run["seconds"].get("helpers") for run in runs)
    figures = [
        Column("accuracy", "{:.2%}", shown=any(run["accuracy"] is not None for run in runs)),
        *(Column(key, _score, f"metrics.{key}") for key in scores),
        *BYTES,
        *(time_column(stage, shown=stage != "helpers" or helped) for stage in _STAGES),
    ]
    marks = [Column(key, shown=False) for key in ("source", "score_source", "rules_broken")]
    rows = [
        [
            *_scheme(g, study),
            *g.values(figures),
            g.source("seconds"),
            g.source("accuracy"),
            g.rules_broken,
        ]
        for g in study.groups
    ]
    notes = [f"{INTERVALS} {legend(rows)}", *_shared_notes(study)]
    if left_out:
        notes.append(f"Left out: {left_out} run(s) that did not finish or that repeat a seed.")
    notes += dict.fromkeys(run["remark"] for run in runs if run["remark"])
    columns = [*_SCHEME, *_private(study), *figures, *marks]
    return _with_settings(Table(f"Results on {study.task}", columns, rows, notes), study)


def _score(value: float) -> str:
    """A count, such as an intersection's size, keeps all its digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def costs(study: TaskRuns, estimates: Estimates, network: Network, target: float | None) -> Table:
    rows: list[list[Cell]] = []
    for group in study.groups:
        reached = [e for run in group.runs if (e := estimates[run.folder])["rounds"]]
        counted = group.source("accuracy") if target else MEASURED
        cells = [
            mean((e[c.name] for e in reached), counted if c.name == "rounds" else PROJECTED)
            for c in TOTALS
        ]
        rows.append([*_scheme(group, study), len(reached), *cells, PROJECTED, group.rules_broken])
    reaching = Column("reach it", key="seeds_counted", shown=bool(target))
    marks = [Column(key, shown=False) for key in ("source", "rules_broken")]
    goal = f"until {percent(target)} accuracy" if target else "of the whole run"
    only = " Only seeds that reach the target count." * bool(target)
    notes = [
        f"{INTERVALS}{only} ~ marks a projected figure. Traffic and money are for all parties, "
        f"and set-up is left out. Prices: {network.prices}.",
        *_shared_notes(study),
    ]
    columns = [*_SCHEME, *_private(study), reaching, *TOTALS, *marks]
    return _with_settings(Table(f"Cost {goal} on {network.name}", columns, rows, notes), study)


def threats(runs: Mapping[str, Run]) -> Table:
    """A scheme's threat model differs between averaging and FLASH's applications."""
    tasks: dict[tuple[str, ...], set[str]] = {}
    for run in runs.values():
        model = run["threat_model"]
        cells = [run["scheme"], *(model[k] for k in ("server_sees", "keys", "model", "collusion"))]
        cells += [" • ".join(model["leaks"]), model["assumption"]]
        cells.append("; ".join(run["insecure"]) or "none")
        tasks.setdefault(tuple(cells), set()).add(str(run["task"]))
    rows = sorted([scheme, ", ".join(sorted(on)), *rest] for (scheme, *rest), on in tasks.items())
    titles = ("scheme", "tasks", "the server sees", "keys", "who has the model", "collusion")
    titles += ("also leaks", "assumes", "rules broken")
    return Table("Threat models", list(map(Column, titles)), rows)


def _hardware(run: Run) -> str:
    machine = run["hardware"]
    return f"{machine['cpu']}, {machine['cores']} cores, {machine['device']}"


def inventory(runs: Mapping[str, Run], studies: Sequence[TaskRuns]) -> Table:
    homes = {run.folder: g.name for study in studies for g in study.groups for run in g.runs}
    keys = ("status", "task", "scheme", "clients", "completed_rounds", "seed")
    titles = ("run", *keys, "counts_in", "hardware", "error")
    rows: list[list[Cell]] = [
        [
            name,
            *(str(run[key]) for key in keys),
            homes.get(run.folder, "none: its seed is repeated" * (run["status"] == "finished")),
            _hardware(run),
            run.get("error", ""),
        ]
        for name, run in runs.items()
    ]
    columns = [Column(key.replace("_", " ")) for key in titles]
    return Table("Runs", columns, rows, ["Only finished runs count in the other tables."])


def audit_table(entries: Sequence[AuditEntry]) -> Table:
    """A row for each view, a column for each method, and the highest floor of each beneath."""
    views: dict[tuple[str, str, bool, str], dict[str, float]] = {}
    floors: dict[str, float] = {}
    for x in entries:
        key = x.scheme, x.view, x.outside_threat_model, x.opens
        views.setdefault(key, {})[x.method] = x.recovered
        floors[x.method] = max(x.floor, floors.get(x.method, 0))
    outside = {x.method for x in entries if x.outside_threat_model}
    methods = sorted(floors, key=outside.__contains__)
    rows: list[list[Any]] = [
        [scheme, view + " *" * marked, opens, *map(found.get, methods)]
        for (scheme, view, marked, opens), found in views.items()
    ]
    rows.append(["unrelated data", "", "", *map(floors.get, methods)])
    notes = [
        "A method that fails proves nothing: a better one may succeed. The picture holds training "
        "data, so share it only as you would share that.",
        "dense layer and inversion: the share of one client's rows that were recovered. label "
        "counts and membership: 0% is a guess, and 100% is exact. A dash: it does not apply.",
    ]
    if outside:
        notes.append(
            "* Outside the threat model: the server chooses the weights. imprint is the share of "
            "all the clients' rows that it recovers from their sum."
        )
    columns = [Column(name.replace("_", " "), "{:.0%}") for name in methods]
    titles = map(Column, ("scheme", "view", "opens"))
    return Table("What each view gives away", [*titles, *columns], rows, notes)
