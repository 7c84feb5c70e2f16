"""Gray and colour JPEG through libjpeg-turbo, in full or at the reduced scale of `resize="fast"`.

A reduced pixel stands for `scale` × `scale` pixels of the file, and those of the last row and column may reach past
its edge. So the part to be read is worked out in the file's own pixels, and may start and end inside a reduced one.
"""

from __future__ import annotations

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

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
_SCALES = (8, 4, 2)
_MIN_OVERSAMPLING = 2
_ROWS_OF_CONTEXT = 2  # reduced ones. Subsampled colour is interpolated from the rows below too.


class Header(NamedTuple):
    size: Size | None  # as stored, or None for a kind that is left to Pillow, such as CMYK
    depth: int
    orientation: int
    height_at: int  # the place in the file where the height stands


class Cut(NamedTuple):
    """The part of a file that is wanted, and the size that it is brought to. Both are those of the upright picture."""

    stored_size: Size
    orientation: int  # 1 if the settings ignore the file's
    seam: int  # where the halves of a side-by-side pair meet, or 0
    window: Window
    size: Size

    @classmethod
    def of(cls, stored_size: Size, orientation: int, settings: PixelSettings) -> Cut | None:
        """None for a picture that cannot be read with these settings. The full decode then says what is wrong."""
        if not settings.exif:
            orientation = 1
        height, width = upright_size(stored_size, orientation)
        if not (height and width) or (settings.part and width % 2):
            return None
        seam = 0
        if settings.part:
            width = seam = width // 2
        window, target = fit_windows((height, width), settings.size or (height, width), settings.fit)
        if settings.part == "right":
            window = window._replace(left=seam + window.left)
        return cls(stored_size, orientation, seam, window, target[2:])

    def scale(self, oversampling: int) -> int:
        """The largest reduction that leaves so many times the size."""
        most = min(self.window.height / self.size[0], self.window.width / self.size[1]) / oversampling
        return next((scale for scale in _SCALES if scale <= most), 1)

    def stored_window(self) -> Window:
        top, left, height, width = self.window
        full_height, full_width = upright_size(self.stored_size, self.orientation)
        if self.orientation in REVERSED_DOWN:
            top = full_height - top - height
        if self.orientation in REVERSED_ACROSS:
            left = full_width - left - width
        return Window(*upright_size((top, left), self.orientation), *upright_size((height, width), self.orientation))

    def taken_from(self, pixels: np.ndarray, scale: int) -> np.ndarray:
        """The window of pixels that were decoded at `scale`, resized but not yet turned upright."""
        top, left, height, width = self.stored_window()
        size = upright_size(self.size, self.orientation)
        seam_row, seam_column = upright_size((0, self.seam), self.orientation)
        rows, down = _reduced_side(top, height, seam_row, scale)
        columns, across = _reduced_side(left, width, seam_column, scale)
        pixels = pixels[rows, columns]
        if (down, across) == (Span(0, pixels.shape[0]), Span(0, pixels.shape[1])):
            return resize(pixels, size, "auto")
        return resize_bilinear(pixels, size, down, across)


def _reduced_side(start: int, length: int, seam: int, scale: int) -> tuple[slice, Span]:
    """The reduced pixels under one side of a window, and where that side lies on them."""
    first, last = start // scale, math.ceil((start + length) / scale)
    if last - first > 1:  # A pixel on the seam shows some of both halves.
        if first * scale < seam <= start:
            first += 1
        elif start < seam < last * scale:
            last -= 1
    return slice(first, last), Span(start / scale - first, length / scale)


def decode_jpeg(data: bytes, settings: PixelSettings | None) -> Decoded:
    """The picture in a JPEG file's `data`, at a reduced scale if `settings` allow one."""
    size, depth, orientation, _ = read_header(data)
    if depth != 8:
        return _decode_deep(data, depth, orientation)
    if size is None:
        return decode_with_pillow(data)
    may_reduce = settings is not None and settings.resize == "fast" and settings.size is not None
    cut = Cut.of(size, orientation, settings) if settings and may_reduce else None
    if cut and (scale := cut.scale(_MIN_OVERSAMPLING)) > 1:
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


def decode_top(data: bytes, at: int, rows: int, scale: int) -> tuple[np.ndarray, int]:
    """At least the first `rows` stored rows of a gray or colour JPEG, and their scale, which is `scale` or 1.

    libjpeg stops at the height that the header states `at` that place. It still looks through the rest for damage.
    """
    height = min(rows + _ROWS_OF_CONTEXT * scale, int.from_bytes(data[at : at + 2]))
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


def read_header(data: bytes) -> Header:
    size, depth, orientation, height_at = None, 8, None, 0
    for marker, start, end in _segments(data):
        if marker == _START_OF_SCAN:
            if data.rfind(_END_OF_IMAGE, start) < 0:  # libjpeg would paint the rest gray and report success.
                break
            return Header(size, depth, orientation or 1, height_at)
        if marker in _HUFFMAN_FRAMES and start + 6 <= len(data):
            depth, height, width, channels = struct.unpack_from(">BHHB", data, start)
            check_dimensions(height, width)
            if height * width > (len(data) - start) * _MOST_PIXELS_IN_A_BYTE:
                raise false_claim(height, width, data)
            if marker != _LOSSLESS_FRAME and channels in (1, 3):
                size, height_at = (height, width), start + 1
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
