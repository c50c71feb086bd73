"""Each party's own compute time by stage. With no active meter, as in deployment, it is free."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from ...crypto.common import compile_kernels

_T = TypeVar("_T")
SERVER = -1
Seconds = dict[tuple[int, str], float]  # By party and stage.
_active: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class Meter:
    """Charges each moment to one party and one stage: the innermost that is open.

    `memory` is how many results of `once` it keeps.
    """

    def __init__(self, clock: Callable[[], float] = time.perf_counter, memory: int = 2) -> None:
        self._clock, self._since = clock, clock()
        self._account: tuple[int, str | None] = (SERVER, None)
        self._seconds: Seconds = defaultdict(float)
        self._shared: dict[Hashable, tuple[Any, Seconds]] = {}
        self._memory = memory

    @contextmanager
    def active(self) -> Iterator[None]:
        compile_kernels()  # No party is charged for that.
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def drain(self) -> Seconds:
        """What was charged since the last call."""
        self._switch(self._account)
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def _switch(self, account: tuple[int, str | None]) -> None:
        now, (party, name) = self._clock(), self._account
        if name is not None:
            self._seconds[party, name] += now - self._since
        self._account, self._since = account, now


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
    """Take in what a meter in another process measured."""
    if meter := _active.get():
        for account, value in seconds.items():
            meter._seconds[account] += value


def ahead(work: Callable[[], _T]) -> Callable[[], _T]:
    """Start work that can overlap a wait. Under a meter it runs at once, and counts as offline."""
    if _active.get() is None:
        executor = ThreadPoolExecutor(1)
        future = executor.submit(work)
        executor.shutdown(wait=False)
        return future.result
    with stage("offline"):
        result = work()
    return lambda: result


def once(key: Hashable, work: Callable[[], _T]) -> _T:
    """Work that is the same on every client: done once under a meter, and charged to each."""
    meter = _active.get()
    if meter is None:
        return work()
    if key not in meter._shared:
        before = meter.drain()
        try:
            meter._shared[key] = work(), meter.drain()
        finally:
            meter._seconds = before
        if len(meter._shared) > meter._memory:
            del meter._shared[next(iter(meter._shared))]
    result, charges = meter._shared[key]
    for (_, name), seconds in charges.items():
        meter._seconds[meter._account[0], name] += seconds
    return result
