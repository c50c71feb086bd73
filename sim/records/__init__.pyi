from . import machine, resume
from .fingerprint import Fingerprint
from .reader import SUMMARY, Run, checked_rounds, find_runs, load_runs, named_runs, read_rounds
from .summary import run_summary
from .writer import (
    CHECKPOINT,
    CURVE,
    MODEL,
    RunFolder,
    check_folder,
    check_free,
    fresh_folder,
    make_folder,
    storable,
    stored_config,
    write_whole,
)

__all__ = [
    "CHECKPOINT",
    "CURVE",
    "MODEL",
    "SUMMARY",
    "Fingerprint",
    "Run",
    "RunFolder",
    "check_folder",
    "check_free",
    "checked_rounds",
    "find_runs",
    "fresh_folder",
    "load_runs",
    "machine",
    "make_folder",
    "named_runs",
    "read_rounds",
    "resume",
    "run_summary",
    "storable",
    "stored_config",
    "write_whole",
]
