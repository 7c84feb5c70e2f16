"""One picture as the checks see it."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd

from ..errors import SampleError
from ..images import Decoded, PixelSettings, prepare
from ..images.settings import BANDS
from ..manifest import as_picture, sampled_cells
from .columns import PictureColumn

_LONGEST_SIDE = 1024
_ON_WHITE = PixelSettings("rgb")
_ON_BLACK = PixelSettings("rgb", background=(0, 0, 0))
_BANDS = PixelSettings(BANDS, background="0")


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8 RGB, shrunk if very large
    shown: np.ndarray  # the same as a viewer shows it, with transparency always on white
    height: int
    width: int
    digest: int  # equal for equal pixels, whatever the file format
    blank: bool
    lossy: bool
    not_finite: int  # how many values are NaN or infinite


def colors_or_bands(decoded: Decoded, bands: bool = False) -> tuple[np.ndarray, bool]:
    """RGB on white or, if `bands` are asked for or the channels are no colours, every band; and whether it is those."""
    if not bands:
        with suppress(SampleError):
            return prepare(decoded, _ON_WHITE), False
    return prepare(decoded, _BANDS), True


def holds_bands(cells: pd.Series) -> bool:
    """Whether the first picture of a column can only be read as bands."""
    with suppress(SampleError):
        for cell in sampled_cells(cells, 1):
            return colors_or_bands(PictureColumn("").decode(as_picture(cell, os.getcwd())))[1]
    return False


def open_picture(column: PictureColumn, cell: Any) -> Picture:
    decoded = column.decode(cell)
    on_white, bands = colors_or_bands(decoded, column.bands)
    pixels = on_white
    if not bands:
        pixels = _with_contrast(decoded, on_white)
    not_finite = 0
    if decoded.pixels.dtype.kind == "f":
        not_finite = int(np.count_nonzero(~np.isfinite(decoded.pixels)))
    height, width = pixels.shape[:2]
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.data)
    shown = contrasting = _for_viewing(pixels)
    if pixels is not on_white:
        shown = _for_viewing(on_white)
    return Picture(
        pixels=contrasting,
        shown=shown,
        height=height,
        width=width,
        digest=int.from_bytes(digest.digest()[:8]),
        blank=_is_blank(pixels, has_nan=not_finite > 0),
        lossy=decoded.lossy,
        not_finite=not_finite,
    )


def open_shown(column: PictureColumn, cell: Any) -> np.ndarray:
    """`Picture.shown` alone, which is quicker."""
    return _for_viewing(colors_or_bands(column.decode(cell), column.bands)[0])


def _is_blank(pixels: np.ndarray, has_nan: bool) -> bool:
    if not np.array_equal(pixels[0, 1:], pixels[0, :-1], equal_nan=has_nan):
        return False
    return np.array_equal(pixels[1:], pixels[:-1], equal_nan=has_nan)


def _shrunk(pixels: np.ndarray, longest_side: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    scale = longest_side / max(height, width)
    if scale >= 1:
        return pixels
    return resized(pixels, (max(1, round(height * scale)), max(1, round(width * scale))))


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    method = cv2.INTER_LINEAR
    if size[0] < len(pixels):
        method = cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=method))


def _with_contrast(decoded: Decoded, on_white: np.ndarray) -> np.ndarray:
    """RGB, with what is transparent in black or white, whichever lets the rest stand out more."""
    channels = decoded.pixels.shape[-1]
    if decoded.palette is not None:
        channels = decoded.palette.shape[-1]
    if channels in (1, 3):
        return on_white
    on_black = prepare(decoded, _ON_BLACK)
    spread_on_white, spread_on_black = (cv2.meanStdDev(pixels)[1].sum() for pixels in (on_white, on_black))
    if spread_on_black > 2 * spread_on_white:
        return on_black
    return on_white


def _for_viewing(pixels: np.ndarray) -> np.ndarray:
    return _shrunk(_as_rgb_bytes(pixels), _LONGEST_SIDE)


def _as_rgb_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] != 3:
        pixels = np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    if pixels.dtype == np.uint8:
        return pixels
    # Deep pictures often use a small part of their range, which a plain cut to 8 bits would flatten.
    finite = np.nan_to_num(pixels, posinf=0, neginf=0)
    return np.asarray(cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
