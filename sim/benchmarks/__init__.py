"""Benchmarks. Each module here is one `blindsum bench NAME`, whose `run` gives its tables."""
