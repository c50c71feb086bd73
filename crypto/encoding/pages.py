"""Room for a model's values in few memory pages. Page faults would take longer than the cipher."""

import ctypes
import io
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_HUGE_PAGE = 1 << 21


def empty_vector(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """As `np.empty`, which asks for huge pages but gets small ones up to each end's boundary."""
    size = count * np.dtype(dtype).itemsize
    if size < 2 * _HUGE_PAGE:
        return np.empty(count, dtype)
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -room.ctypes.data % _HUGE_PAGE
    return room[start : start + size].view(dtype)


def zero_bytes(size: int) -> io.BytesIO:
    """Bytes to write in. Once nothing else refers to its buffer, it hands them over uncopied."""
    zeros = io.BytesIO(bytes(size))
    if size >= 2 * _HUGE_PAGE and (advice := getattr(mmap, "MADV_HUGEPAGE", None)):
        start = np.frombuffer(zeros.getbuffer(), np.uint8).ctypes.data
        skip = -start % mmap.PAGESIZE
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start + skip), ctypes.c_size_t(size - skip), advice
        )
    return zeros
