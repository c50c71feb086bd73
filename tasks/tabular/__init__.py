"""Users' tables: reading them, and turning their rows into a learning problem."""

from . import spellings
from .cells import DATES, MOST_CATEGORIES, is_number, quoted
from .columns import Columns, column_names, decimal_mark
from .encoding import ColumnEncoding, mean_and_variance, moments
from .new_rows import doubts, misnamed, mistyped, prediction_columns, unseen
from .public import public_encoding
from .read import Cells, column_name, read_cells, read_table, refuse
from .sites import (
    DAY_ZERO,
    SiteFile,
    common_spellings,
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
    "column_names",
    "common_spellings",
    "csv_text",
    "decimal_mark",
    "doubts",
    "gather",
    "hint",
    "identifying",
    "is_number",
    "mean_and_variance",
    "misnamed",
    "mistyped",
    "moments",
    "oversized",
    "plain",
    "prediction_columns",
    "public_encoding",
    "quoted",
    "read_cells",
    "read_table",
    "refuse",
    "site_files",
    "spellings",
    "undecided",
    "unfilled",
    "unseen",
]
