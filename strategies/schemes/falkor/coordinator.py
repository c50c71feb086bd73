"""Falkor's coordinator, which takes the uploads and leads the servers. It holds no key."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain

import numpy as np

from ....crypto import mpc
from ....crypto.common import KEY_BYTES
from ....crypto.encoding import split
from ....crypto.masking import read_upload
from ....crypto.mpc import wide
from ...scheme import (
    Aggregator,
    Mean,
    MessageError,
    Packet,
    PartyContext,
    Round,
    SkippedError,
    log,
    read,
    to_bitmap,
)
from .funnel import FunnelTree, LocalFunnel
from .messages import Adopt, Agenda, Moments, Open, Parts, Recall, given
from .plan import FalkorPlan, Settings, shared_key
from .relay import Relay


def _sum(own: wide.Row, shares: Iterable[bytes | None]) -> wide.Row:
    return wide.add(own, *(wide.unpack(given(share), len(own)) for share in shares))


def _agenda(round_: Round, challenge: bytes | None = None) -> Agenda:
    slots = to_bitmap(round_.slots)
    return Agenda(slots, round_.extras, round_.counts, round_.transcript, challenge)


def _words(plan: FalkorPlan, slot: int, vectors: list[bytes]) -> Iterator[np.ndarray]:
    if len(vectors) != len(plan.maskings):
        raise MessageError("short or oversized message: it has another number of batches")
    return (read_upload(*batch, slot) for batch in zip(plan.maskings, vectors, strict=True))


class FalkorAggregator(Aggregator):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def collect(self, round_: Round) -> Mean:
        plan = FalkorPlan(self._settings, round_.terms, round_.turn)
        funnel = FunnelTree(plan, round_) if plan.funnel and plan.batches else LocalFunnel(plan)
        row: wide.Row = []
        # A masked upload cannot be taken out of a sum, so it waits here for its check.
        held: dict[int, tuple[list[bytes], wide.Row]] = {}

        def add(slot: int, vectors: list[bytes], theirs: wide.Row) -> None:
            funnel.add(slot, vectors)
            row[:] = wide.add(row, theirs) if row else theirs

        def absorb(slot: int, reply: Packet) -> None:
            upload = read(reply, Parts)
            theirs = wide.unpack(upload.row, round_.counts + round_.extras + 2)
            for _ in _words(plan, slot, upload.vectors):
                pass  # Every batch is sound before any is added.
            if plan.checks_norms:
                held[slot] = upload.vectors, theirs
            else:
                add(slot, upload.vectors, theirs)

        round_.ask({}, absorb, upload=True)
        notes = {"over_norm_bound": float(_refuse_large(round_, plan, held))} if held else {}
        for slot in round_.slots if held else ():
            add(slot, *held.pop(slot))
        held.clear()
        finish = self._open if self._settings.open_sum else self._compute
        mean = finish(round_, plan, dict(enumerate(funnel.finish(), 1)), row)
        mean.notes.update(notes)
        return mean

    def _open(
        self, round_: Round, plan: FalkorPlan, totals: dict[int, bytes], row: wide.Row
    ) -> Mean:
        agenda, servers = _agenda(round_), len(plan.servers)

        def ask(group: int) -> list[Parts]:
            replies = round_.consult(dict.fromkeys(plan.servers, Open(agenda, group)))
            return [read(reply, Parts) for reply in replies.values()]

        def sums() -> Iterator[np.ndarray]:
            for group, batches in enumerate(plan.groups):
                replies = ask(group) if group else first
                for at, batch in enumerate(batches):
                    shares = [share for reply in replies for share in reply.vectors[at : at + 1]]
                    total = given(totals.pop(batch, None))
                    yield plan.maskings[batch - 1].open(total, shares, servers=servers)

        first, at = ask(0), agenda.weight_at
        row = _sum(row, (reply.row for reply in first))
        notes = _notes(row[0], round_, plan)
        weight, means = plan.quotients(agenda.extras).read_sum(row[at:])
        values = plan.decode(chain.from_iterable(map(split, sums())), weight)
        return Mean(values, means, notes, counts=row[1:at])

    def _compute(
        self, round_: Round, plan: FalkorPlan, totals: dict[int, bytes], row: wide.Row
    ) -> Mean:
        agenda, layout = _agenda(round_), plan.terms.layout
        if list(totals) != list(range(1, len(plan.batches) + 1)):
            raise MessageError("short or oversized message: the funnel's sum has other batches")
        if agenda.extras or not plan.solves:
            totals[0] = wide.to_limbs(row[agenda.weight_at :]).tobytes()
        relay = Relay(round_, plan, agenda, totals)
        recalled = relay.order(dict.fromkeys(plan.servers if plan.keeps_moments else (), Recall()))
        after, notes = _common_round(round_, [read(answer, Moments) for answer in recalled])
        clipped, *counts = _sum(row[: agenda.weight_at], (a.counts for a in relay.exchange(after)))
        notes |= _notes(clipped, round_, plan)
        step, means = np.zeros(layout.count, layout.dtype), []
        for index, values in relay.results(after):
            if index:
                start = plan.batches[index - 1].start
                step[start : start + len(values)] = -values if plan.solves else values
            else:
                means = values.tolist()
        if plan.keeps_moments:
            with suppress(SkippedError):  # A server that misses this adopts at the next start.
                round_.consult(dict.fromkeys(plan.servers, Adopt()))
        return Mean(step, means, notes, stepped=True, counts=counts)


def _common_round(round_: Round, servers: list[Moments]) -> tuple[int, dict[str, float]]:
    """The last round that succeeded, or 0 and a note if a server has lost what it left."""
    after = max([round_._version, *(server.adopted for server in servers)])
    if after and any(after not in server.held for server in servers):
        log.warning("A server has lost its share of the optimiser's moments. They restart at 0.")
        return 0, {"optimizer_restarts": 1.0}
    return after, {}


def unmask_one(plan: FalkorPlan, round_: Round, seats: Mapping[int, PartyContext]) -> Mean | None:
    """For an audit: a client's update, with the keys of all the servers and not the dealer."""
    if plan.solves or not all(server in seats for server in plan.servers):
        return None
    uploads: dict[int, Parts] = {}
    round_.ask({}, lambda slot, reply: uploads.update({slot: read(reply, Parts)}), upload=True)
    ((slot, upload),), agenda = uploads.items(), _agenda(round_)
    keys = [shared_key(seats[server], slot, round_.transcript) for server in plan.servers]
    masks = ([-x for x in plan.row_mask(key, agenda.length)] for key in keys)
    row = wide.add(wide.unpack(upload.row, agenda.length), *masks)
    weight, _ = plan.quotients(agenda.extras).read_sum(row[agenda.weight_at :])
    batches = zip(plan.maskings, _words(plan, slot, upload.vectors), strict=True)
    sums = (masking.signed(words - masking.mask_sum(keys)) for masking, words in batches)
    return Mean(plan.decode(chain.from_iterable(map(split, sums)), weight, checked=False), [])


def _refuse_large(
    round_: Round, plan: FalkorPlan, held: dict[int, tuple[list[bytes], wide.Row]]
) -> int:
    """Have the servers check each client's norm and weight. Returns how many were rejected."""
    agenda, slots = _agenda(round_, secrets.token_bytes(KEY_BYTES)), list(round_.slots)
    sketch = mpc.Sketcher(given(agenda.challenge)).sketch
    share = plan.norm_check(len(slots)).share(
        [sketch(_words(plan, slot, held[slot][0])) for slot in slots],
        [held[slot][1][agenda.weight_at] for slot in slots],
    )
    relay = Relay(round_, plan, agenda, {0: share.tobytes()})
    relay.order({})
    ((_, passes),) = relay.results()
    for slot, passed in zip(slots, passes, strict=True):
        if not passed:
            round_.reject(
                slot,
                f"its update's norm exceeds scheme.norm_bound ({plan.settings.norm_bound:g}), or "
                f"its weight is not from 0 to {plan.weight_cap:g}",
            )
    return len(slots) - len(round_.slots)


def _notes(clipped: int, round_: Round, plan: FalkorPlan) -> dict[str, float]:
    most = len(round_.slots) * round_.terms.layout.count
    # After a check the masks are known to cancel, and a client's false count must stop no round.
    if clipped > most and not plan.checks_norms:
        raise MessageError("wrong key, round or set of clients: the masks do not cancel")
    return {} if round_.terms.privacy else {"clipped": float(min(clipped, most))}
