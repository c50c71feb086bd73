"""Differential privacy on integers that are summed.

`SkellamMechanism` clips, rotates, rounds and adds noise. `Rotation` and `skellam` are its parts.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
