"""How every table shows what runs have spent of their privacy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..records import Run
from .table import Cell, Column


def _spent(runs: Iterable[Run]) -> list[Mapping[str, Any]]:
    return [privacy for run in runs if (privacy := run.get("privacy"))]


def columns(runs: Iterable[Run]) -> list[Column]:
    """None unless some run has privacy. A file of numbers gets each part by itself."""
    parts = ("privacy_unit", "epsilon", "delta", "trusts_server")
    shown = Column("epsilon", key="privacy", in_csv=False)
    return [shown, *(Column(key, shown=False) for key in parts)] if _spent(runs) else []


def cells(run: Run, wanted: Sequence[Column]) -> list[Cell]:
    if not (privacy := run.get("privacy")):
        return ["none", None, None, None, None][: len(wanted)]
    spent, trusting = privacy["epsilon"], privacy["trusts_server"]
    text = f"{spent:.3g}{'*' * trusting} ({privacy['unit']})"
    return [text, privacy["unit"], spent, privacy["delta"], str(trusting).lower()]


def notes(runs: Iterable[Run]) -> list[str]:
    if not (spent := _spent(runs)):
        return []
    deltas = " or ".join(dict.fromkeys(f"{privacy['delta']:g}" for privacy in spent))
    text = f"epsilon hides one client or row at delta {deltas}, and holds against the server."
    if any(privacy["trusts_server"] for privacy in spent):
        text += " * marks one that holds only against outsiders."
    return [text]
