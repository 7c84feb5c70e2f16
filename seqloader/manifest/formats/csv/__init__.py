"""Manifests as CSV files."""

from .encoding import find_encoding
from .lists import refuse_plain_list
from .read import read_csv
from .write import write_csv

__all__ = ["find_encoding", "read_csv", "refuse_plain_list", "write_csv"]
