"""What the CUDA kernels share. A GPU is optional, and one that fails gives way to the CPU."""

import importlib
import warnings
from typing import Any


def find_devices() -> tuple[Any, int]:
    """CuPy, and how many GPUs it sees."""
    try:
        cupy = importlib.import_module("cupy")
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):  # No CuPy, no driver or no device.
        return None, 0


def warn_of_failure(work: str, error: Exception) -> None:
    warnings.warn(
        f"{work} on the CPU, because the GPU failed: {error}. Run scripts/gpu-check for details.",
        RuntimeWarning,
        stacklevel=4,
    )
