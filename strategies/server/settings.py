"""The server's settings, checked once for the strategy and for the grid."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from flwr.serverapp import Grid

from ...crypto.common import ConfigError
from ..common import check_flag, check_whole, log
from ..interface import (
    PublicParameters,
    Scheme,
    Transform,
    breaches,
    check_terms,
    needs_flag,
    trusts_server,
)
from ..protocol import PeerList, Peers, SessionConfig, registry
from .coordinator import Coordinator
from .membership import Membership
from .model_sync import ModelSync
from .transport import Transport


def new_run() -> str:
    return secrets.token_hex(8)


def check_transforms(transforms: Iterable[Transform]) -> tuple[Transform, ...]:
    stages = tuple(transforms)
    for stage in stages:
        if not (isinstance(stage, Transform) and is_dataclass(stage)):
            raise ConfigError(f"A transform is a dataclass instance of Transform, not {stage!r}.")
    return stages


def check_security(scheme: Scheme, terms: PublicParameters, insecure: bool) -> None:
    check_flag("insecure", insecure)
    if needs_flag(scheme, terms) and not insecure:
        raise ConfigError(
            f"This run breaks {'; '.join(breaches(scheme, terms))}. Set insecure=true to run it "
            "all the same."
        )


@dataclass
class ServerSettings:
    """`terms` lacks the clients and the tensors, which are known at set-up."""

    scheme: Scheme
    terms: PublicParameters
    transforms: tuple[Transform, ...]
    peers: PeerList | None
    rotate_every: int | None
    max_message_bytes: int

    @classmethod
    def checked(
        cls,
        spec: registry.Spec,
        settings: Mapping[str, Any],
        terms: PublicParameters,
        insecure: bool,
        transforms: Iterable[Transform],
        peers: PeerList | None,
        rotate_every: int | None,
        max_message_bytes: int,
    ) -> "ServerSettings":
        check_whole("max_message_bytes", max_message_bytes, 1)
        if rotate_every is not None:
            check_whole("rotate_every", rotate_every, 1)
        scheme = registry.build(spec, settings)
        check_security(scheme, terms, insecure)
        check_terms(
            scheme, replace(terms, clients=max(terms.min_clients, terms.min_per_coordinate))
        )
        peers = peers if peers is None or isinstance(peers, str | os.PathLike) else [*peers]
        if peers is not None:
            Peers.load(peers).check_helpers(scheme.name, scheme.helpers())
        return cls(
            scheme, terms, check_transforms(transforms), peers, rotate_every, max_message_bytes
        )

    def summary(self, share_model: bool) -> None:
        sees = self.scheme.threat_model().server_sees
        if share_model and self.scheme.clients_open:
            sees = f"{sees.removesuffix(' only')}, and every mean, which the clients hand to it"
        log.info("Secure aggregation: %s. The server sees %s.", self.scheme, sees)
        if privacy := self.terms.privacy:
            text = "Privacy of a %s: epsilon %g at delta %g over %d round(s), with %s noise."
            promise = privacy.unit, privacy.epsilon, privacy.delta, privacy.rounds, privacy.noise
            log.info(text, *promise)
            if trusts_server(self.scheme, privacy):
                log.warning("That epsilon does not hold against whoever adds or opens the sums.")
        for breach in breaches(self.scheme, self.terms):
            log.warning("This run breaks %s.", breach)

    def coordinator(
        self,
        grid: Grid,
        session: SessionConfig,
        sync: ModelSync,
        rounds: int,
        least: tuple[int, int],
        timeout: float,
    ) -> Coordinator:
        transport = Transport(grid, session.run, timeout, self.max_message_bytes)
        membership = Membership(
            transport, session, sync, rounds, least, self.peers, self.rotate_every
        )
        return Coordinator(transport, membership, sync)
