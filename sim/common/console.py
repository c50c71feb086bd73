"""What a person reads: messages and progress on standard error, results on standard output."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

WIDTH = 80
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def wrapped(text: object, indent: str = "  ") -> str:
    """Printable text, with long lines broken at spaces. A path or another long word stays whole."""
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, printable(text).split("\n")))


def say(text: str) -> None:
    _console.print(wrapped(text), soft_wrap=True)


def output(text: str) -> None:
    """A command's result."""
    verbatim(f"{wrapped(text)}\n")


def verbatim(text: str) -> None:
    """A result that is to be copied or was laid out elsewhere, so that no line may be broken."""
    print(text, end="", flush=True)  # noqa: T201


def is_live() -> bool:
    """Whether a bar can be redrawn, as it cannot in a log, or in a notebook without widgets."""
    return bool(find_spec("ipywidgets")) if _console.is_jupyter else _console.is_terminal


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def progress(label: str, done: int, total: int) -> Iterator[Callable[[float | None], None]]:
    """Yields a function to call after each round, with its accuracy if there is one."""
    live = is_live()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[score]}"),
        console=_console,
        disable=not live,
        auto_refresh=False,  # A drawing thread would be charged to whichever stage it interrupts.
    )
    task, score = bar.add_task(printable(label), total=total, completed=done, score=""), ""

    def advance(accuracy: float | None) -> None:
        nonlocal done, score
        done, score = done + 1, score if accuracy is None else f"accuracy {accuracy:.1%}"
        bar.update(task, completed=done, score=score, refresh=True)
        if not live and done * 5 // total > (done - 1) * 5 // total:
            say(f"{label}: round {done}/{total} {score}".rstrip())

    if live:
        bar.start()
    try:
        yield advance
    finally:
        if live:
            bar.stop()
