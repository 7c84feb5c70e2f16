"""Many PNG files that differ only in their pixels, decoded and resized into one stack.

`prepare` gives the same pixels. But Python runs several times slower between two steps on a whole picture, which push
it out of the processor's cache, so deciding everything once saves a third of the time with the GIL.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import SampleError
from .arrays import LARGE_PICTURE_BYTES, fitting_array
from .decode.decoded import Opened
from .decode.png import Canvas, OpenedPng
from .prepare.resize import resizer
from .settings import PixelSettings, Size

_CHANNELS = {"grayscale": 1, "rgb": 3}
_DTYPE = np.dtype(np.uint8)


class PngStack(NamedTuple):
    pixels: np.ndarray
    original_size: Size


def stack_pngs(files: Sequence[Opened], settings: PixelSettings, into: np.ndarray | None) -> PngStack | None:
    """The prepared `files`, in `into` if they fit it. None unless all are alike and sound, and need only resizing."""
    pngs = [file for file in files if isinstance(file, OpenedPng) and file.is_plain]
    if len(pngs) < len(files) or len({png.layout for png in pngs}) != 1:
        return None
    layout = pngs[0].layout
    height, width, channels = layout.shape
    if not settings.size or settings.part or channels != _CHANNELS.get(settings.color_mode):
        return None
    if settings.fit != "stretch" or math.prod(settings.size) * channels >= LARGE_PICTURE_BYTES:
        return None
    stack = fitting_array(into, (len(pngs), *settings.size, channels), _DTYPE)
    canvas, resize_into = Canvas(layout), resizer(layout.shape, _DTYPE, settings.size, settings.resize)
    with suppress(SampleError):  # Decoding them one by one tells which it was.
        for png, out in zip(pngs, list(stack), strict=True):
            resize_into(canvas.decode(png.stream), out)
        return PngStack(stack, (height, width))
    return None
