"""A command's logs and Python's warnings, shown as its other messages are."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...strategies.common import log as flower_log
from ..common import say, wrapped


def _show(record: logging.LogRecord, prefix: str = "") -> None:
    say(prefix + logging.Formatter().format(record).expandtabs(4).rstrip())


def _divert(record: logging.LogRecord) -> bool:
    """A filter, since Flower's handler takes no formatter."""
    _show(record, f"{record.levelname.capitalize()}: " * (record.levelno > logging.INFO))
    return False


class _Once(logging.Handler):
    """The checks before a run, and each job of a sweep, read the same files again."""

    def __init__(self) -> None:
        super().__init__()
        self._shown = set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._shown:
            self._shown.add(text)
            _show(record)


@contextmanager
def showing_logs(flower: bool) -> Iterator[None]:
    """Without `flower`, Flower's log keeps its own format."""
    once, own = _Once(), logging.getLogger("blindsum")
    with ExitStack() as stack:
        stack.callback(own.setLevel, own.level)
        own.setLevel(logging.INFO)
        own.addHandler(once)
        stack.callback(own.removeHandler, once)
        stack.callback(setattr, warnings, "formatwarning", formatted := warnings.formatwarning)
        warnings.formatwarning = lambda *parts, **more: wrapped(formatted(*parts, **more))
        for handler in flower_log.handlers if flower else ():
            handler.addFilter(_divert)
            stack.callback(handler.removeFilter, _divert)
        yield
