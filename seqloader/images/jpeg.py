"""Gray and colour JPEG through libjpeg-turbo, in full or at the reduced scale of `resize="fast"`.

A reduced pixel stands for `scale` × `scale` pixels of the file, and those of the last row and column may reach past
its edge. So the part to be read is worked out in the file's own pixels, and may start and end inside a reduced one.
"""

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin

from ..errors import SampleError
from .decoded import (
    REVERSED_ACROSS,
    REVERSED_DOWN,
    Decoded,
    check_dimensions,
    cut_off,
    damaged,
    exif_orientation,
    false_claim,
    to_full_range,
    upright_size,
)
from .pillow import decode_with_pillow
from .resizing import Span, Window, fit_windows, resize, resize_bilinear
from .settings import PixelSettings, Size

SIGNATURE = b"\xff\xd8\xff"
_END_OF_IMAGE = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\0\xff]")
_START_OF_SCAN, _EXIF = 0xDA, 0xE1
_HUFFMAN_FRAMES, _LOSSLESS_FRAME = (0xC0, 0xC1, 0xC2, 0xC3), 0xC3
_MOST_PIXELS_IN_A_BYTE = 8 * 64  # Even a blank block of 8×8 pixels takes one bit.
SCALES = (8, 4, 2)
_MIN_OVERSAMPLING = 2
_ROWS_OF_CONTEXT = 16  # Subsampled colour is interpolated from the rows below too.


def decode_jpeg(data: bytes, settings: PixelSettings | None) -> Decoded:
    """The picture in a JPEG file's `data`, at a reduced scale if `settings` allow one."""
    size, depth, orientation = read_header(data)
    if depth != 8:
        return _decode_deep(data, depth, orientation)
    if size is None:
        return decode_with_pillow(data)
    may_reduce = settings is not None and settings.resize == "fast" and settings.size is not None
    if settings and may_reduce and (scale := _decoding_scale(size, orientation, settings)) > 1:
        with suppress(OSError, SyntaxError, ValueError):  # The full decoder then judges the damage, as it always does.
            pixels = np.atleast_3d(_decode_reduced(data, scale))
            return Decoded(pixels, orientation=orientation, lossy=True, scale=scale, full_size=size)
    try:
        pixels = np.atleast_3d(imagecodecs.jpeg8_decode(data))
    except (RuntimeError, ValueError) as error:
        if ImageFile.LOAD_TRUNCATED_IMAGES:  # Pillow would then hide its decoder's failure.
            raise damaged(error) from None
        return decode_with_pillow(data)
    return Decoded(pixels, orientation=orientation, lossy=True)


def decode_top(data: bytes, rows: int, scale: int) -> tuple[np.ndarray, int]:
    """At least the first `rows` stored rows of a gray or colour JPEG, and their scale, which is `scale` or 1.

    libjpeg stops at the height that the header states. It still looks through the rest for damaged markers.
    """
    at = next(start for marker, start, _ in _segments(data) if marker in _HUFFMAN_FRAMES) + 1
    height = min(rows + _ROWS_OF_CONTEXT, int.from_bytes(data[at : at + 2]))
    top = b"".join([data[:at], height.to_bytes(2), memoryview(data)[at + 2 :]])
    with suppress(OSError, RuntimeError, SyntaxError, ValueError):  # The full decoder then judges the damage.
        if scale == 1:
            return np.atleast_3d(imagecodecs.jpeg8_decode(top)), 1
        return np.atleast_3d(_decode_reduced(top, scale)), scale
    return decode_jpeg(data, None).pixels, 1


def _decode_deep(data: bytes, depth: int, orientation: int) -> Decoded:
    try:
        stored = np.atleast_3d(imagecodecs.jpeg8_decode(data))
    except (RuntimeError, ValueError) as error:
        raise SampleError(f"is a {depth}-bit JPEG that cannot be read ({error})", "Export it as PNG.") from None
    white = 2**depth - 1
    pixels, only_bands = to_full_range(stored, white), stored.shape[2] not in (1, 3)
    return Decoded(
        pixels, orientation=orientation, lossy=True, only_bands=only_bands, stored=stored, stored_white=white
    )


def read_header(data: bytes) -> tuple[Size | None, int, int]:
    """The stored size, bit depth and EXIF orientation. The size is None for a kind left to Pillow, such as CMYK."""
    size, depth, orientation = None, 8, None
    for marker, start, end in _segments(data):
        if marker == _START_OF_SCAN:
            if data.rfind(_END_OF_IMAGE, start) < 0:  # libjpeg would paint the rest gray and report success.
                break
            return size, depth, orientation or 1
        if marker in _HUFFMAN_FRAMES and start + 6 <= len(data):
            depth, height, width, channels = struct.unpack_from(">BHHB", data, start)
            check_dimensions(height, width)
            if height * width > (len(data) - start) * _MOST_PIXELS_IN_A_BYTE:
                raise false_claim(height, width, data)
            if marker != _LOSSLESS_FRAME and channels in (1, 3):
                size = height, width
        elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0", start):
            orientation = exif_orientation(data[start:end])
    raise cut_off(data)


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment, and where its content starts and ends."""
    end = 2
    while found := _MARKER.search(data, end):
        start = found.end() + 2
        end = found.end() + int.from_bytes(data[found.end() : start])
        yield found[0][1], start, end


def _decoding_scale(stored_size: Size, orientation: int, settings: PixelSettings) -> int:
    height, width = upright_size(stored_size, orientation if settings.exif else 1)
    if not (height and width) or (settings.part and width % 2):  # The full path says what is wrong.
        return 1
    window, size = _window_and_size(height, width, settings)
    most = min(window.height / size[0], window.width / size[1]) / _MIN_OVERSAMPLING
    return next((scale for scale in SCALES if scale <= most), 1)


class _JpegWithoutExif(JpegImagePlugin.JpegImageFile):
    """Pillow would search the EXIF block for a resolution, and warn if the block is damaged."""

    def getexif(self) -> Image.Exif:
        return Image.Exif()


def _decode_reduced(data: bytes, scale: int) -> np.ndarray:
    """Through Pillow, because imagecodecs cannot scale, and OpenCV accepts damaged files."""
    with _JpegWithoutExif(io.BytesIO(data)) as image:
        image.draft(None, (image.width // scale, image.height // scale))
        # Not `load`, which hides damage if any code has set `LOAD_TRUNCATED_IMAGES`. One call also frees the GIL once.
        return np.asarray(Image.frombytes(image.mode, image.size, data, "jpeg", image.mode, "", scale, 0))


def resize_reduced(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """The part of `decoded` that `settings` ask for, at its size before padding. `pixels` are upright and whole."""
    orientation = decoded.orientation if settings.exif else 1
    height, width = upright_size(decoded.stored_size, orientation)
    window, size = _window_and_size(height, width, settings)
    rows, down = _locate(window.top, window.height, height, decoded.scale, orientation in REVERSED_DOWN)
    columns, across = _locate(window.left, window.width, width, decoded.scale, orientation in REVERSED_ACROSS)
    if settings.part:  # A reduced pixel on the seam shows some of both halves.
        columns, across = _without_seam(columns, across, settings.part)
    pixels = pixels[rows, columns]
    if (down, across) == (Span(0, pixels.shape[0]), Span(0, pixels.shape[1])):
        return resize(pixels, size, "auto", bands=True)
    return resize_bilinear(pixels, size, down, across)


def _window_and_size(height: int, width: int, settings: PixelSettings) -> tuple[Window, Size]:
    """What is read of an upright picture, and the size that it is brought to."""
    assert settings.size
    if settings.part:
        width //= 2
    source, target = fit_windows((height, width), settings.size, settings.fit)
    if settings.part == "right":
        source = source._replace(left=width + source.left)
    return source, target[2:]


def _locate(start: int, length: int, side: int, scale: int, is_reversed: bool) -> tuple[slice, Span]:
    """The reduced pixels whose centres lie in a span of one side, and where the span lies on them."""
    overhang = 0
    if is_reversed:
        overhang = -side % scale
    begin, end = (start + overhang) / scale, (start + length + overhang) / scale
    first, last = round(begin), round(end)
    if start == 0:
        first = 0
    if start + length == side:
        last = math.ceil(end)
    return slice(first, last), Span(begin - first, length / scale)


def _without_seam(columns: slice, across: Span, part: str) -> tuple[slice, Span]:
    if part == "right" and across.start > 0:
        return slice(columns.start + 1, columns.stop), Span(across.start - 1, across.length)
    if part == "left" and across.start + across.length < columns.stop - columns.start:
        return slice(columns.start, columns.stop - 1), across
    return columns, across
