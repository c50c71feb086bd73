"""An experiment's file: which cases to run, which figures to show, and what the paper found."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import hydra
from omegaconf import OmegaConf

from ...strategies.common import check_choice, unknown
from ..config import PACKAGE, choices, own_hydra

BUDGETS = ("quick", "cpu", "paper")
Labels = tuple[str, ...]
Case = dict[str, Any]


def names() -> dict[str, str]:
    """Each experiment, with the comment that opens its file."""
    papers = sorted(f.name for f in resources.files(PACKAGE).joinpath("experiment").iterdir())
    found = {
        f"{paper}/{name}": about
        for paper in papers
        for name, about in choices(f"experiment/{paper}", built_in=True).items()
        if not name.startswith("_")
    }
    # Figure 7 comes before Figure 10.
    return dict(sorted(found.items(), key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(3), x[0])))


def select(wanted: Sequence[str]) -> list[str]:
    """Each of `wanted` is an experiment, a paper or `all`."""
    known, chosen = names(), []
    for word in wanted:
        found = [name for name in known if word in ("all", name, name.partition("/")[0])]
        if not found:
            raise unknown("experiment", word, [*{n.partition("/")[0] for n in known}, *known])
        chosen += found
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    budget: str
    kind: str
    rows: Mapping[str, Mapping[str, Case | None]]  # By axis and label. None leaves a label out.
    columns: Mapping[str, str]  # By title: a figure, or a ratio such as "round / round@plain".
    settings: Case = field(default_factory=dict)  # Of every case.
    # Those of one case, by its joined labels. None leaves the case out.
    cases: Mapping[str, Case | None] = field(default_factory=dict)
    # Under "columns" some columns' titles, and under a case's joined labels the paper's figures.
    published: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    hidden: Sequence[str] = ()  # Labels whose cases serve only in formulas.
    transposed: bool = False
    plot: Mapping[str, Any] | None = None
    notes: Sequence[str] = ()
    left_out: str | None = None

    @classmethod
    def load(cls, name: str, budget: str) -> "Experiment":
        check_choice("budget", budget, BUDGETS)
        with own_hydra():
            config: Any = OmegaConf.to_container(hydra.compose(f"experiment/{name}"), resolve=True)
        config.pop("shared", None)
        return cls(name, names()[name].rstrip("."), budget, **_under(budget, config))

    def grid(self) -> dict[Labels, Case]:
        """A case for each choice of one label from every axis. Later settings win."""
        axes = [[x for x in axis.items() if x[1] is not None] for axis in self.rows.values()]
        grid = {}
        for choice in itertools.product(*axes):
            labels = tuple(str(label) for label, _ in choice)
            if (own := self.cases.get("/".join(labels), {})) is not None:
                layers = [self.settings, *(x for _, x in choice), own]
                grid[labels] = {k: value for layer in layers for k, value in (layer or {}).items()}
        return grid

    def paper(self, labels: Labels) -> dict[str, Any]:
        figures = self.published.get("/".join(labels))
        return dict(zip(self.published["columns"], figures, strict=True)) if figures else {}


def _under(budget: str, node: Any) -> Any:
    """Wherever a file says {quick: a, cpu: b, paper: c}, the budget chooses. b defaults to a."""
    if isinstance(node, list):
        return [_under(budget, item) for item in node]
    if not isinstance(node, dict):
        return node
    if {*node, "cpu"} == set(BUDGETS):
        return _under(budget, node.get(budget, node["quick"]))
    return {key: _under(budget, value) for key, value in node.items()}
