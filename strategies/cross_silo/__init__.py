"""FLASH's cross-silo applications: the parties' programs, and the server that relays for them."""

from . import psi
from .arbitration import arbiter
from .boost import LEAF, SecureBoost
from .horizontal import HorizontalLogreg
from .logreg import VerticalLogreg
from .party import GUEST, HOST, ROLES, Arrays, Ledger, Party, Program, Protection, Steps
from .relay import Relay
from .table import PartyTable, held_out, log_loss, scored_rows, sigmoid
from .threats import SECURE_BITS, threat_model

__all__ = [
    "GUEST",
    "HOST",
    "LEAF",
    "ROLES",
    "SECURE_BITS",
    "Arrays",
    "HorizontalLogreg",
    "Ledger",
    "Party",
    "PartyTable",
    "Program",
    "Protection",
    "Relay",
    "SecureBoost",
    "Steps",
    "VerticalLogreg",
    "arbiter",
    "held_out",
    "log_loss",
    "psi",
    "scored_rows",
    "sigmoid",
    "threat_model",
]
