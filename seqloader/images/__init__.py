"""Bytes to pixels: decode, convert, resize, scale."""

from .decode import decode, image_format, read_image_file
from .decode.decoded import Decoded
from .load import load_image
from .prepare import prepare, visible_size
from .settings import BANDS, CHANNELS, MASK, PixelSettings

__all__ = [
    "BANDS",
    "CHANNELS",
    "MASK",
    "Decoded",
    "PixelSettings",
    "decode",
    "image_format",
    "load_image",
    "prepare",
    "read_image_file",
    "visible_size",
]
