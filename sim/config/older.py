"""The settings of a run that an earlier release stored."""

import copy
from functools import cache

from .composition import GROUPS, Config, choices, compose
from .sources import is_own

# A later setting's default keeps the old behaviour. These two leave the choice to the task.
_OF_TASKS = {"solver": "sgd", "weight_decay": 0.0}


@cache
def _defaults(*options: tuple[str, str]) -> Config:
    defaults = compose([], dict(options))
    defaults["task"] |= {key: x for key, x in _OF_TASKS.items() if key in defaults["task"]}
    return defaults


def with_later_settings(stored: Config) -> Config:
    """Each setting that came after the run, at the value that held for it."""
    groups = {key: group for key, group in stored.items() if isinstance(group, dict)}
    names = {
        key: "own" if key == "task" and is_own(group) else str(group.get("name", group.get("unit")))
        for key, group in groups.items()
        if key in GROUPS
    }
    options = {key: name for key, name in names.items() if name in choices(key, built_in=True)}
    defaults = copy.deepcopy(_defaults(*options.items()))
    return defaults | stored | {key: defaults[key] | groups[key] for key in options}
