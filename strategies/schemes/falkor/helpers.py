"""Falkor's servers and its dealer. Each lives for one request, and holds only its own seat."""

from typing import Any, cast

import numpy as np

from ....crypto import mpc
from ....crypto.mpc import wide
from ...scheme import Body, MessageError, Packet, PartyContext, from_bytes, read, to_bytes
from .messages import (
    Adopt,
    Agenda,
    Answers,
    Compute,
    Material,
    Moments,
    Open,
    Order,
    Parts,
    Recall,
    Start,
    given,
)
from .plan import FalkorPlan, shared_key


def deal(plan: FalkorPlan, seat: PartyContext, request: Packet) -> Material:
    """The dealer is told nothing that depends on an update, except who is in the sum."""
    order, reply = read(request, Order), Material([[] for _ in plan.servers], 0)
    order.agenda.clients(plan)
    if order.jobs not in [[0], *plan.groups]:
        raise MessageError("foreign message: this round has no such computation")
    for index in order.jobs:
        job, name = order.agenda.job(plan, index), order.agenda.label(plan.turn, index)
        material, reply.exchanges = mpc.deal(job, name, len(plan.servers))
        for party, own, sealed in zip(plan.servers, material, reply.sealed, strict=True):
            sealed.append(seat.seal(party, own, name))
    return reply


class FalkorServer:
    """`seat.memory` maps rounds to shares of the moments: the adopted one, and one on trial."""

    def __init__(self, plan: FalkorPlan, seat: PartyContext) -> None:
        self._plan, self._seat, self._notes = plan, seat, seat.notes
        self._index = seat.party - plan.terms.clients
        if self._notes.get("turn") != list(plan.turn):
            self._notes.clear()
            self._notes |= {"turn": list(plan.turn), "position": [], "transcripts": {}, "new": {}}
            if seat.cache is not None:
                seat.cache["jobs"] = {}

    def serve(self, packet: Packet) -> Body:
        memory, requests = self._seat.memory, cast(Any, Open | Compute | Recall | Adopt)
        match read(packet, requests), self._plan.settings.open_sum:
            case Open() as request, True:
                return self._open(request.agenda, request.group)
            case Compute() as request, False:
                opened = request.opened
                reply = Answers([(i, self._step(i, self._revive(i), own)) for i, own in opened])
                if request.start:
                    self._start(request.start, reply)
                return reply
            case Recall(), False:
                held = [int(round_) for round_ in memory.get("moments", {})]
                return Moments(memory.get("adopted", 0), held)
            case Adopt(), False:
                self._adopt(self._plan.turn.round)
                return {}
        raise MessageError("foreign message: it asks for nothing that this server does")

    def _admit(self, agenda: Agenda, indexes: list[int]) -> tuple[dict[int, bytes], bool]:
        """The clients' keys, and whether this is the sum's first request.

        A round has one check and then one sum at most, and each of their parts comes once.
        """
        slots, last = agenda.clients(self._plan), self._notes["position"]
        position, named = [int(agenda.challenge is None), *indexes], to_bytes(agenda)
        follows = last[:1] == position[:1]
        if position <= last or (follows and named != self._notes["agenda"]):
            raise MessageError("duplicate message: a server answers for one set of clients a round")
        self._notes |= {"position": position, "agenda": named}
        keys = {slot: shared_key(self._seat, slot, agenda.transcript) for slot in slots}
        return keys, agenda.challenge is None and not follows

    def _row(self, agenda: Agenda, keys: dict[int, bytes]) -> wide.Row:
        """Minus the sum of the row's masks."""
        row = [0] * agenda.length
        for key in keys.values():
            row = wide.add(row, self._plan.row_mask(key, agenda.length))
        return [-number for number in row]

    def _vector(self, batch: int, keys: dict[int, bytes], total: bytes | None) -> np.ndarray:
        """A share of a batch's sums, followed by the division's factors if it needs them."""
        plan, masking = self._plan, self._plan.maskings[batch - 1]
        share = masking.share(keys, list(keys), total, min_clients=plan.terms.min_clients)
        if not plan.divides:
            return share
        return np.concatenate([share, np.frombuffer(given(self._notes.get("factors")), np.uint64)])

    def _open(self, agenda: Agenda, group: int) -> Parts:
        plan, groups = self._plan, self._plan.groups or [[]]
        if agenda.challenge is not None or group >= len(groups):
            raise MessageError("foreign message: this round has no such sum")
        keys, first = self._admit(agenda, [group])
        vectors = [
            plan.maskings[n - 1].pack_share(self._index, list(keys), self._vector(n, keys, None))
            for n in groups[group]
        ]
        return Parts(vectors, wide.pack(self._row(agenda, keys) if first else []))

    def _start(self, request: Start, reply: Answers) -> None:
        plan, agenda, indexes = self._plan, request.order.agenda, request.order.jobs
        totals = request.totals if self._index == 0 else [None] * len(indexes)
        if indexes not in [[0], *plan.groups]:
            raise MessageError("foreign message: this round has no such computation")
        if not len(indexes) == len(request.material) == len(totals):
            raise MessageError("short message: a part is missing")
        jobs = [(agenda.job(plan, index), agenda.label(plan.turn, index)) for index in indexes]
        materials = [
            self._seat.unseal(plan.servers.stop, sealed, name)
            for sealed, (_, name) in zip(request.material, jobs, strict=True)
        ]
        keys, first = self._admit(agenda, indexes)
        if first:
            reply.counts = wide.pack(self._row(agenda, keys)[: agenda.weight_at])
        for index, (job, name), material, total in zip(
            indexes, jobs, materials, totals, strict=True
        ):
            share = (
                self._vector(index, keys, total) if index else self._few(job, agenda, keys, total)
            )
            moments = self._adopt(request.after) if index and plan.keeps_moments else None
            server = mpc.ShareServer(
                job,
                name,
                material,
                share,
                moments[index - 1] if moments else None,
                rate=plan.rate,
                noise=plan.settings.noise if index else 0,
                replayable=self._seat.cache is None,
            )
            reply.answers.append((index, self._step(index, server, b"")))

    def _few(
        self, job: mpc.Computation, agenda: Agenda, keys: dict[int, bytes], total: bytes | None
    ) -> np.ndarray:
        """A share for the check of the norms, or for the division."""
        plan, at = self._plan, agenda.weight_at
        if isinstance(job, mpc.NormCheck):
            sketch = mpc.Sketcher(given(agenda.challenge)).sketch
            share = job.share(
                [
                    -sketch(piece for masking in plan.maskings for piece in masking.mask(key))
                    for key in keys.values()
                ],
                [-plan.row_mask(key, at + 1)[at] for key in keys.values()],
            )
        else:
            share = wide.to_limbs(self._row(agenda, keys)[at:])
        if total is not None and len(total) != share.nbytes:
            raise MessageError("short or oversized message: the coordinator's share does not fit")
        return share if total is None else share + np.frombuffer(total, "<u8")

    def _adopt(self, round_: int) -> list[bytes] | None:
        """Keep the moments that this round left, and no others. Round 0 left none."""
        plan, states = self._plan, self._seat.memory.get("moments", {}).get(str(round_))
        if round_ and states is None:
            raise MessageError(f"this server holds no optimiser state of round {round_}")
        if isinstance(states, bytes):
            whole, *batches = map(plan.step_job, [range(plan.terms.layout.count), *plan.batches])
            states = mpc.split_state(states, whole, batches)
        self._seat.memory.update(adopted=round_, moments={str(round_): states} if states else {})
        return states

    def _revive(self, index: int) -> mpc.ShareServer:
        """It takes only the opening that it waits for: two answers under one mask would leak."""
        if live := (self._seat.cache or {}).get("jobs", {}).get(index):
            return live
        if not (transcript := self._notes["transcripts"].get(str(index))):
            raise MessageError("stale message: this server has no such computation under way")
        agenda = read(from_bytes(self._notes["agenda"]), Agenda)
        job, name = agenda.job(self._plan, index), agenda.label(self._plan.turn, index)
        return mpc.ShareServer.replay(job, name, transcript)

    def _step(self, index: int, server: mpc.ShareServer, opened: bytes) -> bytes:
        answer, plan, notes = server.step(opened), self._plan, self._notes
        if (cache := self._seat.cache) is None:
            notes["transcripts"][str(index)] = [] if server.done else server.transcript
        else:
            cache["jobs"][index] = None if server.done else server
        if server.done and not index:
            notes["factors"] = server.kept.tobytes()
        elif server.done and plan.keeps_moments:
            new = notes["new"]
            new[str(index)] = server.state
            if len(new) == len(plan.batches):
                states = [new.pop(str(batch + 1)) for batch in range(len(new))]
                self._seat.memory["moments"][str(plan.turn.round)] = states
        return answer
