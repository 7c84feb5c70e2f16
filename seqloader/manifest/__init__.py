"""Find, pair, save, load and split the rows of a manifest, which is a plain DataFrame."""

from .build import build_manifest
from .cells import as_picture, picture_cells
from .columns import class_names, column_like, evenly_spaced_rows, numbers_then_text, require_columns, require_rows
from .formats import load_manifest, save_manifest
from .groups import (
    Columns,
    column_list,
    group_codes,
    part_columns,
    warn_of_repeated_names,
    with_index_columns,
    with_layout_columns,
)
from .locate import Lookup
from .names import has_image_suffix, natural_key
from .paths import path_cells, path_columns
from .split import split_manifest

__all__ = [
    "Columns",
    "Lookup",
    "as_picture",
    "build_manifest",
    "class_names",
    "column_like",
    "column_list",
    "evenly_spaced_rows",
    "group_codes",
    "has_image_suffix",
    "load_manifest",
    "natural_key",
    "numbers_then_text",
    "part_columns",
    "path_cells",
    "path_columns",
    "picture_cells",
    "require_columns",
    "require_rows",
    "save_manifest",
    "split_manifest",
    "warn_of_repeated_names",
    "with_index_columns",
    "with_layout_columns",
]
