"""A run's settings, checked before any data is loaded or any folder is made."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..crypto._errors import ConfigError
from ..strategies import _registry
from ..strategies._layout import Layout
from ..strategies._optimizer import Optimizer
from ..strategies._scheme import Scheme, check_terms
from ..strategies._settings import check_choice, check_flag, check_number, check_whole, unknown
from ..strategies._strategy import check_security
from ..strategies._terms import Terms
from ..tasks._task import Federation, Task
from ._config import Config, choices, compose, keys

_positive = partial(check_whole, least=1)
_CHECKS: dict[str, Callable[[str, object], None]] = {
    "clients": _positive,
    "rounds": _positive,
    "participation": partial(check_number, interval="(0, 1]"),
    "dropout": partial(check_number, interval="[0, 1)"),
    "execution": partial(check_choice, choices=("real", "projected")),
    "score_every": _positive,
    "resume": check_flag,
    "partition.alpha": partial(check_number, interval="[1e-6, 1e6]"),
    "partition.labels": _positive,
    "task.optimizer": partial(check_choice, choices=("sgd", "adam")),
    "task.lr": check_number,
    "task.momentum": partial(check_number, interval="[0, 1)"),
    "task.batch_size": _positive,
    "task.epochs": _positive,
    "task.steps": _positive,
    "task.threads": _positive,
    "task.hidden": _positive,
    "task.download": check_flag,
}
_OPTIONAL = ("task.steps", "task.threads")


@dataclass(frozen=True)
class Plan:
    config: Config
    scheme: Scheme
    terms: Terms  # With no layout yet.

    @classmethod
    def of(cls, config: Config) -> "Plan":
        """Lists every problem with the plain settings at once."""
        problems = []
        for key, check in _CHECKS.items():
            group, _, name = key.rpartition(".")
            node = config[group] if group else config
            if name in node and not (node[name] is None and key in _OPTIONAL):
                try:
                    check(key, node[name])
                except ConfigError as error:
                    problems.append(str(error))
        if problems:
            raise ConfigError("\n".join(problems))
        _check_keys(config)
        terms = Terms(
            Layout(()),
            config["clients"],
            config["min_clients"],
            Optimizer(**config["optimizer"]),
            config["seed"],
            config["sparsity"],
            config["sparsity_warmup"],
            config["min_per_coordinate"],
        )
        plan = cls(config, _registry.build(config["scheme"]), terms)
        if plan.sampled < terms.min_clients:
            raise ConfigError(
                f"clients={terms.clients} at participation={config['participation']} gives "
                f"{plan.sampled} a round, and min_clients is {terms.min_clients}. Raise the first "
                "two, or lower min_clients."
            )
        check_security(plan.scheme, terms, config["insecure"])
        check_terms(plan.scheme, terms)
        return plan

    @property
    def sampled(self) -> int:
        return round(self.config["clients"] * self.config["participation"])

    def task(self) -> Task:
        config, settings = self.config, dict(self.config["task"])
        module = importlib.import_module(f"..tasks._builtin.{settings.pop('name')}", __package__)
        federation = Federation(
            config["clients"], config["seed"], config["partition"], str(config["device"])
        )
        return module.build(federation, **settings)


def _check_keys(config: Config) -> None:
    """Hydra lets `+key=value` add anything, and a setting that nothing reads is a mistake."""
    named = {group: config[group]["name"] for group in ("task", "partition", "optimizer")}
    for group, name in named.items():
        check_choice(f"{group}.name", name, choices(group))
    known = set(keys(compose([], named)))
    for key in keys(config):
        if key not in known and not key.startswith("scheme.") and key.count(".") < 2:
            raise unknown("setting", key, known)
