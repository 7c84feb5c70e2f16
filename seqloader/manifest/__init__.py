"""Find, pair, save, load and split the rows of a manifest, which is a plain DataFrame."""

from .columns import (
    as_picture,
    as_text,
    class_names,
    column_like,
    embedded_columns,
    evenly_spaced_rows,
    is_description,
    mostly,
    numbers_then_text,
    path_columns,
    picture_cells,
    refuse_encoded_text,
    require_columns,
    require_rows,
    sampled_cells,
    with_columns,
    with_index_columns,
    with_layout_columns,
)
from .files import load_manifest, save_manifest
from .locate import Lookup
from .names import SLASH, has_image_suffix, natural_key
from .parts import Columns, column_list, group_codes, named_parts, part_codes, part_columns
from .split import split_manifest
