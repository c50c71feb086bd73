"""Secure aggregation for any Flower app: a mod for the nodes and a strategy for the server."""

from ._mod import secure_mod
from ._sites import new_site_key
from ._strategy import SecureAggregation

__all__ = ["SecureAggregation", "new_site_key", "secure_mod"]
