"""Gray and colour JPEG through libjpeg-turbo."""

from __future__ import annotations

import struct

import imagecodecs

from .decoded import Decoded, check_dimensions, cut_off, exif_orientation

SIGNATURE = b"\xff\xd8\xff"
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN, _EXIF, _FILL = 0xDA, 0xE1, 0xFF
_ORDINARY_FRAMES = (0xC0, 0xC1, 0xC2)


def decode_jpeg(data: bytes) -> Decoded | None:
    """The picture, or None for a kind that is better left to Pillow, such as CMYK."""
    position, orientation, ordinary = 2, None, False
    try:
        while True:
            lead, marker, length = struct.unpack_from(">BBH", data, position)
            if lead != 0xFF or marker in (0, _FILL):
                position += 1
                continue
            if marker == _START_OF_SCAN:
                break
            if marker in _ORDINARY_FRAMES:
                depth, height, width, channels = struct.unpack_from(">BHHB", data, position + 4)
                check_dimensions(height, width)
                ordinary = depth == 8 and channels in (1, 3)
            elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0", position + 4):
                orientation = exif_orientation(data[position + 4 : position + 2 + length])
            position += 2 + length
    except struct.error:
        raise cut_off(data) from None
    # libjpeg would paint the missing part gray and report success.
    if data.rfind(_END_OF_IMAGE, position) < 0:
        raise cut_off(data)
    if not ordinary:
        return None
    try:
        pixels = imagecodecs.jpeg8_decode(data)
    except (RuntimeError, ValueError):
        return None
    if orientation is None:
        orientation = 1
    return Decoded(pixels.reshape(*pixels.shape[:2], -1), orientation=orientation, lossy=True)
