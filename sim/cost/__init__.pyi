from .accelerators import Accelerator
from .figures import ONLINE, Figures, Usage, average, protocol_seconds, with_total
from .network import Network
from .preset_files import presets
from .timeline import STAGES, combine, round_cost, with_running_totals

__all__ = [
    "ONLINE",
    "STAGES",
    "Accelerator",
    "Figures",
    "Network",
    "Usage",
    "average",
    "combine",
    "presets",
    "protocol_seconds",
    "round_cost",
    "with_running_totals",
    "with_total",
]
