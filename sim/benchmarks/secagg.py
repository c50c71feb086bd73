"""One round of each masking scheme beside Flower's SecAgg+: all the CPU time, and the bytes."""

from typing import Any, NamedTuple

from ..engine import TimedRound, median_rounds, random_updates
from ..reporting import Column, Table

CLIENTS = 10
BASELINE = "SecAgg+, 5 shares"
_SCHEMES: dict[str, dict[str, Any]] = {
    BASELINE: {"name": "secaggplus", "shares": 5},
    "FLASHE": {"name": "flashe"},
    "FLASHE, no masks made ahead": {"name": "flashe", "precompute": False},
    "Committee, 7 of 10": {"name": "committee"},
    "Falkor, sum opened": {"name": "falkor", "open_sum": True},
    "Falkor, on shares": {"name": "falkor"},
}
_CRYPTOGRAPHIC = ("setup", "offline", "encrypt", "aggregate", "decrypt")
_COLUMNS = [
    Column("scheme"),
    *(Column("whole round, CPU s", "{:.3f}"), Column("times less", "{:.1f}")),
    *(Column("cipher alone, CPU s", "{:.3f}"), Column("times less", "{:.1f}")),
    *(Column("upload MB", "{:.2f}"), Column("times less", "{:.2f}")),
    Column("helpers MB", "{:.1f}"),
    Column("largest error", "{:.1e}"),
]


class _Cost(NamedTuple):
    seconds: float
    cipher_seconds: float
    upload: float
    helpers: float
    error: float


def _cost(timed: TimedRound) -> _Cost:
    cpu, figures = timed.usage.cpu or {}, timed.figures
    return _Cost(
        sum(cpu.values()),
        sum(value for (_, name), value in cpu.items() if name in _CRYPTOGRAPHIC),
        figures["upload_bytes"],
        figures["helper_bytes"],
        timed.error,
    )


def run(quick: bool = False) -> list[Table]:
    values, repeats = (20_000, 1) if quick else (1_200_000, 7)
    updates, specs = random_updates(CLIENTS, values), list(_SCHEMES.values())
    median_rounds(specs, updates[:, :100], 1)  # Imports and compilation.
    costs = dict(zip(_SCHEMES, map(_cost, median_rounds(specs, updates, repeats)), strict=True))
    base = costs[BASELINE]
    rows = [
        [
            name,
            *(cost.seconds, base.seconds / cost.seconds),
            *(cost.cipher_seconds, base.cipher_seconds / cost.cipher_seconds),
            *(cost.upload / 1e6, base.upload / cost.upload),
            cost.helpers / 1e6,
            cost.error,
        ]
        for name, cost in costs.items()
    ]
    notes = [
        "CPU time is summed over all the parties. The whole round is all that they do but train: "
        "one download and one upload for each client, with every message. "
        "The cipher alone is encoding, masking, adding and opening.",
        "Both leave out the keys that our schemes agree once a run.",
        "SecAgg+ makes new keys every round, and sends its 32-bit values in 64-bit words.",
    ]
    title = f"One round: {CLIENTS} clients, {values:,} values"
    return [Table(title, _COLUMNS, rows, notes)]
