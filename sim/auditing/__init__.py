"""What each party of a simulated run sees, and what published methods recover from that."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
