"""One run for each scheme, on the same task and seed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...crypto.common import ConfigError
from ...strategies.common import check_whole, unknown
from ...strategies.protocol import registry
from .. import cross_silo
from ..common import say
from ..config import AppPlan, Config, Plan, Problems, Sourced, choices, compose, is_study, keys
from ..records import CURVE, Run, check_free, fresh_folder, read_rounds, write_whole
from ..reporting import curves
from .training import execute

Spec = registry.Spec
_NAMES = ("name", "_target_")


def compare(
    *overrides: str,
    schemes: Sequence[Spec] | None = None,
    seeds: Iterable[int] | None = None,
    **settings: Any,
) -> dict[str, Run]:
    """Train under each scheme, as `blindsum compare` does. The other arguments are `run`'s.

    A setting such as `scheme.bits=8` goes to every scheme that has it. An entry of `schemes` may
    be a mapping with its own: `{"name": "flashe", "bits": 8}`. With `seeds`, each scheme runs
    once under each, in a folder such as `flashe,seed=0`.

    Returns:
        Each run, by the name of its folder.
    """
    if seeds is None:
        return execute_all(configure(overrides, schemes, settings))
    if "seed" in {key.partition("=")[0] for key in [*overrides, *settings]}:
        raise ConfigError("Give seed or seeds, and not both.")
    chosen = [check_whole("Each of seeds", seed, 0) for seed in listed("seeds", seeds)]
    if len(set(chosen)) < len(chosen):
        raise ConfigError("seeds lists a seed twice.")
    configs = {}
    for seed in chosen:  # Outermost, so that a machine's drift falls on all schemes alike.
        configs |= configure(overrides, schemes, settings | {"seed": seed}, f",seed={seed}")
    return execute_all(configs)


def listed(name: str, values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    if not (several and (found := list(values))):
        raise ConfigError(f"{name} must be a list of one or more values, not {values!r:.40}.")
    return found


def announce(name: str, number: int, total: int | None) -> None:
    say(f"Job {number}{f' of {total}' if total else ''}: {name}")


def slug(text: str) -> str:
    """Text made safe as one folder's name."""
    return re.sub(r"[^\w.,=+-]", "_", text)[:200].lstrip(".") or "_"


def _default(overrides: Sequence[str], settings: Mapping[str, Any]) -> list[str]:
    """The baselines first."""
    deciding = ("task", "app", "insecure", "privacy")
    config = compose(
        [text for text in overrides if text.partition("=")[0] in deciding],
        {key: value for key, value in settings.items() if key in deciding},
    )
    if cross_silo.handles(config):
        return ["plain", "paillier"]
    schemes = {name: registry.build(name) for name in registry.names()}
    if config["app"] is not None and not config["insecure"]:  # Its server is shown every mean.
        schemes = {name: s for name, s in schemes.items() if s.exact or not s.clients_open}
    if config["privacy"].get("unit"):
        schemes = {name: scheme for name, scheme in schemes.items() if scheme.exact}
    return sorted(schemes, key=lambda name: not schemes[name].threat_model().baseline)


def configure(
    overrides: Sequence[str],
    schemes: Sequence[Spec] | None,
    settings: Mapping[str, Any],
    suffix: str = "",
) -> dict[str, Config]:
    """Every run's settings, all checked before the first one starts. `suffix` ends each label."""
    given = {key.partition("=")[0] for key in [*overrides, *settings]}
    if "scheme" in given:
        raise ConfigError("compare takes a list of schemes: 'schemes=[plain,flashe]'.")
    schemes = _default(overrides, settings) if schemes is None else schemes
    schemes = [schemes] if isinstance(schemes, str) else schemes
    if not isinstance(schemes, Sequence) or not schemes:
        raise ConfigError("schemes must list at least one scheme: 'schemes=[plain,flashe]'.")
    shared = {key for key in given if key.startswith("scheme.")}
    configs, offered, problems = {}, set(), Problems()
    for spec in schemes:
        own = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        with problems.noting():
            if not own.keys() & set(_NAMES):
                raise ConfigError(f"The entry {own} of schemes needs a name.")
            has = set(keys({"scheme": compose([], {"scheme": own})["scheme"]}))
            offered |= has
            config = compose(
                [o for o in overrides if o.partition("=")[0] not in shared - has],
                {**{k: v for k, v in settings.items() if k not in shared - has}, "scheme": own},
            )
            if (label := _label(own, config)) + suffix in configs:
                raise ConfigError(f"schemes lists {label} twice.")
            configs[label + suffix] = config
    if len(configs) == len(schemes):
        problems.found += [str(unknown("setting", k, offered)) for k in sorted(shared - offered)]
    _check(configs, problems)
    problems.settle()
    return configs


def _label(own: Mapping[str, Any], config: Config) -> str:
    name = own.get("name")
    if not (isinstance(name, str) and name in choices("scheme")):
        name = config["scheme"]["name"]
    return slug(",".join([name, *(f"{k}={v}" for k, v in own.items() if k not in _NAMES)]))


def _check(configs: Mapping[str, Config], problems: Problems) -> None:
    """The runs share one task, so its data is read once."""
    plans, sound, settings = [], [], None
    for label, config in configs.items():
        config["task"] = settings or config["task"]
        with problems.noting():
            if config["app"] is not None:
                AppPlan.of(config)
            elif cross_silo.handles(config):
                cross_silo.check(config)
            elif is_study(config):
                from . import study  # It imports pandas, which other tasks need not wait for.

                solver = study.choose_solver(config)
                study.check_study(plan := Plan.of(config))
                plans += [plan] * (solver == "sgd")
            else:
                plans.append(Plan.of(config))
            sound.append(config)
        settings = config["task"] if isinstance(config["task"], Sourced) else None
        if config["out"] is not None:
            config["out"] = str(Path(str(config["out"]), label))
    # A built-in task may download its data, which a mistake should not have to wait for.
    if plans and (settings or not problems.found):
        with problems.noting():
            task = plans[0].rehearsal()
            for plan in plans:
                with problems.noting():
                    plan.check(task)
    for config in sound:
        with problems.noting():
            check_free(config)


def execute_all(configs: dict[str, Config]) -> dict[str, Run]:
    if any(config["out"] is None for config in configs.values()):
        root = fresh_folder()
        configs = {label: config | {"out": str(root / label)} for label, config in configs.items()}
    root = Path(next(iter(configs.values()))["out"]).parent
    runs: dict[str, Run] = {}
    for number, (label, config) in enumerate(configs.items(), 1):
        announce(label, number, len(configs))
        runs[label] = execute(config, root)
    seed = next(iter(runs.values()))["seed"]
    rounds = {label: read_rounds(run.folder) for label, run in runs.items() if run["seed"] == seed}
    write_whole(root / CURVE, curves(rounds))
    return runs
