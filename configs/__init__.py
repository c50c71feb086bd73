"""Hydra config groups, one a concern."""
