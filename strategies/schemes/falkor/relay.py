"""The coordinator's part in computing on shares: it carries the material, and adds the answers."""

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from ....crypto import mpc
from ...scheme import Body, MessageError, Packet, Round, read
from .messages import Agenda, Answers, Compute, Material, Order, Start
from .plan import FalkorPlan


class Relay:
    """Runs an agenda's jobs. `totals` has the coordinator's masked share for each, by index.

    Jobs overlap, so that a group of a mean's batches costs one exchange: the dealer works one group
    ahead, and each starts in the exchange that ends the one before.
    """

    def __init__(
        self, round_: Round, plan: FalkorPlan, agenda: Agenda, totals: dict[int, bytes]
    ) -> None:
        self._round, self._plan, self._agenda, self._totals = round_, plan, agenda, totals
        self._waiting = deque(jobs for jobs in [[0], *plan.groups] if jobs[0] in totals)
        self._left: dict[int, int] = {}  # The answers that each job under way has yet to give.
        self._opened: dict[int, bytes] = {}
        self._material: Packet = {}

    def order(self, beside: Mapping[int, Body]) -> list[Packet]:
        """Ask for the next jobs' material, in one exchange with these requests to servers."""
        dealer = self._plan.servers.stop
        order = {dealer: Order(self._agenda, self._waiting[0])} if self._waiting else {}
        replies = self._round.consult({**beside, **order})
        self._material = replies.pop(dealer, {})
        return list(replies.values())

    def results(self, after: int = 0) -> Iterator[tuple[int, np.ndarray]]:
        """Each job's index and result, as it ends. `order` comes first."""
        plan, agenda = self._plan, self._agenda
        while self._waiting or self._left:
            self.exchange(after)
            for index in [index for index in self._left if mpc.is_last(self._opened[index])]:
                del self._left[index]
                job, name = agenda.job(plan, index), agenda.label(plan.turn, index)
                yield index, mpc.result(job, name, self._opened.pop(index), rate=plan.rate)

    def exchange(self, after: int) -> list[Answers]:
        """One with the servers, which go on from the moments of round `after`."""
        plan, opened = self._plan, list(self._opened.items())
        # A mean needs what the division leaves, and the memory of the group before.
        ready = not plan.divides or all(left <= 1 for left in self._left.values())
        if self._waiting and ready:
            starts = self._starts(after)
            replies = self.order({party: Compute(opened, starts[party]) for party in starts})
        else:
            replies = self._round.consult(dict.fromkeys(plan.servers, Compute(opened))).values()
        answers = [read(reply, Answers) for reply in replies]
        for index in self._left:
            own = [answer for reply in answers for job, answer in reply.answers if job == index]
            self._opened[index] = mpc.combine(own)
            self._left[index] -= 1
        return answers

    def _starts(self, after: int) -> dict[int, Start]:
        jobs, servers = self._waiting.popleft(), self._plan.servers
        material, order = read(self._material, Material), Order(self._agenda, jobs)
        if len(material.sealed) != len(servers):
            raise MessageError("short message: the dealer's material does not cover the servers")
        self._left |= dict.fromkeys(jobs, material.exchanges)
        totals = [self._totals.pop(index) for index in jobs]
        return {
            party: Start(order, sealed, after, totals if party == servers[0] else [])
            for party, sealed in zip(servers, material.sealed, strict=True)
        }
