"""From Hydra's files, command-line overrides and keyword arguments to one plain dictionary."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import hydra
import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ...crypto.common import ConfigError, InputError
from ...strategies.common import check_choice, unknown
from ...strategies.protocol import registry
from ..common import importable_here, yaml_files
from .sources import is_own, own
from .study import note_given

Config: TypeAlias = dict[str, Any]
PACKAGE = "blindsum.configs"
GROUPS = ("task", "scheme", "partition", "optimizer", "algorithm", "privacy", "attack", "recipe")
# The settings that apply to a Flower app. It decides all else itself.
FOR_APPS = (
    *("app", "run_config", "scheme", "clients", "seed", "min_clients", "insecure", "network"),
    *("wandb", "device", "out"),
)


def own_folder() -> Path:
    """Where a user's config files lie, in a folder for each group."""
    return Path(os.environ.get("BLINDSUM_CONFIGS") or "configs").expanduser().absolute()


def _offer(spec: Any) -> str:
    """Make a scheme that has no YAML file an option of its group. Returns the option's name."""
    importable_here()
    node = registry.describe(registry.build(spec))
    option = spec if isinstance(spec, str) else node["name"]
    if option != node["name"]:
        node["_target_"] = option
    ConfigStore.instance().store(option, node, "scheme", provider="blindsum")
    return option


def swept_values(override: Override) -> list[Any]:
    """Hydra can expand `glob(*)` only while it is composing."""
    if not isinstance(pattern := override.value(), Glob):
        return list(override.sweep_iterator())
    group = override.key_or_group.replace("schemes", "scheme")
    installed = registry.names() if group == "scheme" else []
    return pattern.filter(sorted({*choices(group), *installed}))


def offer_classes(overrides: Sequence[Override]) -> None:
    """Let Hydra find each `scheme=module.Class`, in a sweep too."""
    for override in overrides:
        if override.key_or_group == "scheme":
            swept = override.is_choice_sweep()
            for name in swept_values(override) if swept else [override.value()]:
                dotted = isinstance(name, str) and re.search("[.:]", name)
                if dotted and str(name).removesuffix(".yaml") not in choices("scheme"):
                    _offer(name)


class _OwnFiles(FileConfigSource):
    """Hydra's reader of files, with a check of each one that it is about to read."""

    @staticmethod
    def scheme() -> str:
        return "blindsum"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        try:
            with yaml_files.reading():
                yaml_files.check_settings(path)
                return super().load_config(config_path)
        except ConfigError as error:
            raise ConfigError(
                f"Cannot use the settings in {path}: {yaml_files.reason(error)}"
            ) from None


class _OwnConfigs(SearchPathPlugin):
    """Hydra calls this for every app in the process, and only blindsum's own is changed."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if not any(entry.path == f"pkg://{PACKAGE}" for entry in search_path.get_path()):
            return
        if own_folder().is_dir():
            search_path.append("user", f"{_OwnFiles.scheme()}://{own_folder()}")
        for name in set(registry.names()) - set(choices("scheme")):
            with suppress(ConfigError):  # A broken package must not stop the other schemes.
                _offer(name)


Plugins.instance().register(_OwnFiles)
Plugins.instance().register(_OwnConfigs)


def choices(group: str, built_in: bool = False) -> dict[str, str]:
    """A group's options, each with the comment that opens its file. A built-in name wins."""
    found: dict[str, str] = {}
    for root in [resources.files(PACKAGE)] + [own_folder()] * (not built_in):
        folder = root.joinpath(group)
        for file in sorted(folder.iterdir(), key=str) if folder.is_dir() else ():
            if file.name.endswith(".yaml"):
                text = file.read_bytes().decode(errors="replace")
                comments = re.findall(r"^# ([^@].*)", text, re.MULTILINE)
                found.setdefault(file.name.removesuffix(".yaml"), comments[0] if comments else "")
    return found


def plain(config: DictConfig) -> Config:
    container: Any = OmegaConf.to_container(config, resolve=True)
    container.pop("recipe", None)
    groups = [group for group in GROUPS if group != "recipe"]
    for key in (*groups, *_top_level()):
        if key not in container:
            raise missing(key)
        if key in groups and not isinstance(container[key], dict):
            raise ConfigError(f"{key} must be a mapping of settings, not {container[key]!r:.40}.")
    return _with_home(container)


def _with_home(config: Config) -> Config:
    """No shell expands the tilde of a quoted or Python argument."""
    if isinstance(out := config["out"], str) and out.startswith("~/"):
        config["out"] = str(Path(out).expanduser())
    return config


@cache
def _top_level() -> list[str]:
    defaults = yaml_files.read(resources.files(PACKAGE).joinpath("config.yaml"), typed=False)
    return [key for key in defaults if key not in ("defaults", "hydra")]


def missing(key: str) -> ConfigError:
    return ConfigError(f"The setting {key} is missing, and a run needs it. Give it a value.")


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
        option = config[group].get("name", config[group].get("unit", "own") or "none")
        if (group, option) == ("privacy", "none"):
            return ConfigError(f"{key} needs a unit to hide: privacy=client or privacy=row.")
        if (group, option) == ("attack", "none"):
            return ConfigError(f"{key} needs attack=scale, flip_labels or backdoor.")
        what = f"{group}={option or 'own'} setting"
        return unknown(what, name, keys(config[group]))
    return unknown("setting", key, known)


def _lacking(key: str, overrides: Sequence[str]) -> Config:
    """The settings of the chosen options. Of those in a sweep, it takes one without this key."""
    pairs = (text.partition("=") for text in overrides)
    chosen = {group: options.split(",") for group, _, options in pairs if group in GROUPS}
    first, own = [f"{group}={options[0]}" for group, options in chosen.items()], key.split(".")[0]
    swept = (_compose([*first, f"{own}={option}"]) for option in chosen.get(own, ()))
    return next((config for config in swept if key not in keys(config)), None) or _compose(first)


@contextmanager
def explained(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's errors into short ones, with a suggestion for a mistyped name."""
    try:
        yield
    except yaml.YAMLError as error:
        raise ConfigError(f"Cannot read the settings: {' '.join(str(error).split())}") from None
    except (HydraException, OmegaConfBaseException) as error:
        text = str(error)
        if match := re.search(r"Could not find '(\w+)/(.*)'", text):
            installed = registry.names() if match[1] == "scheme" else []
            raise unknown(match[1], match[2], {*choices(match[1]), *installed}) from None
        if match := re.search(r"Could not override '([^']*)'", text):
            raise unknown_key(match[1], _lacking(match[1], overrides)) from None
        text = text or str(error.__cause__)
        lines = [line for line in text.splitlines() if line and not line.startswith("See http")]
        if text.startswith("Ambiguous value"):
            lines = [f"{lines[0]}. To sweep over values, use: blindsum run -m ..."]
        raise ConfigError(f"Cannot read the settings: {' '.join(lines[:2])}") from None
    except InputError:
        raise
    except RecursionError:
        raise ConfigError("The settings are nested too deeply, or include themselves.") from None
    except ValueError as error:  # Hydra's word for a bad list of defaults, or a bad sweep.
        raise ConfigError(f"Cannot read the settings: {yaml_files.reason(error)}") from None


def parse(overrides: Sequence[str]) -> list[Override]:
    with explained(overrides):
        return OverridesParser.create().parse_overrides(list(overrides))


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra reads blindsum's files inside, even where the caller is a Hydra app itself."""
    singleton = GlobalHydra.instance()
    theirs, singleton.hydra = singleton.hydra, None
    try:
        with hydra.initialize_config_module(PACKAGE, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _compose(overrides: Sequence[str], numbers: Mapping[str, Any] | None = None) -> Config:
    """`numbers` are set before interpolation, so that a file's `${seed}` follows them."""
    with own_hydra():
        config = hydra.compose("config", list(overrides))
        for key, value in (numbers or {}).items():
            with suppress(OmegaConfBaseException):  # The caller names an unknown key.
                OmegaConf.update(config, key, value)
        return plain(config)


def _option(group: str, given: dict[str, Any]) -> str | None:
    """Take the option that a group's mapping chooses out of it."""
    if group == "task" and "_target_" in given:
        return "own"
    if group == "privacy" and "unit" in given:
        given["name"] = given.pop("unit")
    name = given.pop("_target_" if group == "scheme" and "_target_" in given else "name", ...)
    if name is ...:
        return None
    if group == "privacy" and name is None:
        return "none"
    if group == "scheme":
        given.pop("name", None)
        if not (isinstance(name, str) and name in choices(group)):
            return _offer(name)
    check_choice(group, name, choices(group))
    return name


def compose(overrides: Sequence[str], settings: Mapping[str, Any]) -> Config:
    """A group takes a name or a mapping. Keyword values are never parsed, so text stays text."""
    overrides, assigned, task = list(overrides), {}, None
    for key, value in settings.items():
        if key == "task" and not isinstance(value, str | Mapping):
            task, value = value, "own"
        if key in GROUPS:
            given = dict(value) if isinstance(value, Mapping) else {"name": value}
            if option := _option(key, given):
                overrides.append(f"{key}={option}")
            assigned |= {f"{key}.{name}": _native(item) for name, item in given.items()}
        else:
            assigned[key] = _native(value)
    offer_classes(parse([text for text in overrides if text.startswith("scheme=")]))
    with explained(overrides):
        config = _compose(overrides, {k: v for k, v in assigned.items() if type(v) in (int, float)})
    for key, value in assigned.items():
        *path, name = key.split(".")
        argument = path == ["task"] and is_own(config["task"]) and task is None
        if key not in keys(config) and not argument:
            raise unknown_key(key, config)
        if argument and not _is_plain(value):
            raise ConfigError(
                f"{key} must be text, a number or a list of them, since settings are stored. "
                "Pass objects as run(task=TorchTask(...))."
            )
        node = config
        for part in path:
            node = node[part]
        node[name] = value
    check_given(config, [*overrides, *settings])
    note_given(config, [*overrides, *assigned])
    if task is not None:
        config["task"] = own(config["task"], task)
    return _with_home(config)


def check_given(config: Config, given: Iterable[str]) -> None:
    """Refuse keys or overrides that nothing would read, even at their default values."""
    if config["app"] is None:
        if config["run_config"]:
            raise ConfigError("run_config changes a Flower app's settings, so it needs app=FOLDER.")
        return
    names = dict.fromkeys(re.split("[.=/]", text.lstrip("+~"))[0] for text in given)
    if idle := [name for name in names if name not in (*FOR_APPS, "hydra")]:
        raise ConfigError(
            f"{', '.join(idle)} cannot apply with app=, since the app has its own data, strategy "
            "and rounds. Change the settings of its pyproject.toml with +run_config.KEY=VALUE."
        )


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


def _native(value: Any) -> Any:
    """NumPy's scalars, paths and tuples become what a YAML file would give."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_native(item) for item in value]
    return value.item() if getattr(value, "ndim", None) == 0 else value
