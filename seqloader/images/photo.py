"""A JPEG that is cropped before it is decoded, so that the decoder does no more than the crop needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import jpeg
from .decoded import MAX_FILE_BYTES, REVERSED_ACROSS, REVERSED_DOWN, Decoded, upright_size
from .preparing import prepare
from .resizing import Span, Window, resize, resize_bilinear
from .settings import PixelSettings, Size


class Photo(NamedTuple):
    """It stands in for the prepared pixels of a JPEG while the window is drawn."""

    data: bytes
    settings: PixelSettings
    stored_size: Size
    orientation: int  # 1 if the settings ignore the file's
    window: Window  # in the upright picture
    shape: Size  # that the window is brought to

    @classmethod
    def of(cls, cell: Any, settings: PixelSettings) -> Photo | None:
        """None unless the cell is the bytes of a plain JPEG. A bad header is a `SampleError`."""
        if not isinstance(cell, bytes | memoryview) or cell[:3] != jpeg.SIGNATURE or len(cell) > MAX_FILE_BYTES:
            return None
        data = bytes(cell)
        size, depth, orientation = jpeg.read_header(data)
        if size is None or 0 in size or depth != 8:
            return None
        if not settings.exif:
            orientation = 1
        height, width = upright_size(size, orientation)
        if settings.part:
            width, odd = divmod(width, 2)
            if odd:  # The full path says what is wrong.
                return None
        left = width if settings.part == "right" else 0
        return cls(data, settings, size, orientation, Window(0, left, height, width), (height, width))

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def cut(self, window: Window, size: Size) -> Photo:
        """A window of this photo, which must not have been resized yet, at `size`."""
        top, left = self.window.top + window.top, self.window.left + window.left
        return self._replace(window=Window(top, left, window.height, window.width), shape=size)

    def decode(self) -> np.ndarray:
        """The prepared pixels of the window."""
        top, left, height, width = self._stored_window()
        size = upright_size(self.shape, self.orientation)
        pixels, scale = jpeg.decode_top(self.data, top + height, self._scale())
        pixels = pixels[top // scale : -(-(top + height) // scale), left // scale : -(-(left + width) // scale)]
        if scale == 1:
            pixels = resize(pixels, size, "auto")
        else:  # The window may start and end inside a reduced pixel.
            down, across = Span(top % scale / scale, height / scale), Span(left % scale / scale, width / scale)
            pixels = resize_bilinear(pixels, size, down, across)
        settings = PixelSettings(self.settings.color_mode, background=self.settings.background)
        return prepare(Decoded(pixels, orientation=self.orientation), settings)

    def _stored_window(self) -> Window:
        top, left, height, width = self.window
        full_height, full_width = upright_size(self.stored_size, self.orientation)
        if self.orientation in REVERSED_DOWN:
            top = full_height - top - height
        if self.orientation in REVERSED_ACROSS:
            left = full_width - left - width
        return Window(*upright_size((top, left), self.orientation), *upright_size((height, width), self.orientation))

    def _scale(self) -> int:
        """The largest reduction that still covers the result, and in which no pixel shows both halves of a pair."""
        most = min(self.window.height / self.shape[0], self.window.width / self.shape[1])
        seam = upright_size(self.stored_size, self.orientation)[1] // 2 if self.settings.part else 0
        return next((scale for scale in jpeg.SCALES if scale <= most and seam % scale == 0), 1)
