"""`engine=ray`: the nodes run side by side in the actor pool of Flower's simulation runtime."""

import importlib.util
import logging
import os
import re
import secrets
import site
import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest import mock

from flwr.app import Context, Message

from ...crypto.common import ConfigError, InputError
from ...strategies.common import Meter, Seconds, charge, stage
from ...tasks.interface import DataError
from . import flower
from .local_grid import App, LocalGrid

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1):\d+")


def check_engine(name: str, value: object) -> None:
    if value == "local":
        return
    if not (isinstance(value, str) and re.fullmatch(r"ray(@(auto|[\w.-]+:\d{1,5}))?", value)):
        raise ConfigError(f"{name} must be local, ray, ray@HOST:PORT or ray@auto, not {value!r}.")
    if importlib.util.find_spec("ray") is None:
        raise ConfigError(f"{name}={value} needs Ray. Install blindsum with its extra 'ray'.")


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Variables under which a Ray that is started stays on this machine.

    Unless HOME has this file, Ray asks cloud metadata addresses, even with usage statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="blindsum-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # At Ray's 15, any other job would inflate clients' times.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds it to 127.0.0.1.
        }


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():  # The caller's own.
        yield
        return
    variables = {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    with ExitStack() as lasting:
        with ExitStack() as starting:
            if address is None or _LOOPBACK.fullmatch(address):
                environment = lasting.enter_context(private_environment())
                starting.enter_context(mock.patch.dict(os.environ, environment))
                # Ray read its variable when it was imported.
                lasting.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            starting.enter_context(warnings.catch_warnings(action="ignore", category=FutureWarning))
            lasting.callback(ray.shutdown)
            try:
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    runtime_env={"env_vars": variables},
                )
            except ConnectionError as error:
                raise ConfigError(f"Cannot reach the Ray cluster at {address}: {error}") from None
        yield


class _Answer(NamedTuple):
    reply: Message | Exception
    seconds: Seconds


_loaded: dict[str, tuple[App, Meter]] = {}  # In an actor's process.


@dataclass(frozen=True)
class _Node:
    """Flower sends this with every message, so the app and its data are fetched only once."""

    name: str
    parcel: Any  # Ray's reference to the app.

    def _load(self) -> tuple[App, Meter]:
        import ray
        from ray.cloudpickle import cloudpickle

        if self.name not in _loaded:
            app, warm_ups = cloudpickle.loads(ray.get(self.parcel))
            for warm_up in warm_ups:
                warm_up()
            _loaded.clear()
            _loaded[self.name] = app, Meter()
        return _loaded[self.name]

    def __call__(self, message: Message, context: Context) -> _Answer:
        app, meter = self._load()
        try:
            with meter.active(), stage("protocol", int(context.node_config["partition-id"])):
                reply = app(message, context)
        except (InputError, DataError) as error:  # Flower would keep only their text.
            return _Answer(error, meter.drain().wall)
        return _Answer(reply, meter.drain().wall)


class RayGrid(LocalGrid):
    """Counts bytes as `LocalGrid` does. A node's time is measured in the actor that ran it.

    Args:
        run_config: As for `LocalGrid`.
        address: Of a running cluster. By default, one is started on this machine.
        cpus: For each actor.
        gpu: Share the cluster's GPUs among the actors.
    """

    _takes_turns = False  # Ray's threads carry messages while the server works.

    def __init__(
        self,
        app: App,
        clients: int,
        helpers: Sequence[str] = (),
        *,
        run_config: Mapping[str, Any] | None = None,
        address: str | None = None,
        cpus: int = 1,
        gpu: bool = False,
        _warm_ups: Sequence[Callable[[], object]] = (),  # Once in each actor, and uncharged.
        _strict: bool = False,
    ) -> None:
        super().__init__(app, clients, helpers, run_config=run_config, _strict=_strict)
        self._address, self._warm_ups, self._cpus, self._gpu = address, _warm_ups, cpus, gpu
        self._busy: dict[int, Future[Any]] = {}  # By party: the job whose state is still to come.

    def __enter__(self) -> Self:
        import ray
        from ray.cloudpickle import cloudpickle

        with ExitStack() as stack:
            stack.enter_context(_connected(self._address))
            parcel = ray.put(cloudpickle.dumps((self._app, self._warm_ups)))
            node, resources = _Node(secrets.token_hex(8), parcel), self._resources()
            self._process, self._actors = stack.enter_context(flower.actor_pool(node, resources))
            self._threads = ThreadPoolExecutor(self._actors)
            stack.callback(self._threads.shutdown, wait=False, cancel_futures=True)
            self._stack.enter_context(stack.pop_all())
        return super().__enter__()

    def _resources(self) -> dict[str, float]:
        """What each actor takes, so that there are no more of them than there are nodes."""
        import ray

        machines = [machine["Resources"] for machine in ray.nodes()]
        machines = [m for m in machines if m.get("CPU", 0) >= self._cpus]
        machines = [m for m in machines if m.get("GPU") or not self._gpu]
        if not machines:
            needs = f"{self._cpus} CPU(s){' and a GPU' * self._gpu}"
            raise ConfigError(f"No machine of the Ray cluster has {needs} for a client.")
        cpus = max(self._cpus, int(min(m["CPU"] for m in machines)) // len(self.nodes))
        # Ray counts in ten-thousandths, and a share that is rounded up would not fit.
        share = min(m.get("GPU", 0) * 10_000 // (m["CPU"] // cpus) for m in machines) / 10_000
        return {"num_cpus": cpus, "num_gpus": min(share, 1) if self._gpu else 0}

    def _submit(self, message: Message) -> tuple[int, Future[Any]] | None:
        if (sent := self._send(message)) is None:
            return None
        party, request = sent
        self._take_state(party)
        self._busy[party] = self._threads.submit(self._process, request, self.contexts[party])
        return party, self._busy[party]

    def _take_state(self, party: int) -> None:
        """A node answers one message at a time, each with the state that the last one left."""
        if future := self._busy.pop(party, None):
            with stage(None):
                (reply, _), context = future.result()
            if not isinstance(reply, Exception):
                self.contexts[party].state = context.state

    def _collect(self, party: int, future: Future[Any]) -> Message:
        if self._busy.get(party) is future:
            self._take_state(party)
        (reply, seconds), _ = future.result()
        if isinstance(reply, Exception):
            raise reply
        charge(seconds)
        return self._carry(reply, self._sent, party)

    def _deliver(self, message: Message) -> Message | None:
        return next(self._deliver_all([message]), None)

    def _deliver_all(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Replies come in the order of the requests, and few are in memory at a time."""
        running: deque[tuple[int, Future[Any]]] = deque()
        try:
            for job in filter(None, map(self._submit, messages)):
                running.append(job)
                if len(running) > 2 * self._actors:
                    yield self._collect(*running.popleft())
            while running:
                yield self._collect(*running.popleft())
        finally:
            # Under `LocalGrid` a node whose reply is not read has not run.
            for party, future in running:
                if self._busy.get(party) is future:
                    del self._busy[party]
