"""A run's `privacy` group, completed from its other settings."""

from typing import Any

from ...crypto.common import ConfigError
from ...strategies.interface import PublicParameters
from ...strategies.privacy import Privacy
from .composition import Config

_SKIPPED = 0.01  # The share of rounds that the default of `honest` may lose to drop-outs.
# Under `row` a round is one plain step, so these must leave local training as that.
_ONE_STEP = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0}
_ONE_STEP |= {"cycle": None, "max_grad_norm": None, "precision": "float32"}


def _likely(sampled: int, dropout: float) -> int:
    """How many clients are all but sure to arrive."""
    from scipy.stats import binom  # Slow to import.

    return max(int(binom.ppf(_SKIPPED, sampled, 1 - dropout)), 1)


def with_privacy(terms: PublicParameters, config: Config) -> PublicParameters:
    given: dict[str, Any] = config["privacy"]
    if given == {"unit": None}:
        return terms
    if given.get("unit") == "row":
        given = given | _of_task(config, given)
    elif config["algorithm"].get("name") == "scaffold":
        raise ConfigError("algorithm=scaffold cannot keep its control variates true under noise.")
    privacy, sampled = Privacy.of(given), round(terms.clients * config["participation"])
    assert privacy
    privacy = privacy.calibrated(config["rounds"], _likely(sampled, config["dropout"]))
    if privacy.shares > sampled:
        raise ConfigError(f"privacy.honest={privacy.honest}, and a round has {sampled} clients.")
    return terms._with_privacy(privacy)


def _of_task(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    task = config["task"]
    if "lr" not in task or "batch_size" not in task:
        raise ConfigError(f"privacy=row needs a task that trains by gradient, not {task['name']}.")
    idle = {f"task.{k}": v for k, v in _ONE_STEP.items() if task.get(k) not in (v, None)}
    idle |= {"algorithm": "fedavg"} if config["algorithm"].get("name") != "fedavg" else {}
    if idle:
        changes = " ".join(f"{key}={'null' if x is None else x}" for key, x in idle.items())
        raise ConfigError(
            "Under privacy=row a round is one plain step, and optimizer= chooses what is done with "
            f"it. Set {changes}."
        )
    return {key: task[key] for key in ("lr", "batch_size") if given.get(key) is None}
