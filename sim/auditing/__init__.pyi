from .recording import Recording, record_run
from .runner import audit
from .view import Reading, View

__all__ = ["Reading", "Recording", "View", "audit", "record_run"]
