"""Users' tables: reading them, and turning their rows into a learning problem."""

from ._read import column_name, read_table

__all__ = ["column_name", "read_table"]
