"""Which schemes are on the front of cost against trust."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from .groups import Estimates, Group, TaskRuns
from .table import PROJECTED, Cell, Column, Table, Value
from .units import money

_NEEDS = ("nobody", "one other party", "several other parties")
_NOTE = (
    "A scheme is off the front if another costs less and asks for no more trust: the server needs "
    "as many accomplices to open an update, sees no more of the model, and no more rules are "
    "broken. The cost is that of the whole run on {}. Compare the scores too."
)


class _Choice(NamedTuple):
    group: Group
    label: str
    usd: float
    seconds: float  # Decides where a network has no prices.
    # More is safer in each place. None if the scheme's threat model does not say.
    protection: tuple[int, bool, bool] | None

    def beats(self, other: "_Choice") -> bool:
        if self.protection is None or other.protection is None:
            return False
        pairs = zip(self.protection, other.protection, strict=True)
        cheaper = (self.usd, self.seconds) < (other.usd, other.seconds)
        return cheaper and all(ours >= theirs for ours, theirs in pairs)


def _choices(study: TaskRuns, groups: Sequence[Group], estimates: Estimates) -> list[_Choice]:
    found = []
    for group in groups:
        threats, protection = group.runs[0]["threat_model"], None
        if (accomplices := threats.get("accomplices")) is not None:
            protection = min(accomplices, 2), threats.get("hides_model"), not group.rules_broken
        usd, seconds = (
            statistics.fmean(estimates[run.folder][key] for run in group.runs)
            for key in ("usd", "seconds")
        )
        found.append(_Choice(group, study.line(group), usd, seconds, protection))
    return sorted(found, key=lambda choice: (choice.usd, choice.seconds))


def _best_instead(choice: _Choice, choices: Sequence[_Choice]) -> _Choice | None:
    return next((other for other in choices if other.beats(choice)), None)


def front(study: TaskRuns, estimates: Estimates, network: str) -> Table | None:
    """A row for each scheme, or for each combination of the other settings if there are several."""
    panels = {title: _choices(study, x, estimates) for title, x in study.panels().items()}
    if all(len(choices) < 2 for choices in panels.values()):
        return None
    fronts = {
        title: [x for x in choices if not _best_instead(x, choices)]
        for title, choices in panels.items()
    }
    names = ", ".join(dict.fromkeys(x.label for front in fronts.values() for x in front))
    title, notes = f"On the front of cost against trust: {names}", [_NOTE.format(network)]
    if any(x.protection is None for choices in panels.values() for x in choices):
        notes.append("A scheme whose run does not record its accomplices is never left out.")
    if not any(x.usd for choices in panels.values() for x in choices):
        notes.append("That network has no prices, so time stands for cost.")
    if len(panels) > 1:
        lists = [
            [key, ", ".join(f"{x.label} (~{money(x.usd)})" for x in front)]
            for key, front in fronts.items()
        ]
        return Table(
            title, [Column("settings"), Column("on the front, cheapest first")], lists, notes
        )
    (choices,), rows = panels.values(), list[list[Cell]]()
    for choice in sorted(choices, key=lambda x: bool(_best_instead(x, choices))):
        better, known = _best_instead(choice, choices), choice.protection
        why = "costs less" if better and better.usd < choice.usd else "takes less time"
        rows.append(
            [
                choice.label,
                f"no: {better.label} {why}" if better else "yes",
                Value(choice.usd, PROJECTED),
                choice.group.value("accuracy"),
                known and _NEEDS[known[0]],
                known and ("no" if known[1] else "yes"),
            ]
        )
    columns = [
        *(Column("scheme"), Column("on the front"), Column("cost", money, "usd")),
        Column("accuracy", "{:.2%}"),
        *(Column("to open an update the server needs"), Column("the server has the model")),
    ]
    return Table(title, columns, rows, notes)
