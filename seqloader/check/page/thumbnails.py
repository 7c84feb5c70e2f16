"""Small pictures for the report's page, in which any kind of picture can be seen."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ...errors import listed
from ...images import BANDS, Decoded, PixelSettings, prepare, resize
from ...images.color import white_level
from ..columns import PictureColumn
from ..pictures import Picture, colors_or_bands, open_picture, resized

_SIDE = 256
_FEW_VALUES = 32
_LARGEST_ID = 2**31 - 1
_SAMPLED_VALUES = 100_000
_DARK = 1 / 8  # of white. A picture that stays below it looks black.
_FLAT_SHARE = 0.8  # of a mask's pixels equal their neighbour
_ID_COLORS = np.array(
    [
        (255, 120, 170),
        (0, 170, 255),
        (255, 140, 0),
        (0, 200, 110),
        (235, 50, 50),
        (170, 110, 255),
        (0, 225, 225),
        (190, 150, 100),
        (255, 60, 220),
        (160, 220, 60),
    ],
    np.uint8,
)
_WHITE_ID_COLOR = (255, 225, 0)  # for 255, which often stands beside small ids


@dataclass(frozen=True)
class Thumbnail:
    pixels: np.ndarray  # uint8 RGB, with a longer side of `_SIDE`
    height: int  # of the picture itself
    width: int
    remark: str = ""  # how it differs from what a viewer shows
    regions: np.ndarray | None = None  # of a mask: each pixel's id or colour, and 0 for the background
    drawing: Picture | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]


def as_viewed(column: PictureColumn, cell: Any) -> Thumbnail:
    """As a viewer shows it, with transparency on white, unless a viewer would show nothing."""
    pixels, _ = colors_or_bands(column.decode(cell), column.bands)
    return _of_levels(pixels, stretch=False)


def as_drawing(column: PictureColumn, cell: Any) -> Thumbnail:
    picture = open_picture(column, cell)
    size = _fitted(picture.pixels)
    small = resized(picture.pixels, size)
    if size[0] < len(picture.pixels):
        small = resize(picture.pixels, size, "lines")
    return Thumbnail(small, picture.height, picture.width, drawing=picture)


def as_one_of_a_pair(column: PictureColumn, cell: Any, may_be_mask: bool = True) -> Thumbnail:
    """A mask with a colour for each id, and deep pictures spread from black to white."""
    decoded = column.decode(cell)
    pixels, bands = colors_or_bands(decoded, column.bands)
    if not bands and decoded.pixels.shape[2] in (2, 4) and (pixels == pixels[0, 0]).all():
        pixels = prepare(decoded, PixelSettings(BANDS, background="0"))[..., -1:]  # white on transparent
    if may_be_mask and (mask := _of_mask(decoded, pixels)):
        return mask
    return _of_levels(pixels, stretch=pixels.dtype != np.uint8 and is_gray(pixels))


def is_gray(pixels: np.ndarray) -> bool:
    return bool(np.array_equal(pixels[..., 0], pixels[..., -1], equal_nan=pixels.dtype.kind == "f"))


def nearest(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, values.shape, strict=False)
    )
    return values[np.ix_(rows, columns)]


def data_url(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _fitted(pixels: np.ndarray) -> tuple[int, int]:
    height, width = pixels.shape[:2]
    scale = _SIDE / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _of_mask(decoded: Decoded, pixels: np.ndarray) -> Thumbnail | None:
    """None unless the picture has a few values, in flat regions."""
    height, width, depth = pixels.shape
    size = _fitted(pixels)
    small = nearest(pixels, size)
    painted = depth > 1 and not is_gray(small)
    if decoded.palette is not None and decoded.orientation == 1:
        values, painted = nearest(decoded.pixels[..., 0], size), False
    elif painted and depth == 3 and small.dtype == np.uint8:
        values = small @ np.array([1 << 16, 1 << 8, 1])
    elif painted:
        return None
    else:
        values = small[..., 0]
    present = np.unique(values)
    if (
        len(present) > _FEW_VALUES
        or not np.array_equal(present, np.rint(present))
        or np.abs(present).max() > _LARGEST_ID
    ):
        return None
    if (values[1:] == values[:-1]).sum() < _FLAT_SHARE * values[1:].size:
        return None
    if painted:
        return Thumbnail(small, height, width, regions=values)
    ids = values.astype(np.int64)
    colors = _ID_COLORS[ids % len(_ID_COLORS)]
    colors[ids == 255] = _WHITE_ID_COLOR
    colors[ids == 0] = 0
    remark = f"ids {listed(present.astype(np.int64).tolist(), 6)}"
    return Thumbnail(colors, height, width, remark, regions=ids)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Without a few outliers, such as the holes of a depth map, unless they are all that there is to see."""
    low, high = np.quantile(values[:: 1 + len(values) // _SAMPLED_VALUES], [0.005, 0.995], method="nearest").tolist()
    if low == high:
        return float(values.min()), float(values.max())
    return low, high


def _of_levels(pixels: np.ndarray, stretch: bool) -> Thumbnail:
    height, width, depth = pixels.shape
    remarks = []
    if depth != 3:
        if depth > 1:
            remarks.append(f"mean of {depth} bands")
        levels = np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    else:
        levels = pixels.astype(np.float32)
    finite = np.isfinite(levels)
    low, high = 0.0, float(white_level(pixels.dtype))
    if finite.any():
        least, most = _usual_range(levels[finite])
        if least < most and (stretch or least < -0.01 or most > 1.01 * high or most < _DARK * high):
            low, high = least, most
            remarks.append(f"{low:,.5g} to {high:,.5g} spread from black to white")
    levels[~finite] = low
    small = (resized(levels, _fitted(levels)).astype(np.float64) - low) / (high - low)
    return Thumbnail(cv2.convertScaleAbs(small.clip(0, 1), alpha=255), height, width, ", ".join(remarks))
