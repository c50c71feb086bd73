"""What the benchmarks read of this process's memory."""

import resource
import sys


def resident_peak() -> int:
    """The most bytes that it has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
