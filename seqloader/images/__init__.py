"""Bytes to pixels: decode, convert, resize, scale."""

from . import jpeg, png
from .codecs import decode, describe_cell, image_format, missing_file, name_too_long, read_image_file
from .decoded import Decoded, check_dimensions, damaged
from .masks import reads_stored_ids
from .preparing import prepare, visible_size
from .resizing import Window, fitting_array, placement, resize
from .settings import BANDS, CHANNELS, MASK, PixelSettings
