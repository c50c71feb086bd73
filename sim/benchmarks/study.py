"""A whole study and its predictions as the tables grow, beside pandas and scikit-learn."""

import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from ...tasks.study import predict
from ...tasks.tabular import csv_text
from .. import runners
from ..reporting import Column, Table

_SITES = 4


def _write(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 9, (rows, 5)).round(2), columns=[*"abcde"])
    frame["ward"] = rng.choice(["north", "south", "east"], rows)
    frame["y"] = np.where(frame["a"] - frame["b"] > 9 * rng.logistic(size=rows), "yes", "no")
    frame.to_csv(folder / "all.csv", index=False)
    (folder / "sites").mkdir()
    for site in range(_SITES):
        frame[site::_SITES].to_csv(folder / f"sites/{site}.csv", index=False)


def _study(folder: Path) -> None:
    with redirect_stderr(StringIO()):
        task = {"name": "csv", "path": folder / "sites", "label": "y"}
        runners.run(task=task, scheme="committee", out=folder / "run")


def _predict(folder: Path) -> None:
    (folder / "out.csv").write_text(csv_text(predict(folder / "run", folder / "all.csv")), "utf-8")


def _pooled(folder: Path) -> None:
    frame: Any = pd.read_csv(folder / "all.csv")
    LogisticRegression().fit(scale(pd.get_dummies(frame.drop(columns="y"))), frame["y"])


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run(quick: bool = False) -> list[Table]:
    rows = []
    for size in (400, 400, 4000) if quick else (400, 10_000, 100_000, 1_000_000):
        with TemporaryDirectory() as name:
            _write(folder := Path(name), size)
            rows.append(
                [size, *(_seconds(partial(x, folder)) for x in (_study, _predict, _pooled))]
            )
    titles = ("study", "predict", "pandas and scikit-learn, pooled")
    columns = [Column("rows", "{:,}"), *(Column(title, "{:.2f} s") for title in titles)]
    title = f"CPU time for a table of 7 columns, over {_SITES} sites under committee"
    return [Table(title, columns, rows[1:])]  # The first has paid for the imports.
