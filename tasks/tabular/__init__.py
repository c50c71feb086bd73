"""Users' tables: reading them, and turning their rows into a learning problem."""

from . import spellings
from .cells import DATES, MOST_CATEGORIES, is_number
from .columns import Columns, decimal_mark
from .encoding import ColumnEncoding, mean_and_variance, moments
from .read import Cells, column_name, naming, read_cells, read_table
from .sites import (
    DAY_ZERO,
    SiteFile,
    gather,
    hint,
    identifying,
    oversized,
    plain,
    site_files,
    undecided,
    unfilled,
)
from .write import csv_text

__all__ = [
    "DATES",
    "DAY_ZERO",
    "MOST_CATEGORIES",
    "Cells",
    "ColumnEncoding",
    "Columns",
    "SiteFile",
    "column_name",
    "csv_text",
    "decimal_mark",
    "gather",
    "hint",
    "identifying",
    "is_number",
    "mean_and_variance",
    "moments",
    "naming",
    "oversized",
    "plain",
    "read_cells",
    "read_table",
    "site_files",
    "spellings",
    "undecided",
    "unfilled",
]
