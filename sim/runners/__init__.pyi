from .comparison import compare, configure, execute_all, slug
from .study import choose_solver
from .training import execute, run

__all__ = ["choose_solver", "compare", "configure", "execute", "execute_all", "run", "slug"]
