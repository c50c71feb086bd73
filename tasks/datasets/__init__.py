"""Fetches and reads the public data sets, and turns one into a task (`corpus`)."""

from . import cifar, idx, plays, tweets, vision
from .corpus import Corpus, Subsets, assemble
from .files import Download, cached, data_folder, obtain, read_npz, reading

__all__ = [
    "Corpus",
    "Download",
    "Subsets",
    "assemble",
    "cached",
    "cifar",
    "data_folder",
    "idx",
    "obtain",
    "plays",
    "read_npz",
    "reading",
    "tweets",
    "vision",
]
