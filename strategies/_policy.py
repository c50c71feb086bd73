"""What the owner of a node is willing to take part in. The server cannot change it."""

from collections.abc import Collection
from dataclasses import dataclass

from ..crypto._errors import ConfigError
from . import _registry
from ._charter import Charter
from ._scheme import Scheme, breaches, needs_flag
from ._settings import check_flag, check_whole


@dataclass(frozen=True)
class Policy:
    accept: Collection[str | type[Scheme]] | None = None
    min_clients: int = 3
    insecure: bool = False

    def __post_init__(self) -> None:
        for name in self.accepted():
            _registry.find(name)
        check_whole("min_clients", self.min_clients, 1)
        check_flag("insecure", self.insecure)

    def accepted(self) -> list[str]:
        """The names in `accept`. Its classes become known to whichever process asks."""
        return [x if isinstance(x, str) else _registry.adopt(x).name for x in self.accept or ()]

    def check(self, charter: Charter) -> None:
        scheme, terms = charter.scheme, charter.terms
        broken = "; ".join(breaches(scheme, terms))
        if scheme.name not in (_registry.names() if self.accept is None else self.accepted()):
            raise ConfigError(f"{scheme.name} is not among the schemes that this node accepts")
        if self.accept is None and scheme.threat_model().baseline:
            raise ConfigError(
                f"{scheme.name} breaks {broken}. This node's owner can allow it with "
                f"secure_mod.configure(accept=[{scheme.name!r}])"
            )
        if (needs_flag(scheme, terms) or terms.projected) and not self.insecure:
            raise ConfigError(
                f"this run breaks {broken or 'rule 4: its sums are in the clear'}. This node's "
                "owner can allow it with secure_mod.configure(insecure=True)"
            )
        if terms.min_clients < self.min_clients:
            raise ConfigError(
                f"the server would open sums of {terms.min_clients} clients, and this node asks "
                f"for {self.min_clients}. Its owner can change that with "
                "secure_mod.configure(min_clients=...)"
            )
