"""Secure aggregation for any Flower app: a mod for the nodes and a strategy for the server."""

from ._mod import secure_mod
from ._strategy import SecureAggregation

__all__ = ["SecureAggregation", "secure_mod"]
