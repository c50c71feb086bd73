"""Every private name of Flower's that blindsum uses. They are why flwr is pinned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.app.message.message import make_message
from flwr.clientapp import ClientApp
from flwr.common.config import flatten_dict, get_project_config
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import (
    message_from_proto,
    message_to_proto,
    recorddict_from_proto,
    recorddict_to_proto,
)
from flwr.common.serde_utils import metadata_from_proto, metadata_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.proto.node_pb2 import NodeInfo
from flwr.server import ServerAppComponents
from flwr.serverapp import ServerApp
from flwr.supercore.object_ref import load_app
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from ...strategies.common import array_record, log, new_array
from ...strategies.node import secure_mod

__all__ = [
    "NodeInfo",
    "Run",
    "actor_pool",
    "answer",
    "as_server",
    "deserialise",
    "flatten_dict",
    "get_project_config",
    "legacy_server_fn",
    "load_app",
    "secure_mods",
    "serialise",
    "server_context",
    "set_id",
    "transmit",
    "with_main",
]
_FIELDS = ("_task_id", "_run_id", "_node_id")


@contextmanager
def as_server(run_id: int) -> Iterator[None]:
    """Give this process the identity without which Flower makes no message."""
    before = [getattr(TaskIdentity, name) for name in _FIELDS]
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, SUPERLINK_NODE_ID
    try:
        yield
    finally:
        for name, value in zip(_FIELDS, before, strict=True):
            setattr(TaskIdentity, name, value)


@contextmanager
def actor_pool(
    app: Any, resources: dict[str, float]
) -> Iterator[tuple[Callable[[Message, Context], Any], int]]:
    """The Ray backend of Flower's simulation runtime: a function to run `app`, and its actors."""
    from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

    backend = RayBackend({"client_resources": dict(resources)})
    backend.build(lambda: app)
    try:
        yield backend.process_message, backend.num_workers
    finally:
        # Its own terminate() would also shut down a Ray that the caller started.
        if backend.pool:
            backend.pool.terminate_all_actors()


def answer(
    app: Callable[[Message, Context], Message], message: Message, context: Context
) -> Message:
    """The app's reply, or the error reply that a SuperNode makes of its exception."""
    try:
        reply = app(message, context)
        if not isinstance(reply, Message):
            raise TypeError(f"The ClientApp returned {type(reply).__name__}, not a Message.")
    except Exception as error:
        log.exception("ClientApp raised an exception")
        reason = f"{type(error)}:<'{error}'>"
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
    return reply


def server_context(run: Run) -> Context:
    return Context(run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), dict(run.override_config))


def legacy_server_fn(app: ServerApp) -> Callable[[Context], ServerAppComponents] | None:
    """None if the app has a main function."""
    if app._main:
        return None
    parts = ServerAppComponents(app._server, app._config, app._strategy, app._client_manager)
    return app._server_fn or (lambda context: parts)


def secure_mods(app: ClientApp) -> list[bool]:
    """For each of the app's mods, whether it is `secure_mod`."""
    return [isinstance(mod, type(secure_mod)) for mod in app._mods]


def with_main(app: ServerApp, main: Callable[[Any, Context], None]) -> ServerApp:
    """An app with the same lifespan."""
    other = ServerApp()
    other._main, other._lifespan = main, app._lifespan
    return other


def set_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def serialise(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def deserialise(data: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(data))


def transmit(message: Message) -> tuple[Message, int]:
    """What `deserialise(serialise(message))` gives, and the length of those bytes.

    The Arrays' data is immutable, so it is counted and not copied.
    """
    if not message.has_content():
        data = serialise(message)
        return deserialise(data), len(data)
    content, size = RecordDict(), 0
    for title, record in message.content.items():
        if isinstance(record, ArrayRecord):
            content[title], length = _transmit_arrays(record)
            size += _field(_text(title) + _field(length))
        else:
            proto = recorddict_to_proto(RecordDict({title: record}))
            content[title] = recorddict_from_proto(proto)[title]
            size += proto.ByteSize()
    metadata = metadata_to_proto(message.metadata)
    arrived = make_message(metadata_from_proto(metadata), content)
    return arrived, _field(metadata.ByteSize()) + _field(size)


def _transmit_arrays(record: ArrayRecord) -> tuple[ArrayRecord, int]:
    arrays, size = {}, 0
    for name, array in record.items():
        dtype, shape, stype, data = array.dtype, tuple(array.shape), array.stype, array.data
        arrays[name] = new_array(dtype, shape, stype, bytes(data))
        length = _text(dtype) + _filled(sum(map(_varint, shape))) + _text(stype)
        size += _field(_text(name) + _field(length + _filled(len(data))))
    return array_record(arrays), size


def _varint(number: int) -> int:
    """The bytes of a number in Protocol Buffers' encoding."""
    return 10 if number < 0 else (number.bit_length() + 6) // 7 or 1


def _field(length: int) -> int:
    """A field is its tag, its length and its bytes."""
    return 1 + _varint(length) + length


def _filled(length: int) -> int:
    """An empty text or list is left out."""
    return length and _field(length)


def _text(text: str) -> int:
    return _filled(len(text.encode()))
