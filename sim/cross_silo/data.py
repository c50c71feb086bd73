"""From users' files, or the built-in example, to each party's table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...strategies.cross_silo import PartyTable, held_out
from ...tasks.interface import DataError, Federation, partition
from ...tasks.tabular import Columns, column_name, column_names, decimal_mark, gather
from ..config import Config, Problems
from ..vertical import Side, binary_labels, features_of, read_side

EXAMPLE = "No file was given, so this is scikit-learn's breast-cancer table."
_CLIENTS = 10


@dataclass(frozen=True)
class Data:
    sides: list[Side]
    remark: str | None
    test: PartyTable | None = None  # Where the parties' own rows do not include the test rows.

    @property
    def tables(self) -> list[PartyTable]:
        return [side.table for side in self.sides]


def _example() -> Any:
    from sklearn.datasets import load_breast_cancer

    table: Any = load_breast_cancer(as_frame=True)
    return table.data.assign(y=table.target.astype(str).astype(object))


def _columns(task: Mapping[str, Any]) -> Columns:
    return Columns(
        label=column_name(task.get("label")),
        site=next(iter(column_names(task.get("site"))), None),
        group=None,
        ignore=column_names(task.get("ignore")),
        categorical=column_names(task.get("categorical")),
        decimal=decimal_mark(task.get("decimal")),
        encoding=str(task["encoding"]),
    )


def _side(task: Mapping[str, Any], role: str) -> Side:
    if task[role] is not None:
        return read_side(task, role, task[role])
    # The host of a regression may have one column for 30 training rows.
    split = 20 if task["name"] == "vertical_logreg" else 10
    rows = _example().rename(columns={"y": column_name(task.get("label"))})
    rows = rows.iloc[:560, [*range(split), -1]] if role == "guest" else rows.iloc[:9:-1, split:-1]
    identifiers = {column_name(task["id"]): rows.index.astype(str)}
    return read_side(task, role, None, rows.assign(**identifiers))


def vertical(config: Config) -> Data:
    task, sides, problems = config["task"], [], Problems()
    if (task["guest"] is None) != (task["host"] is None):
        raise DataError(f"task={task['name']} needs both task.guest=FILE and task.host=FILE.")
    for role in ("guest", "host"):
        with problems.noting():
            sides.append(_side(task, role))
    problems.settle()
    guest, host = sides
    for setting in ("ignore", "categorical"):
        if absent := sorted(set(column_names(task.get(setting))) - guest.names - host.names):
            raise DataError(f"task.{setting} names {absent[0]!r}, which neither file has.")
    return Data(sides, EXAMPLE if task["guest"] is None else None)


def horizontal(config: Config) -> Data:
    task, columns, where = config["task"], _columns(config["task"]), str(config["task"]["path"])
    if task["path"] is None:
        rows, sites = _example().rename(columns={"y": columns.label}), None
    else:
        rows, sites = gather(Path(where).expanduser(), columns)
    labels, classes = binary_labels(rows[columns.label], where)
    names, features = features_of(rows.drop(columns=[*columns.keys.values()]), where)
    tested = held_out(len(labels), task["test_share"], config["seed"])
    train, clients = np.flatnonzero(~tested), config["clients"]
    if len(set(labels[train])) < 2:
        raise DataError("The training rows do not hold both labels. Lower task.test_share.")
    if sites is None:
        federation = Federation(clients or _CLIENTS, config["seed"], config["partition"], "cpu")
        parts = [train[part] for part in partition(labels[train], federation)]
    else:
        parts = [train[sites[train] == site] for site in np.unique(sites)]
        if clients not in (None, len(parts)):
            raise DataError(f"{where} has {len(parts)} sites. Leave clients={clients} out.")
    *tables, test = (
        PartyTable([], names, features[part], labels[part])
        for part in (*parts, np.flatnonzero(tested) if tested.any() else train)
    )
    return Data(
        [Side(table, classes, {}, set()) for table in tables],
        EXAMPLE if task["path"] is None else None,
        test,
    )
