from . import machine, resume
from .audits import AUDIT, PICTURE, AuditEntry, find_audits, read_audit, write_audit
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
    "AUDIT",
    "CHECKPOINT",
    "CURVE",
    "MODEL",
    "PICTURE",
    "SUMMARY",
    "AuditEntry",
    "Fingerprint",
    "Run",
    "RunFolder",
    "check_folder",
    "check_free",
    "checked_rounds",
    "find_audits",
    "find_runs",
    "fresh_folder",
    "load_runs",
    "machine",
    "make_folder",
    "named_runs",
    "read_audit",
    "read_rounds",
    "resume",
    "run_summary",
    "storable",
    "stored_config",
    "write_audit",
    "write_whole",
]
