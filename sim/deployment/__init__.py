"""A Flower app on real SuperNodes: its folder, a site's node, and a consortium on 127.0.0.1."""

import lazy_loader

# The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
