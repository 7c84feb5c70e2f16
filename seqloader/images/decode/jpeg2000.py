"""JPEG 2000. Pillow knows its colour spaces and palettes, but brings every depth to 8 bits or 16."""

from __future__ import annotations

import struct

import imagecodecs
import numpy as np
from PIL import ImageFile

from .decoded import Decoded, check_dimensions, cut_off, damaged, to_full_range
from .pillow import decode_with_pillow

_CODESTREAM = b"\xff\x4f\xff\x51"
SIGNATURES = (b"\0\0\0\x0cjP  \r\n\x87\n", _CODESTREAM)
_SIGNED = 0x80


def decode_jpeg2000(data: bytes) -> Decoded:
    """The picture in a JPEG 2000 file's `data`, or a `SampleError` that says what is wrong with it."""
    try:
        start = data.index(_CODESTREAM)
        right, bottom, left, top, channels, precision = struct.unpack_from(">8x4I16xHB", data, start)
    except (ValueError, struct.error):
        raise cut_off(data) from None
    check_dimensions(bottom - top, right - left, channels)
    bits = precision % _SIGNED + 1
    if (precision == 7 and channels <= 4) or b"pclr" in data[:start]:
        if ImageFile.LOAD_TRUNCATED_IMAGES:  # Pillow would then hide its decoder's failure.
            _stored_values(data)
        return decode_with_pillow(data)
    stored = _stored_values(data)
    only_bands = stored.shape[2] > 4
    if stored.dtype not in (np.uint8, np.uint16):
        return Decoded(stored, only_bands=only_bands)
    white = 2**bits - 1
    return Decoded(to_full_range(stored, white), only_bands=only_bands, stored=stored, stored_white=white)


def _stored_values(data: bytes) -> np.ndarray:
    try:
        return np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False))
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None
