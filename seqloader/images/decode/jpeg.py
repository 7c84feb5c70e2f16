"""Gray and colour JPEG through libjpeg-turbo."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator

import cv2
import imagecodecs
import numpy as np

from .decoded import Decoded, check_dimensions, cut_off, exif_orientation

SIGNATURE = b"\xff\xd8\xff"
_END_OF_IMAGE = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\0\xff]")
_START_OF_SCAN, _EXIF = 0xDA, 0xE1
_ORDINARY_FRAMES = (0xC0, 0xC1, 0xC2)
_REDUCED_GRAY = {
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}

# From a file's height and width and its EXIF orientation to the scale to decode it at: 1, 2, 4 or 8.
ChooseScale = Callable[[tuple[int, int], int], int]


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment, and where its content starts and ends."""
    end = 2
    while found := _MARKER.search(data, end):
        start = found.end() + 2
        end = found.end() + int.from_bytes(data[found.end() : start])
        yield found[0][1], start, end


def decode_jpeg(data: bytes, choose_scale: ChooseScale | None = None) -> Decoded | None:
    """The picture, or None for a kind that is better left to Pillow, such as CMYK."""
    orientation, ordinary = None, False
    for marker, start, end in _segments(data):
        if marker == _START_OF_SCAN:
            break
        if marker in _ORDINARY_FRAMES and start + 6 <= len(data):
            depth, height, width, channels = struct.unpack_from(">BHHB", data, start)
            check_dimensions(height, width)
            ordinary = depth == 8 and channels in (1, 3)
        elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0", start):
            orientation = exif_orientation(data[start:end])
    else:
        raise cut_off(data)
    # libjpeg would paint the missing part gray and report success.
    if data.rfind(_END_OF_IMAGE, start) < 0:
        raise cut_off(data)
    if not ordinary:
        return None
    if orientation is None:
        orientation = 1
    if choose_scale and (scale := choose_scale((height, width), orientation)) > 1:
        reduced = _decode_reduced(data, scale, channels)
        if reduced is not None:
            return Decoded(reduced, orientation=orientation, lossy=True, scale=scale, full_size=(height, width))
    try:
        pixels = imagecodecs.jpeg8_decode(data)
    except (RuntimeError, ValueError):
        return None
    return Decoded(pixels.reshape(*pixels.shape[:2], -1), orientation=orientation, lossy=True)


def _decode_reduced(data: bytes, scale: int, channels: int) -> np.ndarray | None:
    """None if it fails, so that the full decoder tells why."""
    # Through OpenCV, as imagecodecs cannot scale.
    flags = _REDUCED_GRAY[scale] | cv2.IMREAD_IGNORE_ORIENTATION
    if channels == 3:
        flags |= cv2.IMREAD_COLOR
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        return None
    if channels == 3:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels))
    return np.asarray(pixels)[..., None]
