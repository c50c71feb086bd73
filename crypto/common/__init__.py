"""What every cipher shares.

The errors, the checks on settings, the interface of a running sum, sealed messages between two
parties, the counters of operations, the CPU clock, and what compiled kernels have in common.
"""

from . import llvm
from .accumulator import Accumulator
from .cpu_clock import add_worker_time, cpu_time
from .cuda import allow_gpus, find_devices, gpus_allowed, on_device, warn_of_failure
from .errors import ConfigError, InputError, MessageError, RunError, UnopenedError
from .jit import compile_kernels, compiles_for, intrinsic, kernel, postponing_kernels
from .operations import OPERATIONS, Counts, Operation, add_counts, counted, counting
from .sealing import KEY_BYTES, SEALING_BYTES, Identity, derive, new_key, seal, unseal
from .settings import check_number, check_whole, thread_count

__all__ = [
    "KEY_BYTES",
    "OPERATIONS",
    "SEALING_BYTES",
    "Accumulator",
    "ConfigError",
    "Counts",
    "Identity",
    "InputError",
    "MessageError",
    "Operation",
    "RunError",
    "UnopenedError",
    "add_counts",
    "add_worker_time",
    "allow_gpus",
    "check_number",
    "check_whole",
    "compile_kernels",
    "compiles_for",
    "counted",
    "counting",
    "cpu_time",
    "derive",
    "find_devices",
    "gpus_allowed",
    "intrinsic",
    "kernel",
    "llvm",
    "new_key",
    "on_device",
    "postponing_kernels",
    "seal",
    "thread_count",
    "unseal",
    "warn_of_failure",
]
