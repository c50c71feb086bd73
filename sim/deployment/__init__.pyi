from .consortium import Consortium
from .supernode import bundle, node_settings, start_supernode

__all__ = ["Consortium", "bundle", "node_settings", "start_supernode"]
