"""Find, pair, save, load and split the rows of a manifest, which is a plain DataFrame."""

from .build.pairing import build_manifest
from .columns import class_names, require_columns, require_rows
from .formats.load import load_manifest
from .formats.save import save_manifest
from .names import natural_key
from .paths import path_cells, path_columns
from .split import split_manifest

__all__ = [
    "build_manifest",
    "class_names",
    "load_manifest",
    "natural_key",
    "path_cells",
    "path_columns",
    "require_columns",
    "require_rows",
    "save_manifest",
    "split_manifest",
]
