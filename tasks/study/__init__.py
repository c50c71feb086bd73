"""A regression on several sites' tables, from sums alone. It needs neither torch nor Flower.

The server's side asks a question, each `Site` answers with a vector, and a `Total` gives the sum.
"""

import lazy_loader

# The names are in __init__.pyi. Most of a deployed site's messages need no pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
