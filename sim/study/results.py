"""What a study leaves behind, at the server and at every site: its model and two tables."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from flwr.app import Array, ArrayRecord

from ...strategies.common import replace_file
from ...tasks.interface import Arrays
from ...tasks.study import MODEL, Agreement, Findings
from ...tasks.tabular import csv_text
from ..reporting import Column, Table, markdown, show

REPORT = "study.json"
_STYLES = {"rows": "{:,.0f}", "share": "{:.1%}", "p_value": "{:.2g}"}
_TEXTS = ("class", "column", "value", "reference")
_TITLES = {"low": "95% from", "high": "95% to", "p_value": "p"}


def overview(agreement: Agreement) -> str:
    """The rows and the classes, for people to check before any training."""
    study, rows = agreement.study, agreement.rows
    lines = [f"{study.sites} sites have {rows.rows:,} rows."]
    if agreement.unlabelled:
        lines[0] += f" Another {agreement.unlabelled:,} have no label, and are left out."
    classes = zip(agreement.class_names, agreement.classes.values(), strict=True)
    listed = ", ".join(f"{name!r} ({count.rows:,} rows)" for name, count in classes)
    kind = f"has the classes {listed}" if listed else "is a number"
    return "\n".join([*lines, f"The label {study.columns.label!r} {kind}."])


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    frame = frame.replace([np.inf, -np.inf], np.nan)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")  # pyright: ignore


@dataclass(frozen=True, repr=False)
class Results:
    arrays: Arrays
    report: dict[str, Any]

    @classmethod
    def of(cls, agreement: Agreement, cohort: pd.DataFrame, found: Findings) -> Self:
        study, reading, rows = agreement.study, agreement.reading, agreement.rows
        kinds = dict.fromkeys(reading.text, "text") | dict.fromkeys(reading.numbers, "numbers")
        kinds.pop(study.columns.label, None)
        report = {
            "format": 1,
            "title": found.title,
            "converged": found.converged,
            "verdict": found.verdict,
            "notes": found.notes,
            "scores": found.scores,
            "training_rows": rows.training,
            "test_rows": rows.rows - rows.training,
            "min_cell": study.min_cell,
            "columns": dict(sorted(kinds.items())),
            "classes": agreement.class_names,
            "cohort": _records(cohort),
            "coefficients": _records(found.coefficients),
        }
        return cls(found.arrays, report)

    def record(self) -> ArrayRecord:
        report = np.frombuffer(json.dumps(self.report).encode(), np.uint8)
        return ArrayRecord({k: Array(x) for k, x in (self.arrays | {REPORT: report}).items()})

    @classmethod
    def from_record(cls, record: ArrayRecord) -> Self:
        arrays = {name: array.numpy() for name, array in record.items()}
        return cls(arrays, json.loads(arrays.pop(REPORT).tobytes()))

    def files(self) -> dict[str, bytes]:
        """The model comes last, so a folder that has it is whole."""
        texts = {
            f"{name}.csv": csv_text(pd.DataFrame(self.report[name], dtype=object))
            for name in ("cohort", "coefficients")
        }
        texts["study.md"] = "\n".join(map(markdown, _tables(self.report)))
        texts[REPORT] = json.dumps(self.report, indent=1) + "\n"
        files = {name: text.encode() for name, text in texts.items()}
        return files | {MODEL: safetensors.numpy.save(self.arrays)}

    def keep(self, folder: Path, run: int) -> Path:
        """Write the files, and in a folder of this run's own if an earlier study's are there."""
        folder = folder / f"run-{run}" if (folder / MODEL).exists() else folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.files().items():
            replace_file(folder / name, data)
        return folder


def _table(title: str, records: list[dict[str, Any]], notes: list[str]) -> Table:
    """Without the columns that are empty throughout."""
    keys = [
        k for k in records[0] if k != "withheld" and any(x[k] not in (None, "") for x in records)
    ]
    columns = [
        Column(
            _TITLES.get(k, k.replace("_", " ")), None if k in _TEXTS else _STYLES.get(k, "{:.4g}")
        )
        for k in keys
    ]
    shown = (x | {"rows": "withheld"} if x.get("withheld") else x for x in records)
    return Table(
        title, columns, [["" if x[k] is None else x[k] for k in keys] for x in shown], notes
    )


def _tables(report: dict[str, Any]) -> list[Table]:
    small = f"A count under {report['min_cell']} is withheld, with any that would give it away."
    fitted = f"{report['verdict']} It has {report['training_rows']:,} training rows."
    if scores := ", ".join(f"{name} {x:.4g}" for name, x in report["scores"].items()):
        fitted += f" On {report['test_rows']:,} test rows: {scores}."
    return [
        _table("The cohort", report["cohort"], [small] * (report["min_cell"] > 1)),
        _table(report["title"], report["coefficients"], [fitted, *report["notes"]]),
    ]


def read_report(folder: Path) -> dict[str, Any]:
    return json.loads((folder / REPORT).read_bytes())


def show_results(folder: Path) -> None:
    """Print the tables of the study in this folder. A long one is left to its file."""
    for table, name in zip(_tables(read_report(folder)), ("cohort", "coefficients"), strict=True):
        notes = [f"{len(table.rows) - 60:,} more rows are in {name}.csv."] * (len(table.rows) > 60)
        show(Table(table.title, table.columns, table.rows[:60], [*notes, *table.notes]))
