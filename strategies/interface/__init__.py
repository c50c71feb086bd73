"""The interface between the protocol and a scheme.

The roles that a scheme fills (`scheme`, or only `secure_sum`), and what it is given. Outside
authors import these from `blindsum.strategies.scheme`.
"""

from .parameters import Kind, PublicParameters, RoundId
from .party import PartyContext
from .scheme import (
    Absorb,
    Aggregator,
    Block,
    Client,
    ErrorBound,
    Keys,
    Round,
    Scheme,
    SkippedError,
    Step,
    ThreatModel,
    breaches,
    check_sharing,
    check_terms,
    needs_flag,
    privacy_spent,
    trusts_server,
)
from .secure_sum import RANGES, UPLOAD, Collector, Job, Opened, SecureSum, Summand
from .update import Mean, Transform, Update

__all__ = [
    "RANGES",
    "UPLOAD",
    "Absorb",
    "Aggregator",
    "Block",
    "Client",
    "Collector",
    "ErrorBound",
    "Job",
    "Keys",
    "Kind",
    "Mean",
    "Opened",
    "PartyContext",
    "PublicParameters",
    "Round",
    "RoundId",
    "Scheme",
    "SecureSum",
    "SkippedError",
    "Step",
    "Summand",
    "ThreatModel",
    "Transform",
    "Update",
    "breaches",
    "check_sharing",
    "check_terms",
    "needs_flag",
    "privacy_spent",
    "trusts_server",
]
