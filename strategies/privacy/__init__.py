"""Differential privacy: what a run promises, and what a site has spent.

`settings` calibrates the noise through `accountant`, and `budget` is a site's own limit and its
account. The stage that adds the noise is `transforms/noise.py`.
"""

from .budget import Budget, spend
from .settings import Privacy

__all__ = ["Budget", "Privacy", "spend"]
