from .comparison import announce, compare, configure, execute_all, slug
from .study import choose_solver
from .sweeps import objective, sweep
from .training import execute, run

__all__ = [
    "announce",
    "choose_solver",
    "compare",
    "configure",
    "execute",
    "execute_all",
    "objective",
    "run",
    "slug",
    "sweep",
]
