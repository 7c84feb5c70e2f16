"""A JPEG that is cropped before it is decoded, so that the decoder does no more than the crop needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import jpeg
from .decoded import MAX_FILE_BYTES, Decoded
from .preparing import prepare
from .resizing import Window
from .settings import PixelSettings, Size


class Photo(NamedTuple):
    """It stands in for the prepared pixels of a JPEG while the window is drawn."""

    data: bytes
    height_at: int
    colors: PixelSettings  # what is still to be applied to the window
    cut: jpeg.Cut

    @classmethod
    def of(cls, cell: Any, settings: PixelSettings) -> Photo | None:
        """None unless the cell is the bytes of a plain JPEG. A bad header is a `SampleError`."""
        if not isinstance(cell, bytes | memoryview) or cell[:3] != jpeg.SIGNATURE or len(cell) > MAX_FILE_BYTES:
            return None
        data = bytes(cell)
        size, depth, orientation, height_at = jpeg.read_header(data)
        if size and depth == 8 and (cut := jpeg.Cut.of(size, orientation, settings)):
            return cls(data, height_at, PixelSettings(settings.color_mode, background=settings.background), cut)
        return None

    @property
    def shape(self) -> Size:
        return self.cut.size

    @property
    def nbytes(self) -> int:
        return len(self.data)

    def cropped(self, window: Window, size: Size) -> Photo:
        """A window of this photo, which must not have been resized yet, at `size`."""
        top, left = self.cut.window.top + window.top, self.cut.window.left + window.left
        return self._replace(cut=self.cut._replace(window=Window(top, left, window.height, window.width), size=size))

    def decode(self) -> np.ndarray:
        """The prepared pixels of the window."""
        top, _, height, _ = self.cut.stored_window()
        oversampling = 2 if self.cut.seam else 1  # The reduced pixels on a seam are left out, which must not show.
        pixels, scale = jpeg.decode_top(self.data, self.height_at, top + height, self.cut.scale(oversampling))
        decoded = Decoded(self.cut.taken_from(pixels, scale), orientation=self.cut.orientation)
        return prepare(decoded, self.colors)
