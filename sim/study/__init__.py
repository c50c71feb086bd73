"""A study of `task=csv` as a Flower app: the same two apps in a simulation and on SuperNodes."""

import lazy_loader

# The names are in __init__.pyi. A site imports only its own side.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
