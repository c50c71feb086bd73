"""What every part of the protocol shares.

Packets, records and their bytes (`wire`), Flower's Arrays without copies (`arrays`), the checks on
users' settings, the meter of compute time, and the log.
"""

from ...crypto.common import check_number, check_whole
from .arrays import array_record, as_bytes, new_array, records_of, view, view_record
from .files import opened_folder, replace_file
from .logger import log
from .meter import SERVER, Meter, Seconds, Times, ahead, charge, once, once_for, stage
from .settings import check_choice, check_flag, unknown
from .wire import (
    CONFIG,
    MESSAGE_BYTES,
    RECORD,
    Body,
    Packet,
    Record,
    as_packet,
    check_floats,
    check_size,
    digest,
    from_bitmap,
    from_bytes,
    from_record,
    payload_bytes,
    read,
    reply_to,
    take,
    to_bitmap,
    to_bytes,
    to_record,
    unwrap,
    wrap,
)

__all__ = [
    "CONFIG",
    "MESSAGE_BYTES",
    "RECORD",
    "SERVER",
    "Body",
    "Meter",
    "Packet",
    "Record",
    "Seconds",
    "Times",
    "ahead",
    "array_record",
    "as_bytes",
    "as_packet",
    "charge",
    "check_choice",
    "check_flag",
    "check_floats",
    "check_number",
    "check_size",
    "check_whole",
    "digest",
    "from_bitmap",
    "from_bytes",
    "from_record",
    "log",
    "new_array",
    "once",
    "once_for",
    "opened_folder",
    "payload_bytes",
    "read",
    "records_of",
    "replace_file",
    "reply_to",
    "stage",
    "take",
    "to_bitmap",
    "to_bytes",
    "to_record",
    "unknown",
    "unwrap",
    "view",
    "view_record",
    "wrap",
]
