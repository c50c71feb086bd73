from . import flower
from .app_folder import AppFolder
from .app_simulation import AppRound, AppSimulation
from .clipping import unasked_clipping
from .cpu_time import TimedRound, median_rounds, random_updates, timed_round
from .local_grid import LocalGrid
from .projection import BYTES, Projection, in_turns, rough_seconds
from .ray_grid import RayGrid, check_engine
from .simulation import Engine, Metered, RoundResult, Simulation, State, Train, When, quiet
from .single_round import count_exchanges, one_round, secure_mean
from .totals import clear_total, secure_total

__all__ = [
    "BYTES",
    "AppFolder",
    "AppRound",
    "AppSimulation",
    "Engine",
    "LocalGrid",
    "Metered",
    "Projection",
    "RayGrid",
    "RoundResult",
    "Simulation",
    "State",
    "TimedRound",
    "Train",
    "When",
    "check_engine",
    "clear_total",
    "count_exchanges",
    "flower",
    "in_turns",
    "median_rounds",
    "one_round",
    "quiet",
    "random_updates",
    "rough_seconds",
    "secure_mean",
    "secure_total",
    "timed_round",
    "unasked_clipping",
]
