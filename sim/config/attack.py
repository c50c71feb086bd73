"""A run's `attack` group: which clients are bad, and what they do."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...crypto.common import ConfigError
from ...strategies.common import check_whole
from ...strategies.interface import Transform
from ...strategies.transforms import ScaleUpdate
from ...tasks.interface import Poison, Task
from .composition import Config


@dataclass(frozen=True)
class Attack:
    name: str = "none"
    clients: Sequence[int] = ()
    factor: float = 1.0
    label: int | None = None
    share: float = 1.0

    @classmethod
    def of(cls, config: Config) -> "Attack":
        given, count = config["attack"], config["clients"]
        if given["name"] == "none":
            return cls()
        if isinstance(bad := given["clients"], list):
            for client in bad:
                check_whole("Each entry of attack.clients", client, 0, count - 1)
        else:
            check_whole("attack.clients", bad, 0, count)
            bad = range(bad)
        attack = cls(**given | {"clients": sorted(set(bad))})
        if attack.transforms and config["privacy"].get("unit") == "row":
            raise ConfigError(
                "Under privacy=row a node takes no transform, so it cannot scale its update. Set "
                "attack.factor=1, or take privacy=client."
            )
        return attack

    @property
    def transforms(self) -> list[Transform]:
        return [ScaleUpdate(self.clients, float(self.factor))] * (self.factor != 1)

    def poison(self, task: Task) -> None:
        if self.name in ("flip_labels", "backdoor"):
            task.poison(Poison(self.clients, self.label, self.share))
