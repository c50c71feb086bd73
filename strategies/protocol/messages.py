"""Every message between the server and a node. A scheme's own travel in `body` and `sum`."""

from enum import IntEnum
from typing import Annotated, TypeAlias

import numpy as np
from flwr.common.constant import ErrorCode
from msgspec import Meta

from ...crypto.common import KEY_BYTES, MessageError
from ..common import Packet, Record
from ..interface import RoundId
from ..model import Names
from .calls import Shape

ROLE = "blindsum-role"  # The node setting that makes a node one of a scheme's helpers.
_Whole = Annotated[int, Meta(ge=0, lt=2**32)]


class Envelope(Record):
    """Beside the fields of every request and reply."""

    run: str
    ask: int  # Numbers the exchange.
    node: int | None = None  # In a reply: its sender.
    config: bytes | None = None  # In a request: the digest of the app's records beside it.


class Refusal(IntEnum):
    """The code of a node's error reply, which tells the server what may help."""

    DECLINED = ErrorCode.MOD_FAILED_PRECONDITION
    UNREADABLE = 1001  # Send it again.
    BEHIND = 1002  # Send more sums. The reason ends in the version of the client's model.
    KEYLESS = 1003  # Make new keys.


class RefusalError(MessageError):
    def __init__(self, reason: str, code: Refusal = Refusal.DECLINED) -> None:
        super().__init__(reason)
        self.code = code


class StoredModel(Record):
    """The tensors and the optimiser's state after a round. Checkpoints hold this too."""

    version: _Whole
    tensors: list[bytes]
    moments: list[bytes]


class Sum(Record):
    """A round's result, for the clients to open."""

    turn: RoundId
    after: _Whole  # The version of the model that it changes.
    slots: bytes
    witnesses: bytes
    inputs: bytes  # As in `Answer`.
    sum: Packet


class News(Record):
    """What brings a client's model up to `version`."""

    model: StoredModel | None = None
    snapshot: bytes | None = None
    sums: list[Sum] | None = None
    version: _Whole | None = None


class Roster(Record):
    """Some parties' public keys, and their sites' signatures on them, each laid end to end."""

    parties: bytes
    keys: bytes
    proofs: bytes = b""


class _Request(Record, tag_field="do"):
    """From the server."""


class Hello(_Request, tag="hello"):
    """Asks for a `Greeting`."""

    session: bytes


class Deal(_Request, tag="deal"):
    """Asks the dealer for `Dealt`."""

    session: bytes
    party: _Whole
    roster: Roster


class Welcome(_Request, tag="welcome"):
    """Gives a node its place and its keys."""

    session: bytes
    party: _Whole
    roster: Roster
    round: _Whole  # The next one, of `rounds`.
    rounds: _Whole
    dealer: _Whole | None = None
    sealed: bytes | None = None
    model: StoredModel | None = None  # The initial one, for clients that open sums.


class Step(_Request, tag="step"):
    """One exchange of a round, for an `Answer`. The first makes the client train or evaluate."""

    turn: RoundId
    step: _Whole
    upload: bool
    body: Packet
    news: News | None = None
    witnesses: bytes = b""
    shape: Shape | None = None  # In the first, after a `Call`.
    may_differ: bool | None = None  # A reply that does not fit the model is kept for a `Call`.


class Call(_Request, tag="call"):
    """Has the app answer the records beside it. `Step`s then sum the replies."""

    turn: RoundId


class Share(_Request, tag="share"):
    """Under a shared key, asks a witness to open a `Call`'s sum and give its `Testimony`."""

    entry: Sum
    shape: Shape


class Serve(_Request, tag="serve"):
    """One `Round.consult`, for an `Answer`."""

    turn: RoundId
    step: _Whole
    body: Packet
    again: bool | None = None  # Too few answered the first time.
    shape: Shape | None = None


class Sync(_Request, tag="sync"):
    """Only delivers news, before the keys change."""

    news: News


class Snapshot(_Request, tag="snapshot"):
    """Asks for a `SealedModel`, for a client that is too far behind to replay sums."""

    news: News


class Finish(_Request, tag="finish"):
    """Delivers the last news, and has the node forget its keys."""

    attempt: _Whole
    least: _Whole  # A model of a lower version is untrained, and is not handed to its owner.
    news: News | None = None


Request: TypeAlias = Hello | Deal | Welcome | Call | Step | Serve | Share | Sync | Snapshot | Finish


class Greeting(Record):
    """A node's fresh public key."""

    key: Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
    role: str
    rank: int | None = None  # Its partition id.
    proof: bytes | None = None  # Its site's signature on the key.


class Dealt(Record):
    public: bytes
    sealed: list[bytes]  # For each client.


class Answer(Record):
    """A scheme's reply. A round's first one names the metrics, and digests what the client got."""

    body: Packet
    names: Names | None = None
    inputs: bytes | None = None
    differs: str | None = None  # How the app's reply does not fit the model.


class Description(Record):
    """The shape of the app's reply, and a digest of what it was given."""

    shape: Shape
    inputs: bytes


class SharedMean(Record):
    """A `Mean` on its way from the clients to the server."""

    values: np.ndarray
    extras: list[tuple[int, Annotated[int, Meta(gt=0)]]]
    counts: list[int]


class SealedModel(Record):
    snapshot: bytes


class Report(Record):
    """What the clients find in a sum, and the server may learn."""

    turn: RoundId
    slots: bytes
    witnesses: list[int]
    metrics: list[float]
    notes: dict[str, float]
    mean: SharedMean | None = None  # With `share_model`.


class Testimony(Record):
    """A witness's share of the key to a sealed `Report`."""

    turn: RoundId
    share: bytes
    sealed: bytes


class Status(Record):
    """Beside the fields of every reply that a server needs it from."""

    version: _Whole | None = None  # Of the client's model, if it has one.
    opened: _Whole = 0  # The last round whose training sum it has tried.
    testimony: list[Testimony] | None = None
    unsaved: bool | None = None  # Its `on_model` failed.
    lineage: bytes | None = None  # Of its model, if it keeps checkpoints.
