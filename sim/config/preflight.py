"""The check before training, which goes on after a problem so as to list them all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...crypto.common import ConfigError, InputError
from ...strategies.interface import PublicParameters, Scheme
from ...tasks.interface import DataError

# Copies of the model that every run holds at once: the task's, its gradient, a client's own, the
# global one and the sum.
_COPIES = 6


class ProblemsError(ConfigError, DataError):
    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        lines = (f"- {problem}" for problem in self.problems)
        return "\n".join([f"{len(self.problems)} problems:", *lines])


class Problems:
    def __init__(self) -> None:
        self.found: list[str] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        """A mistake in the input ends the block and joins the list."""
        try:
            yield
        except ProblemsError as error:
            self.found += error.problems
        except (InputError, DataError) as error:
            self.found += str(error).split("\n")

    def settle(self) -> None:
        if self.found:
            raise ProblemsError(*dict.fromkeys(self.found))


def machine_memory() -> int:
    """Bytes, within a container's limit if there is one."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text("ascii")))
    return min(limits)


@contextmanager
def fitting_in_memory() -> Iterator[None]:
    """For a task that is too large even to be built and measured."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for this on the CPU.
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        raise ConfigError(
            "The task's model and data do not fit in memory. Shrink them, as with task.hidden."
        ) from None


def model_copies(terms: PublicParameters, waiting: int) -> int:
    """The copies of the model in a simulation where so many updates wait between two exchanges."""
    moments = 4 * (terms.optimizer.name not in ("fedavg", "newton"))  # Two, old and new.
    # What a client left out of its uploads, and the same after this round's upload.
    residuals = (terms.clients + waiting) * bool(terms.sparsity)
    return _COPIES + moments + max(waiting, residuals)


def check_memory(
    scheme: Scheme,
    terms: PublicParameters,
    projected: bool,
    sampled: int,
    exchanges: Callable[[], int],
) -> None:
    """It refuses no run that would fit. A projected run encrypts only a sample.

    `exchanges` counts a round's exchanges with the clients, which takes a moment.
    """
    count, there = terms.layout.count, machine_memory()
    model, fix = count * terms.layout.dtype.itemsize, "Freeze part of the model, or shrink it."
    needed = model * model_copies(terms, 0)
    if needed <= there < (in_all := model * model_copies(terms, sampled)) and exchanges() > 1:
        needed = in_all
        fix = (
            f"Each of a round's {sampled} clients holds its update, so lower participation, or "
            "freeze part of the model."
        )
    if needed <= there and not projected:
        needed = model * _COPIES + scheme.ciphertext_memory(terms)
        fix = "Set execution=projected." if scheme.block(terms) else fix
        fix = f"That is for {scheme.name}'s ciphertexts. {fix}"
    if needed > there:
        raise ConfigError(
            f"A round on {count:,} values needs at least {needed / 1e9:.3g} GB of memory, and "
            f"there are {there / 1e9:.3g}. {fix}"
        )
