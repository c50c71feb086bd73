"""One run for each scheme, on the same task and seed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..crypto._errors import ConfigError
from ..strategies import _registry
from ..strategies._settings import check_choice, unknown
from ._config import Config, compose
from ._folder import CURVE, check_free, fresh_folder, write_whole
from ._plan import Plan
from ._plot import curves
from ._records import Run, read_rounds
from ._run import execute

Spec = str | Mapping[str, Any]


def compare(
    *overrides: str, schemes: Sequence[Spec] | None = None, **settings: Any
) -> dict[str, Run]:
    """Train under each scheme, as `blindsum compare` does. The other arguments are `run`'s.

    A setting such as `scheme.bits=8` goes to every scheme that has it. An entry of `schemes` may
    be a mapping with its own: `{"name": "flashe", "bits": 8}`.

    Returns:
        Each run, by the name of its folder.
    """
    return execute_all(configure(overrides, schemes, settings))


def slug(text: str) -> str:
    """Text made safe as one folder's name."""
    return re.sub(r"[^\w.,=+-]", "_", text)[:200].lstrip(".") or "_"


def _default() -> list[str]:
    return sorted(
        _registry.names(), key=lambda name: not _registry.build(name).threat_model().baseline
    )


def configure(
    overrides: Sequence[str], schemes: Sequence[Spec] | None, settings: Mapping[str, Any]
) -> dict[str, Config]:
    """Every run's settings, all checked before the first one starts."""
    given = {key.partition("=")[0] for key in [*overrides, *settings]}
    if "scheme" in given:
        raise ConfigError("compare takes a list of schemes: 'schemes=[plain,flashe]'.")
    schemes = _default() if schemes is None else [schemes] if isinstance(schemes, str) else schemes
    if not isinstance(schemes, Sequence) or not schemes:
        raise ConfigError("schemes must list at least one scheme: 'schemes=[plain,flashe]'.")
    shared = {key for key in given if key.startswith("scheme.")}
    configs, offered = {}, set()
    for spec in schemes:
        own = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        check_choice("scheme", own.get("name"), _registry.names())
        has = {f"scheme.{key}" for key in _registry.describe(_registry.build(own["name"]))}
        offered |= has
        label = slug(",".join([own["name"], *(f"{k}={v}" for k, v in own.items() if k != "name")]))
        if label in configs:
            raise ConfigError(f"schemes lists {label} twice.")
        configs[label] = compose(
            [o for o in overrides if o.partition("=")[0] not in shared - has],
            {**{k: v for k, v in settings.items() if k not in shared - has}, "scheme": own},
        )
    for key in sorted(shared - offered):
        raise unknown("setting", key, offered)
    for label, config in configs.items():
        Plan.of(config)
        if config["out"] is not None:
            config["out"] = str(Path(str(config["out"]), label))
        check_free(config)
    return configs


def execute_all(configs: dict[str, Config]) -> dict[str, Run]:
    if any(config["out"] is None for config in configs.values()):
        root = fresh_folder()
        configs = {label: config | {"out": str(root / label)} for label, config in configs.items()}
    runs = {label: execute(config) for label, config in configs.items()}
    root = next(iter(runs.values())).folder.parent
    write_whole(root / CURVE, curves({label: read_rounds(r.folder) for label, r in runs.items()}))
    return runs
