"""Manifests as CSV files."""

from .encoding import find_encoding
from .read import read_csv
from .write import write_csv

__all__ = ["find_encoding", "read_csv", "write_csv"]
