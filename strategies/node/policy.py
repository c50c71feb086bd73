"""What the owner of a node is willing to take part in. The server cannot change it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np

from ...crypto.common import ConfigError, MessageError
from ..common import MESSAGE_BYTES, check_flag, check_whole, unknown
from ..interface import Scheme, Transform, breaches, check_sharing, needs_flag, trusts_server
from ..privacy import Budget
from ..protocol import (
    INITIAL,
    ROLE,
    File,
    PeerList,
    Peers,
    SessionConfig,
    SiteKey,
    Welcome,
    checkpoint,
    registry,
)

# A name, a class, or a mapping of `name` and the settings that the scheme must have.
Accepted: TypeAlias = str | type[Scheme] | Mapping[str, Any]
_KEY, _PEERS, _ACCEPT = "blindsum-key", "blindsum-peers", "blindsum-accept"
_LEAST, _LIMIT = "blindsum-min-clients", "blindsum-max-message-bytes"
_CHECKPOINT = "blindsum-checkpoint"
_BUDGET = {f"blindsum-privacy-{field.name}": field.name for field in fields(Budget)}
_SETTINGS = (ROLE, _KEY, _PEERS, _ACCEPT, _LEAST, _LIMIT, *_BUDGET, _CHECKPOINT)


def _name(entry: Accepted) -> str:
    which = entry.get("name", "") if isinstance(entry, Mapping) else entry
    return which if isinstance(which, str) else registry.adopt(which).name


def _wanted(entry: Accepted) -> dict[str, Any]:
    return {k: v for k, v in entry.items() if k != "name"} if isinstance(entry, Mapping) else {}


@dataclass(frozen=True)
class Policy:
    accept: Collection[Accepted] | None = None
    min_clients: int = 3
    insecure: bool = False
    key: File | None = None
    peers: PeerList | None = None
    sparse: bool | None = None
    max_message_bytes: int = MESSAGE_BYTES
    transforms: tuple[type[Transform], ...] = ()
    share_model: bool = False
    queries: bool = False
    checkpoint: File | None = None
    budgets: tuple[Budget, ...] = ()  # The app's, and that of the node's own settings.
    only: tuple[str, ...] | None = None  # The node's own settings narrow `accept` to these.

    def __post_init__(self) -> None:
        for entry in self.accept or ():
            registry.find(_name(entry))
            if wanted := _wanted(entry):
                registry.build(_name(entry), wanted)
        for kind in self.transforms:
            if not (isinstance(kind, type) and issubclass(kind, Transform)):
                raise ConfigError(f"transforms takes subclasses of Transform, not {kind!r}.")
        check_whole("min_clients", self.min_clients, 1)
        check_whole("max_message_bytes", self.max_message_bytes, 1)
        check_flag("insecure", self.insecure)
        check_flag("share_model", self.share_model)
        check_flag("queries", self.queries)
        checkpoint.check_path(self.checkpoint)
        check_flag("sparse", False if self.sparse is None else self.sparse)

    def on_node(self, given: Mapping[str, Any]) -> "Policy":
        """With a SuperNode's settings, which name its files and can only tighten the rest."""
        for name in given.keys() - _SETTINGS:
            raise unknown("node setting", name, _SETTINGS)
        changes: dict[str, Any] = {}
        for field, name in (("key", _KEY), ("peers", _PEERS), ("checkpoint", _CHECKPOINT)):
            if name in given:
                changes[field] = str(given[name])
        if demand := {field: given[name] for name, field in _BUDGET.items() if name in given}:
            changes["budgets"] = (*self.budgets, Budget.of(demand))
        if _ACCEPT in given:
            names = str(given[_ACCEPT]).split(",")
            self.accepted()
            changes["only"] = tuple(registry.find(name.strip()).name for name in names)
        for field, name, tighter in (
            ("min_clients", _LEAST, max),
            ("max_message_bytes", _LIMIT, min),
        ):
            if name in given:
                check_whole(name, given[name], 1)
                changes[field] = tighter(getattr(self, field), given[name])
        return replace(self, **changes) if changes else self

    def accepted(self) -> list[str]:
        """The names in `accept`. Its classes become known to whichever process asks."""
        return [_name(entry) for entry in self.accept or ()]

    @property
    def pinned(self) -> bool:
        return self.key is not None or self.peers is not None

    @property
    def passes_clear(self) -> bool:
        """Whether a stock server's messages reach the app."""
        plain = "plain" in self.accepted() and "plain" in (self.only or ["plain"])
        return plain and not (self.pinned or self.budgets)

    def pins(self) -> tuple[SiteKey, Peers] | None:
        """Read anew for each set-up, so that a changed file counts from the next."""
        if not self.pinned:
            return None
        if self.key is None or self.peers is None:
            raise ConfigError(f"key and peers go together, as do {_KEY} and {_PEERS}")
        return SiteKey.load(self.key), Peers.load(self.peers)

    def check_call(self, message_type: str) -> None:
        """Which of the app's functions a server may call for their sums."""
        family = message_type.partition(".")[0]
        if family not in ("train", "evaluate", "query", INITIAL):
            raise ConfigError("only train, evaluate and query messages can be summed")
        if family == "query" and not self.queries:
            raise ConfigError(
                "the server sends a query. This node's owner can allow it with "
                "secure_mod.configure(queries=True)"
            )

    def check(self, session: SessionConfig) -> None:
        scheme, terms = session.scheme, session.terms
        broken = "; ".join(breaches(scheme, terms))
        self._check_scheme(scheme)
        session.check_covered()
        for budget in self.budgets:
            budget.check(
                terms.privacy, bool(terms.privacy and trusts_server(scheme, terms.privacy))
            )
        if self.accept is None and scheme.threat_model().baseline:
            raise ConfigError(
                f"{scheme.name} breaks {broken}. This node's owner can allow it with "
                f"secure_mod.configure(accept=[{scheme.name!r}])"
            )
        if needs_flag(scheme, terms) and not self.insecure:
            raise ConfigError(
                f"this run breaks {broken}. This node's owner can allow it with "
                "secure_mod.configure(insecure=True)"
            )
        if session.calls and scheme.clients_open:
            if not self.share_model:
                raise ConfigError(
                    "the server asks the clients to hand it every mean. This node's owner can "
                    "allow it with secure_mod.configure(share_model=True)"
                )
            check_sharing(scheme, self.insecure)
        if terms.min_clients < self.min_clients:
            raise ConfigError(
                f"the server would open sums of {terms.min_clients} clients, and this node asks "
                f"for {self.min_clients}. Its owner can change that with "
                "secure_mod.configure(min_clients=...)"
            )
        if terms.sparsity and not (not self.pinned if self.sparse is None else self.sparse):
            raise ConfigError(
                "sparsity shows the server which coordinates a client picked. This node's owner "
                "can allow it with secure_mod.configure(sparse=True)"
            )
        stateful = scheme.clients_open or scheme.helpers() or terms.sparsity or session.transforms
        if session.checkpoint and stateful and self.checkpoint is None:
            raise ConfigError(
                "this run can resume only if its nodes keep checkpoints too. This node's owner can "
                f"name a folder with secure_mod.configure(checkpoint=...) or {_CHECKPOINT}"
            )
        # A short message can describe a model of any size.
        size = sum(math.prod(t.shape) * np.dtype(t.dtype).itemsize for t in terms.layout.tensors)
        if size > self.max_message_bytes:
            raise MessageError(
                f"oversized model: {size:,} bytes, and max_message_bytes is "
                f"{self.max_message_bytes:,}"
            )

    def afford(self, request: Welcome, site: object) -> None:
        """Refuse to join a run whose remaining rounds this site's account has no room for."""
        privacy = SessionConfig.from_bytes(request.session, self.transforms).terms.privacy
        for budget in self.budgets if privacy else ():
            assert privacy
            budget.afford(privacy, site, max(privacy.rounds - request.round + 1, 0))

    def _check_scheme(self, scheme: Scheme) -> None:
        names = registry.names() if self.accept is None else self.accepted()
        if scheme.name not in names or scheme.name not in (self.only or names):
            raise ConfigError(f"{scheme.name} is not among the schemes that this node accepts")
        choices = [_wanted(entry) for entry in self.accept or () if _name(entry) == scheme.name]
        unmet = [{k: v for k, v in c.items() if getattr(scheme, k) != v} for c in choices]
        if unmet and all(unmet):
            needs = ", ".join(f"{key}={value!r}" for key, value in unmet[0].items())
            raise ConfigError(f"this node accepts {scheme.name} only with {needs}")
