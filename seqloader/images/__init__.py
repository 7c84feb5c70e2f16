"""Bytes to pixels: decode, convert, resize, scale."""

from .arrays import LARGE_PICTURE_BYTES, fitting_array
from .cells import decode_cell, describe_cell, open_cell
from .decode import decode, image_format, jpeg, missing_file, name_too_long, png, read_image_file
from .decode.decoded import Decoded, Opened, check_dimensions, damaged
from .load import load_image
from .prepare import prepare, visible_size
from .prepare.masks import reads_stored_ids
from .prepare.placement import Window, placement
from .prepare.resize import resize
from .settings import BANDS, CHANNELS, MASK, PixelSettings

__all__ = [
    "BANDS",
    "CHANNELS",
    "LARGE_PICTURE_BYTES",
    "MASK",
    "Decoded",
    "Opened",
    "PixelSettings",
    "Window",
    "check_dimensions",
    "damaged",
    "decode",
    "decode_cell",
    "describe_cell",
    "fitting_array",
    "image_format",
    "jpeg",
    "load_image",
    "missing_file",
    "name_too_long",
    "open_cell",
    "placement",
    "png",
    "prepare",
    "read_image_file",
    "reads_stored_ids",
    "resize",
    "visible_size",
]
