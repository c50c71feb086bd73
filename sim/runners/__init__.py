"""`run` trains under one scheme, `compare` under each of several, and `sweep` over settings."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
