"""Manifests as pickled DataFrames."""

from .read import read_pickle
from .write import write_pickle

__all__ = ["read_pickle", "write_pickle"]
