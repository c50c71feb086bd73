from .app_files import export, rehearsal_files
from .client import DATA, OUT, answering, client_app
from .results import Results, overview, show_results
from .server import StudyGrid, conduct, server_app
from .settings import AppSettings
from .site_check import check_file

__all__ = [
    "DATA",
    "OUT",
    "AppSettings",
    "Results",
    "StudyGrid",
    "answering",
    "check_file",
    "client_app",
    "conduct",
    "export",
    "overview",
    "rehearsal_files",
    "server_app",
    "show_results",
]
