"""Finds the data that a user brings: files, a function's result or a notebook's objects."""

import inspect
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import hydra.utils
from hydra.errors import HydraException

from ...crypto.common import ConfigError
from ...tasks.interface import TRAINING, Source
from ..common import importable_here


class Sourced(dict[str, Any]):
    """A task's plain settings. The data rides beside them, where no dump of them sees it."""

    def __init__(self, settings: Mapping[str, Any], source: Source) -> None:
        super().__init__(settings)
        self.source = source
        self.passed: Collection[str] = ()  # The keys that went to a user's function.

    @property
    def training(self) -> dict[str, Any]:
        return {key: self[key] for key in TRAINING if key not in self.passed}


def is_own(settings: Mapping[str, Any]) -> bool:
    return "_target_" in settings


def own(settings: Mapping[str, Any], task: Any, origin: str = "task") -> Sourced:
    """What the settings leave open comes from the TorchTask."""
    from ...tasks.training import TorchTask

    if not isinstance(task, TorchTask):
        raise ConfigError(
            f"{origin} must give a blindsum.tasks.TorchTask, not {type(task).__name__}."
        )
    theirs = {key: getattr(task, key) for key in ("name", *TRAINING) if settings.get(key) is None}
    return Sourced({**settings, **theirs}, task)


def _call(settings: Mapping[str, Any], seed: int) -> Sourced:
    import torch

    target = settings["_target_"]
    if not isinstance(target, str) or "." not in target.strip("."):
        raise ConfigError(f"task._target_ must be MODULE.FUNCTION, not {target!r}.")
    importable_here()
    try:
        function = hydra.utils.get_object(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"task._target_={target} cannot be imported: {error.__cause__ or error}. Its module "
            "must be installed, or lie in the working folder."
        ) from None
    given = {k: v for k, v in settings.items() if k not in ("name", "_target_", *TRAINING)}
    # Release 0.1 gave this key to the function, so one that takes it still gets it.
    if (decay := settings.get("weight_decay")) is not None:
        with suppress(TypeError, ValueError):
            inspect.signature(function).bind_partial(weight_decay=decay)
            given["weight_decay"] = decay
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function).bind(**given)
    except TypeError as error:
        raise ConfigError(f"The task's settings do not fit {target}: {error}.") from None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        try:
            arguments = hydra.utils.instantiate(given, _convert_="all")
        except HydraException as error:
            raise ConfigError(" ".join(str(error).splitlines()[:2])) from None
        sourced = own(settings, function(**arguments), f"task._target_={target}")
    sourced.passed = set(given)
    return sourced


def load(settings: dict[str, Any], seed: int) -> dict[str, Any]:
    """The settings, with their source if the task has one. A built-in task has none."""
    if isinstance(settings, Sourced):
        return settings
    if is_own(settings):
        return _call(settings, seed)
    if settings["name"] == "csv":
        from ...tasks.builtin import csv

        return Sourced(settings, csv.load(settings))
    return settings
