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
    order = read(request, Order)
    order.agenda.clients(plan)
    name = order.agenda.label(plan.turn, order.index)
    material, exchanges = mpc.deal(order.agenda.job(plan, order.index), name, len(plan.servers))
    pairs = zip(plan.servers, material, strict=True)
    return Material([seat.seal(party, own, name) for party, own in pairs], exchanges)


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
                return self._open(request.agenda, request.index)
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

    def _admit(self, agenda: Agenda, index: int) -> tuple[dict[int, bytes], bool]:
        """The clients' keys, and whether this is the sum's first request.

        A round has one check and then one sum at most, and each of their parts comes once.
        """
        slots, last = agenda.clients(self._plan), self._notes["position"]
        position, named = [int(agenda.challenge is None), index], to_bytes(agenda)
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
        least = self._plan.terms.min_clients
        return self._plan.maskings[batch].share(keys, list(keys), total, min_clients=least)

    def _open(self, agenda: Agenda, index: int) -> Parts:
        if agenda.challenge is not None:
            raise MessageError("foreign message: an opened sum has no check")
        keys, first = self._admit(agenda, index)
        vectors = [
            masking.pack_share(self._index, list(keys), self._vector(index, keys, None))
            for masking in self._plan.maskings[index : index + 1]
        ]
        return Parts(vectors, wide.pack(self._row(agenda, keys) if first else []))

    def _start(self, request: Start, reply: Answers) -> None:
        plan, agenda, index = self._plan, request.order.agenda, request.order.index
        job, name = agenda.job(plan, index), agenda.label(plan.turn, index)
        material = self._seat.unseal(plan.servers.stop, request.material, name)
        keys, first = self._admit(agenda, index)
        total, state = given(request.total) if self._index == 0 else None, None
        if index:
            share = self._vector(index - 1, keys, total)
            if plan.divides:
                factors = np.frombuffer(given(self._notes.get("factors")), np.uint64)
                share = np.concatenate([share, factors])
            if plan.keeps_moments and (moments := self._adopt(request.after)):
                state = moments[index - 1]
        else:
            share = self._few(job, agenda, keys, total)
        if first:
            row = self._row(agenda, keys)
            reply.counts = wide.pack(row[: agenda.weight_at])
        server = mpc.ShareServer(
            job,
            name,
            material,
            share,
            state,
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
                    -sketch(masking.mask_sum([key], threads=1) for masking in plan.maskings)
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
