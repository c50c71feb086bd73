"""Which solver a run of `task=csv` takes, and what its study is."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ...tasks.interface import TRAINING

if TYPE_CHECKING:
    from ...tasks.study import Study

# The rounds of each solver, where the settings leave them open. Newton's method ends by itself.
ROUNDS = {"newton": 500, "sgd": 10}
# The settings that a regression on exact sums can obey. Any other asks for SGD.
_FOR_NEWTON = (
    *("task", "scheme", "partition", "clients", "rounds", "seed", "min_clients", "insecure"),
    *("execution", "engine", "network", "wandb", "device", "score_every", "out", "resume"),
    *("hydra", "app", "run_config", "privacy"),
)
_SGD_TASK = [f"task.{key}" for key in ("public", "hidden", *TRAINING) if key != "threads"]


def is_study(config: Mapping[str, Any]) -> bool:
    return config["task"].get("name") == "csv" and "_target_" not in config["task"]


def only_for_sgd(key: str) -> bool:
    return key in _SGD_TASK or re.split("[./]", key)[0] not in _FOR_NEWTON


def note_given(config: Mapping[str, Any], given: Iterable[str]) -> None:
    """A setting of SGD counts even at its default value, so that a sweep keeps to one solver."""
    keys = (text.lstrip("+~").partition("=")[0] for text in given)
    if is_study(config) and config["task"].get("solver") == "auto" and any(map(only_for_sgd, keys)):
        config["task"]["solver"] = "sgd"


def study_of(config: Mapping[str, Any]) -> "Study":
    from ...tasks.study import Study
    from ...tasks.tabular import Columns

    task = config["task"]
    return Study(
        Columns.of(task),
        config["clients"],
        task["model"] if task["solver"] == "newton" else "logistic",
        task["penalty"],
        task["test_share"],
        task["min_cell"],
        config["seed"],
        config["rounds"],
    )
