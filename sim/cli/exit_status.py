"""Which errors are expected, and the status that each ends the command with."""

from ...crypto.common import InputError
from ...tasks.interface import DataError
from ..common import say


def report(error: Exception) -> int | None:
    """Print an expected error and give its exit status. Any other is a bug, and gives None."""
    if not isinstance(error, InputError | DataError | OSError):
        return None
    say(f"blindsum: {error}")
    return 1 if isinstance(error, OSError) else 2
