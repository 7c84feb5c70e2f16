"""Which pictures release 1.0.0 may have misread, so that the entries which it cached for them are not trusted."""

from __future__ import annotations

import struct

from .decode import image_format, jpeg
from .settings import PixelSettings, Size

_PALETTE = 3


def may_have_been_misread(head: bytes, settings: PixelSettings) -> bool:
    """Whether release 1.0.0 may have given other pixels for a file than we do, or no error where we give one.

    Args:
        head: The file's first 4096 bytes.
        settings: What the picture was prepared with.
    """
    kind, size = image_format(head), None
    if kind == "PNG" and len(head) >= 29:
        width, height, depth, color, interlaced = struct.unpack_from(">IIBB2xB", head, 16)
        if interlaced or (color == _PALETTE and depth > 8):
            return True
        size = height, width
    elif kind == "JPEG":
        size = jpeg.stated_size(head)
    elif kind != "WebP":
        # TIFF, PGM, PPM and JPEG 2000 were misread, and Pillow may have been told to accept cut-off files of the rest.
        return True
    if settings.resize != "area" or settings.size is None:
        return False
    if size is None:
        return True
    # The orientation may be stated after the head, so either side may be the height.
    return _grows_and_shrinks(size, settings) or _grows_and_shrinks((size[1], size[0]), settings)


def _grows_and_shrinks(size: Size, settings: PixelSettings) -> bool:
    assert settings.size
    height, width = size
    if settings.part:
        width //= 2
    return (settings.size[0] - height) * (settings.size[1] - width) < 0
