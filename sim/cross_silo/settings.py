"""An application's settings, checked before any file is read."""

from functools import partial

from ...crypto.common import ConfigError
from ...strategies.common import check_number, check_whole, unknown
from ...strategies.cross_silo import SECURE_BITS, Protection
from ..config import CHECKS, Config, Problems, choices, compose, keys, missing

HORIZONTAL = "horizontal_logreg"
_CHECKS = CHECKS | {
    "clients": partial(check_whole, least=1, most=10_000),
    "scheme.key_bits": partial(check_whole, least=512, most=8192),
    "scheme.workers": partial(check_whole, least=1, most=1024),
    "task.test_share": partial(check_number, interval="[0, 1)"),
    "task.lr": partial(check_number, interval="(0, 1]"),
    "task.l2": partial(check_number, interval="[1e-6, 1e12]"),
    "task.depth": partial(check_whole, least=1, most=10),
    "task.bins": partial(check_whole, least=2, most=256),
    "task.min_hessian": partial(check_number, interval="[1e-6, inf)"),
}
_OPTIONAL = ("scheme.workers", "task.decimal")
_MAY_LACK = ("task.site", "task.ignore", "task.categorical", "task.decimal")
# Settings of federated averaging, which must keep their defaults.
_UNUSED = (
    *("participation", "dropout", "sparsity", "sparsity_warmup", "min_per_coordinate"),
    *("dropout_at", "execution", "engine", "optimizer", "algorithm", "attack"),
    *("scheme.bits", "scheme.params", "scheme.batched", "scheme.clip", "scheme.clip_sigmas"),
    "scheme.normalise",
)
_ABSENT = object()


def _value(config: Config, key: str) -> object:
    group, _, name = key.rpartition(".")
    return (config[group] if group else config).get(name, _ABSENT)


def check(config: Config) -> None:
    task = config["task"]["name"]
    if (scheme := config["scheme"].get("name")) not in ("paillier", "plain"):
        raise ConfigError(f"task={task} runs under scheme=paillier or scheme=plain, not {scheme}.")
    if config["privacy"].get("unit"):
        raise ConfigError(f"privacy does not cover task={task}. Leave it out.")
    defaults, problems = compose([], {"task": task, "scheme": scheme}), Problems()
    known, unused = set(keys(defaults)), _UNUSED
    if task != HORIZONTAL:
        unused = (*unused, "partition", "clients", "min_clients", *["rounds"] * (task == "psi"))
    for key in keys(config):
        value = _value(config, key) if key.count(".") < 2 else None
        with problems.noting():
            if key not in known and not key.startswith(("partition.", "optimizer.", "algorithm.")):
                raise unknown("setting", key, known)
            if key in unused and value != _value(defaults, key):
                raise ConfigError(f"{key} does not apply to task={task}. Leave it out.")
            optional = key in _OPTIONAL or (key == "clients" and task == HORIZONTAL)
            if key in _CHECKS and not (value is None and optional):
                _CHECKS[key](key, value)
    for key in sorted(known - set(keys(config)) - set(_MAY_LACK)):
        if key.startswith("task."):
            problems.found.append(str(missing(key)))
    if config["partition"].get("name") in choices("partition", built_in=True):
        needed = compose([], {"partition": config["partition"]["name"]})["partition"]
        for name in sorted(needed.keys() - config["partition"].keys()):
            problems.found.append(str(missing(f"partition.{name}")))
    problems.settle()
    bits = protection(config).key_bits or SECURE_BITS
    if bits % 2:
        raise ConfigError(f"scheme.key_bits must be even, not {bits}.")
    if bits < SECURE_BITS and not config["insecure"]:
        raise ConfigError(
            f"A {bits}-bit key is below {SECURE_BITS}. Set insecure=true to run it all the same."
        )


def protection(config: Config) -> Protection:
    return Protection(
        config["scheme"].get("key_bits"), config["scheme"].get("workers", 1), config["insecure"]
    )
