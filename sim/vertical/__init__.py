"""The applications in which two parties hold different columns: their files, models and sites.

Nothing here imports Hydra, torch or scikit-learn, so a site's own install runs it.
"""

import lazy_loader

# The names are in __init__.pyi. The process that Flower starts for each message imports few.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
