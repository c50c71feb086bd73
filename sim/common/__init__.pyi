from . import console, yaml_files
from .console import duration, is_live, output, printable, progress, say, verbatim, wrapped
from .imports import importable_here
from .memory import resident_peak
from .timing import interleave, turns, zero_encrypter
from .variables import environment

__all__ = [
    "console",
    "duration",
    "environment",
    "importable_here",
    "interleave",
    "is_live",
    "output",
    "printable",
    "progress",
    "resident_peak",
    "say",
    "turns",
    "verbatim",
    "wrapped",
    "yaml_files",
    "zero_encrypter",
]
