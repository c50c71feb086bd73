"""The privacy that a site's owner demands, and the file in which the site keeps its account."""

import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from ...crypto.common import ConfigError
from ..common import (
    check_choice,
    check_number,
    check_whole,
    log,
    opened_folder,
    replace_file,
    unknown,
)
from .accountant import ORDERS, epsilon_of
from .settings import UNITS, Privacy


class _Account(msgspec.Struct):
    format: Literal["blindsum-account/1"]
    unit: str
    uploads: int
    # By order: the sum of the uploads' Rényi divergences.
    rdp: dict[int, Annotated[float, msgspec.Meta(ge=0)]]
    epsilon: float = 0.0  # These two are for the owner to read.
    delta: float = 0.0


@dataclass(frozen=True)
class Budget:
    """The most that all runs together may spend.

    Attributes:
        honest: The most clients whose noise this site will count on.
    """

    unit: str
    epsilon: float
    account: str | os.PathLike[str]
    delta: float = 1e-5
    honest: int | None = None

    def __post_init__(self) -> None:
        check_choice("privacy.unit", self.unit, UNITS)
        check_number("privacy.epsilon", self.epsilon)
        check_number("privacy.delta", self.delta, "[1e-15, 1)")
        if self.honest is not None:
            check_whole("privacy.honest", self.honest, 1)
        if not (isinstance(self.account, str | os.PathLike) and Path(self.account).name):
            raise ConfigError(f"privacy.account must be a file's path, not {self.account!r}.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        names = {field.name: field.default is MISSING for field in fields(cls)}
        for name in given.keys() - names if isinstance(given, Mapping) else ():
            raise unknown("setting of a node's privacy", name, names)
        if not isinstance(given, Mapping) or any(names[x] for x in names.keys() - given.keys()):
            raise ConfigError("A node's privacy needs a unit, an epsilon and an account file.")
        return cls(**given)

    def check(self, privacy: Privacy | None, trusting: bool) -> None:
        """Refuse a run of another kind. A `trusting` one has no epsilon against the server."""
        demand = f'this node demands privacy={{"unit": "{self.unit}", "epsilon": {self.epsilon:g}}}'
        if privacy is None or privacy.unit != self.unit:
            raise ConfigError(f"{demand}, and the run has {privacy.unit if privacy else 'none'}")
        if trusting:
            raise ConfigError(f"{demand}, and this run has a party that sees too little noise")
        if self.honest and privacy.shares > self.honest:
            raise ConfigError(
                f"the run counts on the noise of {privacy.shares} clients, and this node on "
                f"{self.honest} at most. Lower privacy.honest"
            )

    def afford(self, privacy: Privacy, site: object, rounds: int) -> None:
        """Refuse so many more rounds, if they would take the account past the limit."""
        self._after(self._load(self._path(site)), privacy, rounds)

    def _path(self, site: object) -> Path:
        """Simulated nodes share one mod, so `{partition-id}` in the path tells them apart."""
        return (
            Path(os.fspath(self.account).replace("{partition-id}", str(site)))
            .expanduser()
            .resolve()
        )

    def _load(self, path: Path) -> _Account:
        try:
            account = msgspec.json.decode(path.read_bytes(), type=_Account)
        except FileNotFoundError:
            return _Account("blindsum-account/1", self.unit, 0, dict.fromkeys(ORDERS, 0.0))
        except (OSError, ValueError) as error:
            log.error("Cannot read the account %s: %s", path, error)
            raise ConfigError("this node cannot read its privacy account") from None
        if account.unit != self.unit or tuple(account.rdp) != ORDERS:
            raise ConfigError(f"this node's privacy account is not one for the unit {self.unit}")
        return account

    def _after(self, account: _Account, privacy: Privacy, rounds: int) -> _Account:
        total = np.array(list(account.rdp.values())) + rounds * privacy.rdp
        if not (epsilon := epsilon_of(total, self.delta)) <= self.epsilon:
            raise ConfigError(
                f"{rounds} more round(s) would take this node's privacy account to epsilon "
                f"{epsilon:.4g} at delta {self.delta:g}, and its owner allows {self.epsilon:g}"
            )
        rdp, uploads = dict(zip(ORDERS, total.tolist(), strict=True)), account.uploads + rounds
        return _Account(account.format, self.unit, uploads, rdp, epsilon, self.delta)


def spend(budgets: Sequence[Budget], privacy: Privacy, site: object) -> None:
    """Enter one upload in each account. It may leave only once this has returned."""
    for path in dict.fromkeys(budget._path(site) for budget in budgets):
        with _locked(path):
            sharing = [budget for budget in budgets if budget._path(site) == path]
            accounts = [budget._after(budget._load(path), privacy, 1) for budget in sharing]
            replace_file(path, msgspec.json.format(msgspec.json.encode(accounts[-1])), mode=0o600)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Against another run at the same site."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened_folder(path.parent) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
