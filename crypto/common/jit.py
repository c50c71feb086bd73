"""The one way in which a kernel is compiled.

That happens as its module is imported, so that no timing includes it. The command line postpones
it, since a list or a mistake in the settings needs no kernel.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_Function = Callable[..., Any]
_waiting: list["_Postponed"] = []
_lock = threading.RLock()
_postponing = False


class _Postponed:
    def __init__(self, function: _Function, compiler: _Function) -> None:
        self.function, self.compiler, self.compiled = function, compiler, None

    def __call__(self, *arguments: Any) -> Any:
        if self.compiled is None:
            compile_kernels()
        return self.compiled(*arguments)  # pyright: ignore[reportOptionalCall]


def _decorator(compiler: _Function) -> Callable[[_Function], Any]:
    def decorate(function: _Function) -> Any:
        if not _postponing:
            compile_kernels()  # This one may call them.
            return compiler(function)
        _waiting.append(postponed := _Postponed(function, compiler))
        return postponed

    return decorate


def _bind(names: dict[str, Any]) -> None:
    """numba looks a kernel's callees up among its module's names."""
    for name, value in list(names.items()):
        if type(value) is _Postponed and value.compiled is not None:
            names[name] = value.compiled


def compile_kernels() -> None:
    """Compile the postponed kernels, and postpone no more."""
    global _postponing
    with _lock:
        _postponing = False
        while _waiting:
            first = _waiting[0]
            _bind(first.function.__globals__)
            first.compiled = first.compiler(first.function)
            _bind(first.function.__globals__)
            del _waiting[0]


@contextmanager
def postponing_kernels() -> Iterator[None]:
    """Kernels that are imported inside wait until one is called, or until `compile_kernels`."""
    global _postponing
    _postponing = True
    try:
        yield
    finally:
        _postponing = False


def kernel(signatures: str | list[str] | None, **options: Any) -> Callable[[_Function], Any]:
    """Compile a function to run without the GIL, and cache it if there is room.

    One that only other kernels call needs no signature.
    """

    def compiled(function: _Function) -> Any:
        from numba import njit  # Slow to import, and many users of this folder need no kernel.

        try:
            return njit(signatures, cache=True, nogil=True, **options)(function)
        except (RuntimeError, OSError):  # numba found no folder to write to, or the disk is full.
            return njit(signatures, nogil=True, **options)(function)

    return _decorator(compiled)


def intrinsic(function: _Function) -> Any:
    """numba's `intrinsic`, postponed along with the kernels that call it."""

    def compiled(function: _Function) -> Any:
        from numba import extending

        return extending.intrinsic(function)

    return _decorator(compiled)(function)
