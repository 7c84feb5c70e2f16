"""Pictures and class ids as the bytes of a file."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import PIL.Image
import tifffile

from ..errors import ConfigError, listed
from .names import suffix


class Format(NamedTuple):
    encode: Callable[[np.ndarray], bytes]  # from (height, width, channels)
    bits: int | None  # the most that a channel has; None if it holds any number
    channels: tuple[int, ...] | None  # None for any count
    lossy: bool = False


def _npy(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, pixels)
    return file.getvalue()


def _png(pixels: np.ndarray) -> bytes:
    return bytes(imagecodecs.png_encode(_without_single_channel(pixels)))  # Pillow has no colour in 16 bits.


def _tiff(pixels: np.ndarray) -> bytes:
    file, channels = io.BytesIO(), pixels.shape[2]
    options: dict[str, Any] = {"photometric": "minisblack", "compression": "zlib"}
    if channels in (3, 4):
        options["photometric"] = "rgb"
    if channels > 1:
        options["planarconfig"] = "contig"
    tifffile.imwrite(file, _without_single_channel(pixels), **options)
    return file.getvalue()


def _with_pillow(pixels: np.ndarray, **options: Any) -> bytes:
    file = io.BytesIO()
    PIL.Image.fromarray(_without_single_channel(pixels)).save(file, **options)
    return file.getvalue()


def _without_single_channel(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return np.ascontiguousarray(pixels)


NPY = Format(_npy, None, None)
_TIFF = Format(_tiff, None, None)
_JPEG = Format(partial(_with_pillow, format="JPEG", quality=95, subsampling=0), 8, (1, 3), lossy=True)
_FORMATS = {
    ".png": Format(_png, 16, (1, 3, 4)),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": Format(partial(_with_pillow, format="WEBP", lossless=True, exact=True), 8, (1, 3, 4)),
    ".bmp": Format(partial(_with_pillow, format="BMP"), 8, (1, 3)),
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".npy": NPY,
}


def format_of(path: str) -> Format:
    if suffix(path) not in _FORMATS:
        raise ConfigError(f"Predictions cannot be saved as {path}. End the pattern in one of {listed(_FORMATS)}.")
    return _FORMATS[suffix(path)]
