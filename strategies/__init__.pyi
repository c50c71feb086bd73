from .node import secure_mod
from .protocol import new_site_key
from .server import SecureAggregation, SecureGrid, secure_server_app

__all__ = ["SecureAggregation", "SecureGrid", "new_site_key", "secure_mod", "secure_server_app"]
