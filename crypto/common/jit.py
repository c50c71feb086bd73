"""The one way in which a kernel is compiled.

That happens as its module is imported, so that no timing includes it. The command line postpones
it, since a list or a mistake in the settings needs no kernel.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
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


@cache
def compiles_for(*features: str) -> bool:
    """Whether kernels may use these features of the CPU, by LLVM's names. This imports numba.

    The list is the one that numba compiles for and files its cache under. So a cache from another
    machine is never run here, and NUMBA_CPU_NAME=generic switches every feature off.
    """
    if not find_spec("numba"):  # scripts/gpu-check runs without it.
        return False
    from numba.core import config, registry

    context: Any = registry.cpu_target.target_context
    _, _, found = context.codegen().magic_tuple()
    enabled = {name[1:] for name in found.split(",") if name.startswith("+")}
    return enabled.issuperset(features) and not vars(config)["DISABLE_JIT"]


def kernel(
    signatures: str | list[str] | None, needs: tuple[str, ...] = (), **options: Any
) -> Callable[[_Function], Any]:
    """Compile a function to run without the GIL, and cache it if there is room.

    One that only other kernels call needs no signature. LLVM ends the process if it meets an
    instruction that the CPU lacks, so one that `needs` features is compiled only where they are,
    and its callers ask `compiles_for` first.
    """

    def compiled(function: _Function) -> Any:
        if needs and not compiles_for(*needs):
            return function
        from numba import njit  # Slow to import, and many users of this folder need no kernel.

        try:
            return njit(signatures, cache=True, nogil=True, **options)(function)
        except (RuntimeError, OSError):  # numba found no folder to write to, or the disk is full.
            return njit(signatures, nogil=True, **options)(function)

    return _decorator(compiled)


def intrinsic(function: _Function) -> Any:
    """numba's `intrinsic`, postponed along with the kernels that call it."""

    def compiled(function: _Function) -> Any:
        if not find_spec("numba"):  # Then no kernel that calls it is compiled either.
            return function
        from numba import extending

        return extending.intrinsic(function)

    return _decorator(compiled)(function)
