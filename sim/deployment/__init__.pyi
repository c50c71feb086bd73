from .app_folder import REHEARSAL, SHEET, app_sources, write_app
from .consortium import Consortium
from .settings import ExportedSettings
from .supernode import bundle, node_settings, start_supernode
from .waiting import wait_for_nodes

__all__ = [
    "REHEARSAL",
    "SHEET",
    "Consortium",
    "ExportedSettings",
    "app_sources",
    "bundle",
    "node_settings",
    "start_supernode",
    "wait_for_nodes",
    "write_app",
]
