"""What a node keeps between messages, in Flower's Context."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import RecordDict
from msgspec import field

from ...crypto.encoding import Floats
from ..common import RECORD, Body, Packet, Record, from_record, read, to_record, view, view_record
from ..protocol import Report, Shape


class SeatState(Record):
    """A node's place and keys, from its `Welcome` until it leaves or gives them up."""

    session: bytes
    rounds: int
    party: int
    identity: bytes
    parties: bytes  # Those whose public keys it has, as in `Roster`.
    keys: bytes
    ranks: list[tuple[int, int]]
    group_key: bytes
    secret: bytes


class Pending(Record):
    """A client's update between the exchanges of a round, but for its values."""

    extras: list[tuple[int, int]]
    weight: float
    counts: list[int]
    notes: Packet
    transcript: bytes
    uploaded: bool
    places: np.ndarray | None = None
    shape: Shape | None = None
    magnitudes: np.ndarray | None = None


class Progress(Record):
    """How far a node has come in a run. It outlives the keys, and holds none."""

    run: str = ""
    settings: bytes | None = None  # `SessionConfig.settings`.
    stepped: list[int] = field(default_factory=list)  # The last `Step` that it answered.
    served: list[int] = field(default_factory=list)  # The last `Serve`.
    opened: dict[str, int] = field(default_factory=dict)  # By kind: the last round's sum it tried.
    version: int | None = None  # Of the model that it holds.
    lineage: bytes = b""  # Names that model by its first weights and every sum since.
    report: Report | None = None  # Of the last of those sums.
    left: int | None = None  # The attempt whose keys it has forgotten.
    saved: int | None = None  # The version that `on_model` has taken.
    unsaved: bool | None = None
    noised: int = 0  # Under `privacy`, the last round in which it uploaded.
    shown: int = 0  # The last version that `on_round` has been given.


class NodeStateStore:
    """Named packets in a node's state. Each is replaced whole, so a shallow copy is a fork."""

    def __init__(self, state: RecordDict) -> None:
        self._state = state

    def get(self, name: str) -> Packet:
        record = self._state.get(f"{RECORD}.{name}")
        return {} if record is None else from_record(record, checksum=False)

    def put(self, name: str, packet: Body) -> None:
        if packet == {}:
            self.drop(name)
        else:
            self._state[f"{RECORD}.{name}"] = to_record(packet, checksum=False)

    def pending(self) -> tuple[Pending, Floats] | None:
        if not (packet := self.get("pending")):
            return None
        values: Any = self._state[f"{RECORD}.update"]
        return read(packet, Pending), view(values["values"])

    def put_pending(self, pending: Pending, values: Floats) -> None:
        """The values are not copied, so they must never change."""
        self.put("pending", pending)
        self._state[f"{RECORD}.update"] = view_record({"values": values})

    def drop_pending(self) -> None:
        self.drop("pending", "update")

    def drop(self, *names: str) -> None:
        for name in names:
            self._state.pop(f"{RECORD}.{name}", None)

    def progress(self) -> Progress:
        return read(self.get("progress"), Progress)

    def drop_keys(self) -> None:
        """The greeting goes too, so that no key can be installed again to reset its nonces."""
        self.drop("greeting", "seat", "keyring", "serving")
        self.drop_pending()

    def _own(self) -> list[str]:
        return [name for name in self._state if name.startswith(f"{RECORD}.")]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block raises, every packet is as it was before."""
        before = {name: self._state[name] for name in self._own()}
        try:
            yield
        except BaseException:
            for name in self._own():
                del self._state[name]
            self._state.update(before)
            raise
