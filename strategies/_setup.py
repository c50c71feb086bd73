"""The server's side of set-up. It relays public keys and sealed secrets, and can open neither."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..crypto._errors import ConfigError, MessageError
from ..crypto._sealing import KEY_BYTES
from ._charter import Charter
from ._link import Link
from ._mod import ROLE
from ._scheme import check_terms
from ._wire import Packet, take


class Candidate(NamedTuple):
    node: int
    key: bytes
    role: str
    rank: int | None

    @property
    def order(self) -> tuple[bool, int, int]:
        # Node ids are random under some engines. Partition ids make a run repeatable.
        return self.rank is None, self.rank or 0, self.node


@dataclass(frozen=True)
class Roster:
    charter: Charter
    parties: list[Candidate]
    dealer: int | None = None
    public: bytes = b""
    sealed: tuple[bytes, ...] = ()

    @property
    def nodes(self) -> list[int]:
        return [party.node for party in self.parties]


def greet(link: Link, charter: Charter, nodes: list[int]) -> list[Candidate]:
    found: dict[bytes, Candidate] = {}
    request = {"do": "hello", "charter": charter.to_bytes()}

    def absorb(node: int, reply: Packet) -> None:
        key, rank = take(reply, "key", bytes), reply.get("rank")
        if len(key) != KEY_BYTES or key in found:
            raise MessageError("malformed or duplicate public key")
        role = take(reply, "role", str)
        found[key] = Candidate(node, key, role, rank if isinstance(rank, int) else None)

    link.exchange(nodes, lambda _: request, absorb)
    return sorted(found.values(), key=lambda candidate: candidate.order)


def enrol(link: Link, charter: Charter, candidates: list[Candidate]) -> Roster:
    """Give each candidate its place, and have keys dealt for those places."""
    scheme = charter.scheme
    parties = [candidate for candidate in candidates if candidate.role == "client"]
    if len(parties) < charter.terms.min_clients:
        raise _failure(
            link, f"{len(parties)} clients joined, and min_clients is {charter.terms.min_clients}."
        )
    charter = replace(charter, terms=replace(charter.terms, clients=len(parties)))
    check_terms(scheme, charter.terms)
    for role in scheme.helpers():
        helper = next((c for c in candidates if c.role == role and c not in parties), None)
        if helper is None:
            needed = Counter(scheme.helpers())[role]
            raise _failure(
                link,
                f"{scheme.name} needs {needed} node(s) of their own in the role {role!r}. Start "
                f"each with secure_mod and the node setting {ROLE}={role!r}.",
            )
        parties.append(helper)
    roster = Roster(charter, parties)
    return roster if scheme.dealer is None else _deal(link, roster)


def _deal(link: Link, roster: Roster) -> Roster:
    charter, dealt = roster.charter, []
    peers = [(party, candidate.key) for party, candidate in enumerate(roster.parties)]
    request = {"do": "deal", "charter": charter.to_bytes(), "peers": peers}

    def absorb(_: int, reply: Packet) -> None:
        sealed = take(reply, "sealed", list)
        if len(sealed) != charter.terms.clients or not all(isinstance(s, bytes) for s in sealed):
            raise MessageError("short message: the keys do not cover the clients")
        dealt.extend([take(reply, "public", bytes), tuple(sealed)])

    for party, candidate in enumerate(roster.parties):
        if candidate.role == charter.scheme.dealer:
            request["party"] = party
            if link.exchange([candidate.node], lambda _: request, absorb):
                return replace(roster, dealer=party, public=dealt[0], sealed=dealt[1])
    raise _failure(link, f"No {charter.scheme.dealer} dealt the keys.")


def welcomes(roster: Roster) -> list[Packet]:
    """For each party: its place, the public keys that it needs, and its sealed secrets."""
    charter, clients = roster.charter.to_bytes(), roster.charter.terms.clients
    everyone = range(len(roster.parties))
    packets = []
    for party in everyone:
        known = {party, roster.dealer, *everyone[clients:]} if party < clients else set(everyone)
        peers = [(other, roster.parties[other].key) for other in known if other is not None]
        packet = {"do": "welcome", "charter": charter, "party": party, "peers": peers}
        if party < len(roster.sealed):
            packet |= {"dealer": roster.dealer, "sealed": roster.sealed[party]}
        packets.append(packet)
    return packets


def _failure(link: Link, problem: str) -> ConfigError:
    reasons = list(dict.fromkeys(rejection.reason for rejection in link.rejections))[:3]
    return ConfigError(" ".join([problem, *(f"Refused: {reason}." for reason in reasons)]))
