from . import tracking
from .chart import Axis, Chart, Panel, Point, Series, literal, png
from .cost_estimate import estimate, estimate_costs
from .formats import comma_separated, latex, markdown, show
from .groups import natural
from .html_report import report
from .report_tables import audit_table
from .run_charts import curves, epsilon_curve
from .run_tables import show_costs, show_runs
from .table import MEASURED, PAPER, PROJECTED, Column, Style, Table, Value, cell_text
from .units import money, seconds, size

__all__ = [
    "MEASURED",
    "PAPER",
    "PROJECTED",
    "Axis",
    "Chart",
    "Column",
    "Panel",
    "Point",
    "Series",
    "Style",
    "Table",
    "Value",
    "audit_table",
    "cell_text",
    "comma_separated",
    "curves",
    "epsilon_curve",
    "estimate",
    "estimate_costs",
    "latex",
    "literal",
    "markdown",
    "money",
    "natural",
    "png",
    "report",
    "seconds",
    "show",
    "show_costs",
    "show_runs",
    "size",
    "tracking",
]
