"""A run's settings and a user's data, checked before any folder is made or any round is run."""

import importlib
import inspect
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...crypto.common import ConfigError, InputError
from ...strategies.common import check_choice, check_flag, check_number, check_whole, unknown
from ...strategies.interface import PublicParameters, Scheme, check_terms
from ...strategies.model import Layout, Optimizer
from ...strategies.protocol import registry
from ...strategies.server import check_security
from ...strategies.transforms import NoisyCodec
from ...tasks.interface import TRAINING, Arrays, DataError, Federation, Task, Total, Trained
from ..common import importable_here
from ..cost import Figures
from ..engine import (
    Engine,
    Simulation,
    Train,
    When,
    check_engine,
    clear_total,
    count_exchanges,
    secure_total,
)
from .attack import Attack
from .composition import Config, choices, compose, keys, missing
from .preflight import Problems, check_memory, fitting_in_memory
from .privacy import with_privacy
from .sources import Sourced, is_own, load
from .study import ROUNDS, is_study


def _check_moment(name: str, value: object) -> None:
    if value not in ("upload", "any") and not (type(value) is int and value >= 1):
        raise ConfigError(f"{name} must be upload, any or an exchange from 1, not {value!r}.")


_positive = partial(check_whole, least=1)
CHECKS: dict[str, Callable[[str, object], object]] = {
    "clients": _positive,
    "rounds": _positive,
    "seed": partial(check_whole, least=0, most=2**63 - 1),
    "min_clients": _positive,
    "sparsity": partial(check_number, interval="[0, 1)"),
    "sparsity_warmup": partial(check_whole, least=0),
    "min_per_coordinate": _positive,
    "insecure": check_flag,
    "participation": partial(check_number, interval="(0, 1]"),
    "dropout": partial(check_number, interval="[0, 1)"),
    "dropout_at": _check_moment,
    "execution": partial(check_choice, choices=("real", "projected")),
    "engine": check_engine,
    "score_every": _positive,
    "resume": check_flag,
    "partition.alpha": partial(check_number, interval="[1e-6, 1e6]"),
    "partition.labels": _positive,
    "algorithm.mu": partial(check_number, interval="[0, inf)"),
    "attack.factor": partial(check_number, interval="[-1e12, 1e12]"),
    "attack.label": partial(check_whole, least=0),
    "attack.share": partial(check_number, interval="(0, 1]"),
    "task.optimizer": partial(check_choice, choices=("sgd", "adam", "adamw", "rmsprop", "muon")),
    "task.weight_decay": partial(check_number, interval="[0, inf)"),
    "task.lr": check_number,
    "task.momentum": partial(check_number, interval="[0, 1)"),
    "task.batch_size": _positive,
    "task.epochs": _positive,
    "task.steps": _positive,
    "task.threads": partial(check_whole, least=1, most=4096),
    "task.hidden": partial(check_whole, least=1, most=2**24),
    "task.download": check_flag,
    "task.test_share": partial(check_number, interval="(0, 1)"),
    "task.decimal": partial(check_choice, choices=("point", "comma")),
}
_OPTIONAL = ("clients", "task.steps", "task.threads", "task.decimal")
_MAY_BE_LINEAR = ("csv", "digits", "fashion_mnist")
_OF_A_STUDY = {
    "task.model": partial(check_choice, choices=("auto", "logistic", "linear")),
    "task.min_cell": _positive,
    "task.penalty": partial(check_number, interval="[0, 1e12]"),
    "task.test_share": partial(check_number, interval="[0, 1)"),
}
_TERMS = ("clients", "min_clients", "seed", "sparsity", "sparsity_warmup", "min_per_coordinate")
_CLIENTS = 10  # Where neither the settings nor the data say how many.
_DROPOUT_STREAM = 2  # Sampling draws from streams 0 and 1 of the same seed and round.


def _train_on_copy(task: Task, model: Arrays, *rest: Any) -> Trained:
    """The simulated clients share one model, and a task may change the arrays that it gets."""
    return task.train({name: array.copy() for name, array in model.items()}, *rest)


def _clipped_gradients(
    task: Task, settings: dict[str, float], arrays: Arrays, client: int, round_: int
) -> Trained:
    return task.clipped_gradients(arrays, client, settings)


@dataclass(frozen=True)
class Plan:
    config: Config
    scheme: Scheme
    terms: PublicParameters  # With no layout yet.
    spent: list[Figures] = field(default_factory=list)  # On the secure sums behind `task`.

    @classmethod
    def of(cls, config: Config) -> "Plan":
        """Lists every problem at once. What the user's data decides is filled into `config`."""
        problems = Problems()
        bad = _check_values(config, problems)
        known = _check_keys(config, problems)
        if known and not bad & {"seed", "task.decimal"}:
            with problems.noting():
                _complete(config)
            bad = _check_values(config, problems)  # A TorchTask brings settings of its own.
        optimizer, scheme, terms = Optimizer(), None, None
        if known:
            with problems.noting():
                optimizer = Optimizer(**config["optimizer"])
        with problems.noting():
            importable_here()
            scheme = registry.build(config["scheme"])
        # A setting that is already on the list must not hide what is wrong with the others.
        sound = {key: config[key] for key in _TERMS if key not in bad and config[key] is not None}
        with problems.noting():
            terms = PublicParameters(
                Layout(()), optimizer=optimizer, **{"clients": _CLIENTS, **sound}
            )
        if terms and not bad & {"clients", "min_clients", "participation"}:
            with problems.noting():
                _check_sample(terms, config["participation"])
        if config["algorithm"].get("name") == "scaffold" and config["dropout"]:
            problems.found.append(
                "algorithm=scaffold needs dropout=0: a client that drops out changes its control "
                "variate, and their mean misses the change. Use participation for absent clients."
            )
        if terms and known and not bad:
            with problems.noting():
                terms = with_privacy(terms, config)
            with problems.noting():
                Attack.of(config | {"clients": terms.clients})
        if scheme and terms:
            with problems.noting():
                check_security(scheme, terms, config["insecure"] is True)
            _check_scheme(scheme, terms, problems)
        trained = isinstance(config["task"], Sourced) and config["task"].get("solver") != "newton"
        if problems.found and scheme and terms and not bad and trained:
            plan = cls(config, scheme, terms)
            with problems.noting():
                plan.check(plan.rehearsal())
        problems.settle()
        assert scheme and terms
        return cls(config, scheme, terms)

    @property
    def sampled(self) -> int:
        return round(self.config["clients"] * self.config["participation"])

    @cached_property
    def exchanges(self) -> int:
        return count_exchanges(self.scheme, self.terms)

    def task(self) -> Task:
        with fitting_in_memory():
            task = self._build(partial(secure_total, self.scheme, self.terms, self.spent))
        self.check(task)
        Attack.of(self.config).poison(task)
        return task

    def local_training(self, task: Task) -> Train:
        if (privacy := self.terms.privacy) and privacy.unit == "row":
            return partial(_clipped_gradients, task, privacy.row_settings)
        return partial(_train_on_copy, task)

    def simulation(self, train: Train, terms: PublicParameters, engine: Engine) -> Simulation:
        """`terms` are these with the task's layout."""
        steady = self.sampled == self.config["clients"] and not self.config["dropout"]
        transforms = Attack.of(self.config).transforms
        return Simulation(self.scheme, terms, train, self.sampled, steady, engine, transforms)

    def dropouts(self) -> Callable[[int], dict[int, When]]:
        config, clients = self.config, self.terms.clients
        exchanges = self.exchanges if config["dropout"] and config["dropout_at"] == "any" else 0

        def of_round(round_: int) -> dict[int, When]:
            random = np.random.default_rng([config["seed"], round_, _DROPOUT_STREAM])
            leaving = np.flatnonzero(random.random(clients) < config["dropout"]).tolist()
            if not exchanges:
                when: When = config["dropout_at"]
                return {int(client): when for client in leaving}
            moments = 1 + random.integers(exchanges, size=clients)
            return {client: int(moments[client]) for client in leaving}

        return of_round

    def rehearsal(self) -> Task:
        """The task with no secure sum behind it: for its shapes, and never to train."""
        with fitting_in_memory():
            return self._build(clear_total)

    def check(self, task: Task) -> None:
        """Whether the scheme and this machine can serve the task's model."""
        terms = replace(self.terms, layout=Layout.of(task.initial(), task.buffers))
        problems = Problems()
        _check_scheme(self.scheme, terms, problems)
        with problems.noting():
            projected = self.config["execution"] == "projected"
            check_memory(self.scheme, terms, projected, self.sampled, lambda: self.exchanges)
        problems.settle()
        self.warnings(task)
        at = self.config["dropout_at"]
        if self.config["dropout"] and isinstance(at, int) and at > self.exchanges:
            raise ConfigError(
                f"dropout_at={at}, and a round of {self.scheme.name} has {self.exchanges} "
                "exchange(s) with the clients."
            )

    def warnings(self, task: Task) -> list[str]:
        """What to say about the noise before training. Raises if it cannot serve the task."""
        if not (privacy := self.terms.privacy):
            return []
        terms = replace(self.terms, layout=Layout.of(task.initial(), task.buffers))
        found = NoisyCodec.of(self.scheme, terms, self.sampled).warnings()
        if privacy.batch_size:
            rows = statistics.fmean(task.check_rows())
            if not 0.5 <= (ratio := privacy.sampling * rows / privacy.batch_size) <= 2:
                found.append(
                    f"A site samples about {privacy.sampling * rows:,.0f} rows, and the batch size "
                    f"is {privacy.batch_size}, so steps are {ratio:.2g} times as long as the "
                    "learning rate says. Change privacy.sampling or privacy.batch_size."
                )
        return found

    def _build(self, total: Total) -> Task:
        config, settings = self.config, self.config["task"]
        federation = Federation(
            config["clients"],
            config["seed"],
            config["partition"],
            str(config["device"]),
            config["algorithm"],
            self.sampled / config["clients"],
        )
        if isinstance(settings, Sourced):
            problems = Problems()
            with problems.noting():
                return settings.source._build(federation, settings.training, total)
            problems.settle()
        module = importlib.import_module(f"...tasks.builtin.{settings['name']}", __package__)
        given = {key: value for key, value in settings.items() if key != "name"}
        for key, wanted in list(inspect.signature(module.build).parameters.items())[1:]:
            if wanted.kind != wanted.VAR_KEYWORD and key not in given:
                raise missing(f"task.{key}")
        return module.build(federation, **given)


def complete(config: Config) -> None:
    """Fill in what the user's data decides, if it can be read. If not, `Plan.of` says why."""
    quiet = Problems()
    if not _check_values(config, quiet) and "name" in config["task"]:
        with suppress(InputError, DataError):
            _complete(config)


def _complete(config: Config) -> None:
    if config["rounds"] is None:
        config["rounds"] = ROUNDS["sgd"]
    task = config["task"] = load(config["task"], config["seed"])
    sites = task.source._sites if isinstance(task, Sourced) else None
    asked = config["clients"]
    if asked is None:
        config["clients"] = sites or _CLIENTS
    if sites and asked not in (None, sites):
        raise ConfigError(f"clients={asked}, and the data has {sites} sites. Set clients=null.")
    if sites and config["partition"]["name"] not in ("iid", "natural"):
        raise ConfigError(
            f"partition={config['partition']['name']} has nothing to divide: the data comes in "
            "sites. Leave partition out."
        )


def _check_values(config: Config, problems: Problems) -> set[str]:
    """Returns the keys whose values are bad."""
    bad, task = set(), config["task"]
    optional = {*_OPTIONAL, *["task.hidden"] * (task.get("name") in _MAY_BE_LINEAR)}
    optional |= {"rounds", "task.penalty"} if is_study(config) else set()
    for key, check in (CHECKS | _OF_A_STUDY if is_study(config) else CHECKS).items():
        group, _, name = key.rpartition(".")
        node = config[group] if group else config
        if name not in node or (node[name] is None and key in optional):
            continue
        # A user's function gives other keys its own meaning, and may supply the rest later.
        waiting = node[name] is None and not isinstance(task, Sourced)
        if group == "task" and is_own(task) and (name not in TRAINING or waiting):
            continue
        bad.add(key)
        with problems.noting():
            check(key, node[name])
            bad.remove(key)
    return bad


def _check_keys(config: Config, problems: Problems) -> bool:
    """Hydra lets `+key=value` add anything, and a setting that nothing reads is a mistake."""
    before, mine = len(problems.found), is_own(config["task"])
    groups = ("task", "partition", "optimizer", "algorithm", "attack")
    named = {group: config[group].get("name") for group in groups}
    named |= {"task": "own"} if mine else {}
    for group, name in named.items():
        with problems.noting():
            check_choice(f"{group}.name", name, choices(group, built_in=True))
    if len(problems.found) > before:
        return False
    defaults = compose([], named)
    known, free = set(keys(defaults)), ("scheme.", "privacy.", *["task."] * mine)
    for key in keys(config):
        if key not in known and not key.startswith(free) and key.count(".") < 2:
            problems.found.append(str(unknown("setting", key, known)))
    for group in ("partition", "algorithm", "attack"):
        for name in sorted(defaults[group].keys() - config[group].keys()):
            problems.found.append(str(missing(f"{group}.{name}")))
    if named["task"] == "csv" and not defaults["task"].keys() <= config["task"].keys():
        problems.found.append("A file for task=csv must start with 'defaults: [csv]'.")
    return len(problems.found) == before


def _check_sample(terms: PublicParameters, participation: float) -> None:
    if (sampled := round(terms.clients * participation)) < terms.min_clients:
        raise ConfigError(
            f"clients={terms.clients} at participation={participation} gives {sampled} a round, "
            f"and min_clients is {terms.min_clients}. Raise the first two, or lower min_clients."
        )


def _check_scheme(scheme: Scheme, terms: PublicParameters, problems: Problems) -> None:
    """Once more without sparsity, whose refusal would hide the scheme's other objections."""
    refused = bool(terms.sparsity and scheme.refuses_sparsity())
    for each in [terms, *[replace(terms, sparsity=0.0)] * refused]:
        with problems.noting():
            check_terms(scheme, each)
