"""Small pictures for the report's page: any kind of picture made visible, and a target laid on its input."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import ImageColor

from ..errors import listed
from ..images import BANDS, Decoded, PixelSettings, prepare, resize
from ..images.color import white_level
from .columns import Cell, OpenedPicture, colors_or_bands, fitted, resized
from .strokes import Edges, find_ink, find_strokes, thickness

_SIDE = 256
_FEW_VALUES = 32
_LARGEST_ID = 2**31 - 1
_SAMPLED_VALUES = 100_000
_DARK = 1 / 8  # of white. A picture that stays below it looks black.
_FLAT_SHARE = 0.8  # of a mask's pixels equal their neighbour
_ID_PALETTE = "#ff78aa #00aaff #ff8c00 #00c86e #eb3232 #aa6eff #00e1e1 #be9664 #ff3cdc #a0dc3c"
_ID_COLORS = np.array([ImageColor.getrgb(color) for color in _ID_PALETTE.split()], np.uint8)
_WHITE_ID_COLOR = (255, 225, 0)  # for 255, which often stands beside small ids
_BLUE = (30, 64, 175)
_ORANGE = (234, 88, 12)
_TINT = 0.2
_CONTOUR_SHARE = 0.06  # of a target's pixels, at most, are steep enough to start a contour
_DIFFERENCE_GAIN = 2.5
_VISIBLE_DIFFERENCE = 32


class Thumbnail(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, with a longer side of `_SIDE`
    height: int  # of the picture itself
    width: int
    remark: str = ""  # how it differs from what a viewer shows
    regions: np.ndarray | None = None  # of a mask: each pixel's id or colour, and 0 for the background
    drawing: OpenedPicture | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def legend(self) -> str:
        return f"{self.height}×{self.width}, {self.remark}".removesuffix(", ")


def as_viewed(cell: Cell) -> Thumbnail:
    """As a viewer shows it, with transparency on white, unless a viewer would show nothing."""
    return _of_levels(colors_or_bands(cell.decode(), cell.reader.bands)[0], stretch=False)


def as_drawing(cell: Cell) -> Thumbnail:
    picture = cell.open()
    size = fitted(picture.pixels, _SIDE)
    small = resize(picture.pixels, size, "lines")
    return Thumbnail(small, picture.height, picture.width, drawing=picture)


def as_one_of_a_pair(cell: Cell, may_be_mask: bool = True) -> Thumbnail:
    """A mask with a colour for each id, and deep pictures spread from black to white."""
    decoded = cell.decode()
    pixels, bands = colors_or_bands(decoded, cell.reader.bands)
    if not bands and decoded.pixels.shape[2] in (2, 4) and (pixels == pixels[0, 0]).all():
        pixels = prepare(decoded, PixelSettings(BANDS, background="0"))[..., -1:]  # white on transparent
    if may_be_mask and (mask := _of_mask(decoded, pixels)):
        return mask
    return _of_levels(pixels, stretch=pixels.dtype != np.uint8 and _is_gray(pixels))


def _is_gray(pixels: np.ndarray) -> bool:
    return bool(np.array_equal(pixels[..., 0], pixels[..., -1], equal_nan=pixels.dtype.kind == "f"))


def _nearest(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return resize(np.atleast_3d(values), size, "nearest").reshape(*size, *values.shape[2:])


def _of_mask(decoded: Decoded, pixels: np.ndarray) -> Thumbnail | None:
    """None unless the picture has a few values, in flat regions."""
    height, width, depth = pixels.shape
    size = fitted(pixels, _SIDE)
    small = _nearest(pixels, size)
    painted = depth > 1 and not _is_gray(small)
    if decoded.palette is not None and decoded.orientation == 1:
        values, painted = _nearest(decoded.pixels[..., 0], size), False
    elif painted and depth == 3 and small.dtype == np.uint8:
        values = small @ np.array([1 << 16, 1 << 8, 1])
    elif painted:
        return None
    else:
        values = small[..., 0]
    present = np.unique(values)
    are_ids = len(present) <= _FEW_VALUES and np.array_equal(present, np.rint(present))
    if not are_ids or np.abs(present).max() > _LARGEST_ID:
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
    return (float(values.min()), float(values.max())) if low == high else (low, high)


def _of_levels(pixels: np.ndarray, stretch: bool) -> Thumbnail:
    height, width, depth = pixels.shape
    remarks = [] if depth in (1, 3) else [f"mean of {depth} bands"]
    levels = pixels.astype(np.float32) if depth == 3 else np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    finite = np.isfinite(levels)
    low, high = 0.0, float(white_level(pixels.dtype))
    if finite.any():
        least, most = _usual_range(levels[finite])
        if least < most and (stretch or least < -0.01 or most > 1.01 * high or most < _DARK * high):
            low, high = least, most
            remarks.append(f"{low:,.5g} to {high:,.5g} spread from black to white")
    levels[~finite] = low
    small = (resized(levels, fitted(levels, _SIDE)).astype(np.float64) - low) / (high - low)
    return Thumbnail(cv2.convertScaleAbs(small.clip(0, 1), alpha=255), height, width, ", ".join(remarks))


class Overlay(NamedTuple):
    pixels: np.ndarray
    legend: str


def strokes_on_edges(render: OpenedPicture, drawing: OpenedPicture, size: tuple[int, int]) -> Overlay:
    """The strokes over a pale copy of the render: blue where they lie on its edges, and orange elsewhere."""
    ink = find_ink(drawing.pixels)
    canvas = _pale(resized(render.pixels, size))
    if ink.any():
        strokes = find_strokes(ink, min(thickness(ink), 8), max_points=None)
        threshold = 127 if size[0] > len(ink) else 0  # Enlarging blurs a thin stroke, and shrinking makes it faint.
        on_edge = Edges(render, ink.shape).under(strokes)
        for chosen, color in ((on_edge, _BLUE), (~on_edge, _ORANGE)):
            marks = np.zeros(ink.shape, np.uint8)
            marks[strokes.down[chosen], strokes.across[chosen]] = 255
            canvas[resized(marks, size) > threshold] = color
    return Overlay(canvas, "orange is off the edges")


def overlay(picture: Thumbnail, target: Thumbnail) -> Overlay:
    """Any target but a line drawing on its input, in the way that suits its kind."""
    if target.regions is not None:
        return _regions(picture, target.regions, target.pixels)
    if picture.regions is not None:  # as in a set that goes from labels to photos
        return _regions(target, picture.regions, picture.pixels)
    if _is_gray(picture.pixels) == _is_gray(target.pixels) and not picture.remark and not target.remark:
        return _two_colors(picture, target)
    return _contours(picture, target)


def disagreement(target: Thumbnail, other: Thumbnail) -> Overlay:
    """Where two targets of one picture disagree."""
    if target.regions is not None and other.regions is not None:
        differs = target.regions != _nearest(other.regions, target.size)
    else:
        differs = cv2.absdiff(target.pixels, resized(other.pixels, target.size)).max(axis=2) > _VISIBLE_DIFFERENCE
    canvas = _pale(target.pixels)
    canvas[differs] = _ORANGE
    return Overlay(canvas, "orange where they differ")


def _regions(picture: Thumbnail, regions: np.ndarray, colors: np.ndarray) -> Overlay:
    regions, colors = _nearest(regions, picture.size), _nearest(colors, picture.size)
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    inside = regions != 0
    canvas[inside] = (1 - _TINT) * canvas[inside] + _TINT * colors[inside]
    around = np.lib.stride_tricks.sliding_window_view(np.pad(regions, 2, "edge"), (5, 5))
    outline = inside & (around != regions[..., None, None]).any(axis=(2, 3))
    canvas[outline] = colors[outline]
    return Overlay(canvas, "the mask in colour")


def _two_colors(picture: Thumbnail, target: Thumbnail) -> Overlay:
    """Two versions of one photo give gray, whatever their brightness and contrast."""
    first, second = (
        cv2.GaussianBlur(_gray(pixels).astype(np.float32), (0, 0), 1)
        for pixels in (picture.pixels, resized(target.pixels, picture.size))
    )
    first = (first - first.mean()) * second.std() / max(first.std(), 1) + second.mean()
    middle, apart = (first + second) / 2, _DIFFERENCE_GAIN * (second - first) / 2
    canvas = np.dstack([middle + apart, middle - apart, middle + apart]).clip(0, 255).astype(np.uint8)
    return Overlay(canvas, "green and magenta where they differ")


def _contours(picture: Thumbnail, target: Thumbnail) -> Overlay:
    levels = cv2.GaussianBlur(_gray(resized(target.pixels, picture.size)), (0, 0), 1.2)
    slope_x, slope_y = (cv2.Sobel(levels, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    steep = max(16, float(np.quantile(np.abs(slope_x) + np.abs(slope_y), 1 - _CONTOUR_SHARE)))
    canvas = np.dstack([_gray(picture.pixels)] * 3)
    contours = cv2.Canny(slope_x, slope_y, steep / 2, steep)
    canvas[cv2.dilate(contours, np.ones((2, 2), np.uint8)) > 0] = _ORANGE
    return Overlay(canvas, "the target's contours in orange")


def _gray(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def _pale(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([_gray(pixels) // 2 + 128] * 3)
