from . import console, yaml_files
from .console import duration, is_live, printable, progress, say
from .imports import importable_here
from .memory import resident_peak
from .timing import interleave, turns

__all__ = [
    "console",
    "duration",
    "importable_here",
    "interleave",
    "is_live",
    "printable",
    "progress",
    "resident_peak",
    "say",
    "turns",
    "yaml_files",
]
