"""Each party's own compute time by stage. With no active meter, as in deployment, it is free."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ...crypto.common import compile_kernels, cpu_time

_T = TypeVar("_T")
SERVER = -1
Seconds = dict[tuple[int, str], float]  # By party and stage.
_active: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class Times(NamedTuple):
    wall: Seconds
    cpu: Seconds


def _no_times() -> Times:
    return Times(defaultdict(float), defaultdict(float))


class Meter:
    """Charges each moment to one party and one stage: the innermost that is open.

    `memory` is how many results of `once` it keeps.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter, memory: int = 2) -> None:
        self._clock, self._since = clock, (clock(), cpu_time())
        self._account: tuple[int, str | None] = (SERVER, None)
        self._times = _no_times()
        self._shared: dict[Hashable, tuple[Any, Times]] = {}
        self._memory = memory
        self._latest: tuple[list[object], Any, Times] | None = None  # Of `once_for`.

    @contextmanager
    def active(self) -> Iterator[None]:
        compile_kernels()  # No party is charged for that.
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def drain(self) -> Times:
        """What was charged since the last call."""
        self._switch(self._account)
        times, self._times = self._times, _no_times()
        return times

    def _switch(self, account: tuple[int, str | None]) -> None:
        now, (party, name) = (self._clock(), cpu_time()), self._account
        if name is not None:
            self._times.wall[party, name] += now[0] - self._since[0]
            self._times.cpu[party, name] += now[1] - self._since[1]
        self._account, self._since = account, now

    def _apart(self, work: Callable[[], _T]) -> tuple[_T, Times]:
        """The result and its seconds, which nobody has been charged yet."""
        before = self.drain()
        try:
            return work(), self.drain()
        finally:
            self._times = before

    def _charge_party(self, charges: Times) -> None:
        for total, more in zip(self._times, charges, strict=True):
            for (_, name), seconds in more.items():
                total[self._account[0], name] += seconds


@contextmanager
def stage(name: str | None, party: int | None = None) -> Iterator[None]:
    """Charge the block to a stage, or with None to nobody. The party stays unless one is given."""
    meter = _active.get()
    if meter is None:
        yield
        return
    outer = meter._account
    meter._switch((outer[0] if party is None else party, name))
    try:
        yield
    finally:
        meter._switch(outer)


def charge(seconds: Seconds) -> None:
    """Take in the wall time that a meter in another process measured."""
    if meter := _active.get():
        for account, value in seconds.items():
            meter._times.wall[account] += value


def ahead(work: Callable[[], _T]) -> Callable[[], _T]:
    """Start work that can overlap a wait, and return a function that gives its result.

    Under a meter the work counts as offline. It runs only when its result is wanted, since the
    parties of a simulation share one machine's memory.
    """
    if (meter := _active.get()) is None:
        executor = ThreadPoolExecutor(1)
        future = executor.submit(work)
        executor.shutdown(wait=False)
        return future.result
    party = meter._account[0]

    @cache
    def result() -> _T:
        with stage("offline", party):
            return work()

    return result


def once(key: Hashable, work: Callable[[], _T]) -> _T:
    """Work that is the same on every client: done once under a meter, and charged to each."""
    meter = _active.get()
    if meter is None:
        return work()
    if key not in meter._shared:
        meter._shared[key] = meter._apart(work)
        if len(meter._shared) > meter._memory:
            del meter._shared[next(iter(meter._shared))]
    result, charges = meter._shared[key]
    meter._charge_party(charges)
    return result


def once_for(inputs: Sequence[object], work: Callable[[], _T]) -> _T:
    """As `once`, for parties in a row that hold the very same immutable objects."""
    meter = _active.get()
    if meter is None:
        return work()
    if not meter._latest or list(map(id, meter._latest[0])) != list(map(id, inputs)):
        meter._latest = list(inputs), *meter._apart(work)
    _, result, charges = meter._latest
    meter._charge_party(charges)
    return result
