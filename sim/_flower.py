"""Every private name of Flower's that blindsum uses. They are why flwr is pinned."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["Run", "as_server", "deserialise", "serialise", "set_id"]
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


def set_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def serialise(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def deserialise(data: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(data))
