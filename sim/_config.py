"""From Hydra's files, command-line overrides and keyword arguments to one plain dictionary."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import Any, TypeAlias

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..crypto._errors import ConfigError
from ..strategies._settings import check_choice, unknown

Config: TypeAlias = dict[str, Any]
PACKAGE = "blindsum.configs"
GROUPS = ("task", "scheme", "partition", "optimizer", "recipe")


def choices(group: str) -> dict[str, str]:
    """A group's options, each with the comment that opens its file."""
    found = {}
    for file in sorted(resources.files(PACKAGE).joinpath(group).iterdir(), key=str):
        if file.name.endswith(".yaml"):
            comments = re.findall(r"^# ([^@].*)", file.read_text("utf-8"), re.MULTILINE)
            found[file.name.removesuffix(".yaml")] = comments[0] if comments else ""
    return found


def plain(config: DictConfig) -> Config:
    container: Any = OmegaConf.to_container(config, resolve=True)
    container.pop("recipe", None)
    return container


def keys(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        yield f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from keys(value, f"{prefix}{name}.")


def unknown_key(key: str, config: Config) -> ConfigError:
    known = [*keys(config), *GROUPS]
    nested = [name for name in known if name.endswith(f".{key}")]
    if nested:
        return ConfigError(f"Unknown setting {key!r}. Did you mean {nested[0]!r}?")
    group, _, name = key.partition(".")
    if name and isinstance(config.get(group), dict):
        return unknown(f"{group}={config[group].get('name')} setting", name, keys(config[group]))
    return unknown("setting", key, known)


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's errors into short ones, with a suggestion for a mistyped name."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        text = str(error)
        if match := re.search(r"Could not find '(\w+)/(.*)'", text):
            raise unknown(match[1], match[2], choices(match[1])) from None
        if match := re.search(r"Could not override '([^']*)'", text):
            chosen = [o.partition(",")[0] for o in overrides if o.partition("=")[0] in GROUPS]
            raise unknown_key(match[1], _compose(chosen)) from None
        lines = [line for line in text.splitlines() if line and not line.startswith("See http")]
        if text.startswith("Ambiguous value"):
            lines = [f"{lines[0]}. To sweep over values, use: blindsum run -m ..."]
        raise ConfigError(f"Cannot read the settings: {' '.join(lines[:2])}") from None


def _compose(overrides: Sequence[str]) -> Config:
    # The caller may be a Hydra app itself.
    singleton = GlobalHydra.instance()
    theirs, singleton.hydra = singleton.hydra, None
    try:
        with hydra.initialize_config_module(PACKAGE, version_base="1.3"):
            return plain(hydra.compose("config", list(overrides)))
    finally:
        GlobalHydra.instance().hydra = theirs


def compose(overrides: Sequence[str], settings: Mapping[str, Any]) -> Config:
    """A group takes a name or a mapping. Keyword values are never parsed, so text stays text."""
    overrides, assigned = list(overrides), {}
    for key, value in settings.items():
        if key in GROUPS:
            given = dict(value) if isinstance(value, Mapping) else {"name": value}
            if "name" in given:
                check_choice(key, given["name"], choices(key))
                overrides.append(f"{key}={given.pop('name')}")
            assigned |= {f"{key}.{name}": item for name, item in given.items()}
        else:
            assigned[key] = value
    with explained(overrides):
        config = _compose(overrides)
    for key, value in assigned.items():
        if key not in keys(config):
            raise unknown_key(key, config)
        *path, name = key.split(".")
        node = config
        for part in path:
            node = node[part]
        node[name] = os.fspath(value) if isinstance(value, os.PathLike) else _native(value)
    return config


def _native(value: Any) -> Any:
    """NumPy's scalars, as a loop over an array gives them, become Python's."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
