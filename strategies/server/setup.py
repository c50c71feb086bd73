"""The exchanges of set-up. The server relays public keys and sealed secrets."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...crypto.common import ConfigError, MessageError
from ..common import Packet, read, to_bitmap
from ..interface import Aggregator, check_terms
from ..protocol import (
    PROOF_BYTES,
    ROLE,
    Deal,
    Dealt,
    Greeting,
    Hello,
    Peers,
    Roster,
    SessionConfig,
    Status,
    StoredModel,
    Welcome,
)
from .transport import Transport


class Candidate(NamedTuple):
    node: int
    greeting: Greeting
    status: Status
    site: str | None  # Known to a server that has the list of peers.

    @property
    def order(self) -> tuple[bool, int, int]:
        # Node ids are random under some engines. Partition ids make a run repeatable.
        return self.greeting.rank is None, self.greeting.rank or 0, self.node


@dataclass(frozen=True)
class Seating:
    """Who is which party in one attempt, and the keys that were dealt for it."""

    session: SessionConfig
    parties: list[Candidate]
    dealer: int | None = None
    sealed: tuple[bytes, ...] = ()

    @property
    def nodes(self) -> list[int]:
        return [party.node for party in self.parties]

    def roster(self, parties: Iterable[int]) -> Roster:
        chosen = sorted(set(parties))
        greetings = [self.parties[party].greeting for party in chosen]
        keys, proofs = [x.key for x in greetings], [x.proof or b"" for x in greetings]
        signed = [proof.ljust(PROOF_BYTES, b"\0")[:PROOF_BYTES] for proof in proofs if any(proofs)]
        return Roster(to_bitmap(chosen), b"".join(keys), b"".join(signed))

    def welcome(self, party: int, round_: int, rounds: int, model: StoredModel | None) -> Welcome:
        """A party's place, the public keys that it needs, and its sealed secrets."""
        session, everyone = self.session, range(len(self.parties))
        clients, request = session.terms.clients, session.to_bytes()
        if party >= clients:
            return Welcome(request, party, self.roster(everyone), round_, rounds)
        known = [party, *everyone[clients:], *session.scheme.known_parties(session.terms, party)]
        if self.dealer is None:
            return Welcome(request, party, self.roster(known), round_, rounds, model=model)
        roster = self.roster([*known, self.dealer])
        return Welcome(
            request, party, roster, round_, rounds, self.dealer, self.sealed[party], model
        )


def greet(
    transport: Transport, session: SessionConfig, nodes: list[int], peers: Peers | None
) -> list[Candidate]:
    found: dict[bytes, Candidate] = {}
    request = Hello(session.to_bytes())

    def absorb(node: int, reply: Packet) -> None:
        greeting = read(reply, Greeting)
        if greeting.key in found:
            raise MessageError("duplicate public key")
        site = peers and peers.identify(session, greeting.role, greeting.key, greeting.proof)
        found[greeting.key] = Candidate(node, greeting, read(reply, Status), site)

    transport.exchange(nodes, lambda _: request, absorb)
    return list(found.values())


def _one_a_site(transport: Transport, candidates: list[Candidate]) -> list[Candidate]:
    kept: dict[str | int, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.order):
        if kept.setdefault(candidate.site or candidate.node, candidate) is not candidate:
            transport.reject(
                candidate.node, f"{candidate.site} has a seat, and a site may have one"
            )
    return list(kept.values())


def enrol(
    transport: Transport,
    session: SessionConfig,
    candidates: list[Candidate],
    suspects: Collection[int] = (),
) -> tuple[Seating, Aggregator]:
    """Give each candidate its place, and have keys dealt. `suspects` are the last to deal."""
    scheme, candidates, least = (
        session.scheme,
        _one_a_site(transport, candidates),
        session.terms.min_clients,
    )
    parties = [candidate for candidate in candidates if candidate.greeting.role == "client"]
    if len(parties) < least:
        raise failure(transport, f"{len(parties)} clients joined, and min_clients is {least}.")
    session = replace(session, terms=replace(session.terms, clients=len(parties)))
    check_terms(scheme, session.terms)
    for role in scheme.helpers():
        helper = next((c for c in candidates if c.greeting.role == role and c not in parties), None)
        if helper is None:
            needed = Counter(scheme.helpers())[role]
            raise failure(
                transport,
                f"{scheme.name} needs {needed} node(s) of their own in the role {role!r}. Start "
                f"each with secure_mod and the node setting {ROLE}={role!r}.",
            )
        parties.append(helper)
    seating = Seating(session, parties)
    if scheme.dealer is None:
        return seating, scheme.aggregator(session.terms, b"")
    return _deal(transport, seating, suspects)


def _deal(
    transport: Transport, seating: Seating, suspects: Collection[int]
) -> tuple[Seating, Aggregator]:
    session, results = seating.session, []
    request = Deal(session.to_bytes(), 0, seating.roster(range(len(seating.parties))))

    def absorb(_: int, reply: Packet) -> None:
        dealt = read(reply, Dealt)
        if len(dealt.sealed) != session.terms.clients:
            raise MessageError("short message: the keys do not cover the clients")
        aggregator = session.scheme.aggregator(session.terms, dealt.public)
        results.append(
            (replace(seating, dealer=request.party, sealed=tuple(dealt.sealed)), aggregator)
        )

    for party, candidate in sorted(enumerate(seating.parties), key=lambda x: x[1].node in suspects):
        if candidate.greeting.role == session.scheme.dealer:
            request.party = party
            if transport.exchange([candidate.node], lambda _: request, absorb):
                return results[0]
    raise failure(transport, f"No {session.scheme.dealer} dealt the keys.")


def failure(transport: Transport, problem: str) -> ConfigError:
    reasons = list(dict.fromkeys(rejection.reason for rejection in transport.rejections))[:3]
    # A train function that gets the set-up's message fails on the first record that it looks up.
    hint = ["Does the ClientApp have secure_mod?"] * any("KeyError" in x for x in reasons)
    return ConfigError(" ".join([problem, *(f"Refused: {reason}." for reason in reasons), *hint]))
