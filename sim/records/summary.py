"""What `summary.json` says about a run of any kind."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ...strategies.interface import ThreatModel
from ..config import Config
from ..cost import Figures, average
from . import machine


def run_summary(
    status: str,
    config: Config,
    rows: list[Figures],
    *,
    source: Mapping[Any, str],
    threat_model: ThreatModel,
    device: str,
    **facts: Any,
) -> dict[str, Any]:
    """The figures that follow from the rounds so far, and the `facts` that only the job knows."""
    scored = [row for row in rows if row["metrics"] or row["accuracy"] is not None]
    accuracies = [row["accuracy"] for row in rows if row["accuracy"] is not None]
    no_costs = {"upload_bytes": None, "download_bytes": None, "seconds": {}, "cpu_seconds": None}
    last = rows[-1] if rows else {}
    return {
        "status": status,
        "task": config["task"]["name"],
        **{key: config[key] for key in ("rounds", "seed", "engine")},
        "privacy": None,
        **facts,
        "completed_rounds": len(rows),
        "skipped_rounds": sum(bool(row["skipped"]) for row in rows),
        "accuracy": accuracies[-1] if accuracies else None,
        "best_accuracy": max(accuracies, default=None),
        "metrics": scored[-1]["metrics"] if scored else {},
        "clipped": None if facts.get("privacy") else int(sum(row["clipped"] for row in rows)),
        **(average(rows) if rows else no_costs),
        "last_delivery": last.get("last_delivery"),
        "simulated_seconds": last.get("simulated_seconds"),
        "source": {**source, "simulated_seconds": "projected"},
        "threat_model": asdict(threat_model),
        "versions": machine.versions(),
        "hardware": machine.hardware() | {"device": device},
    }
