"""Secure aggregation for any Flower app: a mod for the nodes and a strategy for the server."""

import lazy_loader

# The names are in __init__.pyi. Each loads on first use, so a node imports no server's code.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
