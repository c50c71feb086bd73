from .dispatch import handles
from .export import export_application, party_files
from .job import execute
from .settings import check

__all__ = ["check", "execute", "export_application", "handles", "party_files"]
