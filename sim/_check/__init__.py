"""The tests that every scheme must pass, on real messages between the real mod and strategy."""

from ._suite import check_scheme

__all__ = ["check_scheme"]
