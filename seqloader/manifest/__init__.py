"""Find, pair, save, load and split the rows of a manifest, which is a plain DataFrame."""

from .build import build_manifest
from .cells import as_picture, picture_cells
from .columns import class_names, column_like, evenly_spaced_rows, numbers_then_text, require_columns, require_rows
from .embedded import embedded_columns, is_description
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
from .names import SLASH, has_image_suffix, natural_key
from .paths import as_text, mostly, path_cells, path_columns, refuse_encoded_text, sampled_cells
from .split import split_manifest

__all__ = [
    "SLASH",
    "Columns",
    "Lookup",
    "as_picture",
    "as_text",
    "build_manifest",
    "class_names",
    "column_like",
    "column_list",
    "embedded_columns",
    "evenly_spaced_rows",
    "group_codes",
    "has_image_suffix",
    "is_description",
    "load_manifest",
    "mostly",
    "natural_key",
    "numbers_then_text",
    "part_columns",
    "path_cells",
    "path_columns",
    "picture_cells",
    "refuse_encoded_text",
    "require_columns",
    "require_rows",
    "sampled_cells",
    "save_manifest",
    "split_manifest",
    "warn_of_repeated_names",
    "with_index_columns",
    "with_layout_columns",
]
