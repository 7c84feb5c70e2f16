"""Samples as one picture: a column for each sample, and a row for each field, with its views in a grid."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from ..fields import Field, Image, Label, Mask
from ..images import BANDS, resize
from ..images.color import white_level
from ..predictions.metrics import match_strokes, measured

_TILE, _GAP, _LINE, _MARGIN = 192, 6, 16, 112
_SCREEN_WIDTH, _SCREEN_HEIGHT = 1750, 880  # what is left of one for the pictures
_PAPER, _INK = (244, 244, 246), (30, 30, 30)
_FONT_SIZE = 12
_SYSTEM_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf")
_STROKE = np.array([230, 30, 30])
_POINT, _PREDICTED_POINT = (0, 230, 60), (255, 0, 255)
_CHECKER_PIXELS = 8
_WHITE, _RIGHT, _MISSED, _ADDED, _CONFUSED = (255,) * 3, (200,) * 3, (0, 90, 255), (230, 30, 30), (255, 180, 0)
_ERROR_COLORS = np.array([_WHITE, _RIGHT, _MISSED, _ADDED, _CONFUSED], np.uint8)
_FULL_COLOR_AT = 0.25  # of the range from black to white

Error = tuple[np.ndarray, list[str]]  # RGB, and the lines of its legend


class Item(NamedTuple):
    """One field or output of one sample. Pictures are from 0 to 1, or ids."""

    role: str
    field: Field | None
    views: dict[int, Any]  # by number; of an error, each is a target and a prediction
    holds_lines: bool = False

    @property
    def title(self) -> str:
        return self.field.name if self.field else "output"

    @property
    def has_bands(self) -> bool:
        return isinstance(self.field, Image) and self.field.color_mode == BANDS

    @property
    def shape(self) -> tuple[int, ...]:
        values = next(iter(self.views.values()))
        return np.shape(values[0] if self.role == "error" else values)

    @property
    def is_picture(self) -> bool:
        return len(self.shape) == 3 and (self.has_bands or self.shape[2] in (1, 3, 4))

    @property
    def is_points(self) -> bool:
        return self.field is not None and self.field.holds_points and self.shape[1:] == (2,)


class Cell(NamedTuple):
    picture: PIL.Image.Image
    heading: list[str]


def draw_sheet(samples: Iterable[list[Item]], names: list[list[str]], overlay: bool) -> PIL.Image.Image:
    """Only one sample at a time is held at its full size."""
    columns, captions = [], []
    for items, name in zip(samples, names, strict=True):
        pictures, points = [item for item in items if item.is_picture], [item for item in items if item.is_points]
        width = _column_width(pictures, len(names))
        columns.append([_cell(item, pictures, points, width, overlay) for item in pictures])
        captions.append([*name, *(_caption(item) for item in items if not item.is_picture)])
    strips = list(zip(*columns, strict=True))
    heights = [max(max(cell.picture.height, _LINE * len(cell.heading)) for cell in strip) for strip in strips]
    tops = np.cumsum([_GAP, *(height + _GAP for height in heights)]).tolist()
    size = _MARGIN + len(names) * (width + _GAP), tops[-1] + _LINE * len(captions[0]) + _GAP
    sheet = PIL.Image.new("RGB", size, _PAPER)
    pen, font = PIL.ImageDraw.Draw(sheet), _font("".join(chain(*(cell.heading for cell in columns[0]), *captions)))

    def write(x: int, y: int, lines: list[str], room: int) -> None:
        for number, line in enumerate(lines):
            text = " ".join(line.split())[:80]
            while len(text) > 1 and pen.textlength(text, font) > room:
                text = text[:-2] + "…"
            pen.text((x, y + number * _LINE), text, _INK, font)

    for cell, top, height in zip(columns[0], tops, heights, strict=False):
        write(_GAP, top + (height - _LINE * len(cell.heading)) // 2, cell.heading, _MARGIN - 2 * _GAP)
    for slot, (column, lines) in enumerate(zip(columns, captions, strict=True)):
        left = _MARGIN + slot * (width + _GAP)
        for cell, top in zip(column, tops, strict=False):
            sheet.paste(cell.picture, (left, top))
        write(left, tops[-1], lines, width)
    return sheet


def _grid(item: Item) -> tuple[int, int]:
    """How many views stand side by side, and in how many lines."""
    across = math.ceil(math.sqrt(len(item.views)))
    return across, math.ceil(len(item.views) / across)


def _column_width(pictures: list[Item], samples: int) -> int:
    """A grid of views grows beyond one tile as far as a screen allows."""
    grids = [_grid(item) for item in pictures] or [(1, 1)]
    height_per_width = sum(down / across for across, down in grids)
    room = min(_SCREEN_WIDTH / samples - _GAP, _SCREEN_HEIGHT / height_per_width)
    return int(np.clip(room, _TILE, _TILE * max(grids)[0]))


def _cell(item: Item, pictures: list[Item], points: list[Item], width: int, overlay: bool) -> Cell:
    across, down = _grid(item)
    side = max((width + 1) // across - 1, 1)
    heading, tiles = [item.role, item.title], []
    for view, values in item.views.items():
        base, below = _base(view, pictures)
        if item.role == "error":
            rgb, legend = _error(item, values[0], values[1], side)
            tile, heading = _tile(rgb, _fitted(rgb, side)), [item.role, *legend]
        elif overlay and item is not base:
            size = _fitted(below, side)
            layers = _tile(_to_rgb(base, below), size), _tile(_to_rgb(item, values), size, item.holds_lines)
            tile = PIL.Image.fromarray(_overlaid(np.asarray(layers[0]), np.asarray(layers[1]), item.field))
        else:
            tile = _tile(_to_rgb(item, values), _fitted(values, side), item.holds_lines)
        for marks in points:
            if item is base and view in marks.views:
                _mark_points(tile, marks.views[view], values.shape[:2], marks.role == "prediction")
        tiles.append(tile)
    step = max(tile.height for tile in tiles) + 1
    grid = PIL.Image.new("RGB", (width, down * step - 1), _PAPER)
    for number, tile in enumerate(tiles):
        grid.paste(tile, (number % across * (side + 1), number // across * step))
    return Cell(grid, heading)


def _error(item: Item, target: np.ndarray, prediction: np.ndarray, side: int) -> Error:
    if isinstance(item.field, Mask):
        return _mask_error(target, prediction, item.field)
    if item.holds_lines:
        return _line_error(target, prediction, side)
    return _level_error(target, prediction, item.has_bands)


def _line_error(target: np.ndarray, prediction: np.ndarray, side: int) -> Error:
    """Strokes are widened, so that they keep their colour in a tile of that `side`."""
    wanted, _, missed, added = match_strokes(target, prediction)
    kinds = np.select([added, missed, wanted], [3, 2, 1]).astype(np.uint8)
    width = math.ceil(max(kinds.shape) / side)
    return _ERROR_COLORS[cv2.dilate(kinds, np.ones((width, width), np.uint8))], ["blue: missed", "red: added"]


def _mask_error(target: np.ndarray, prediction: np.ndarray, field: Mask) -> Error:
    """The id 0 counts as the background."""
    cases = [target == field.ignore_id, (target == 0) & (prediction == 0), target == prediction]
    kinds = np.select([*cases, prediction == 0, target == 0], [0, 0, 1, 2, 3], 4)[..., 0]
    return _ERROR_COLORS[kinds], ["blue: missed", "red: added", "yellow: mixed up"]


def _level_error(target: np.ndarray, prediction: np.ndarray, bands: bool) -> Error:
    """The channel that is farthest off. Bands have any unit, so their scale is the target's own range."""
    known, span = np.ones(target.shape, bool), 1.0
    if bands and (known := measured(target, prediction)).any():
        span = float(np.ptp(target[known])) or 1.0
    difference = np.nan_to_num(np.subtract(prediction, target, out=np.zeros_like(target), where=known), nan=span)
    worst = np.take_along_axis(difference, np.abs(difference).argmax(axis=2, keepdims=True), axis=2)
    strength = np.minimum(np.abs(worst) / (_FULL_COLOR_AT * span), 1)
    colors = 255 - strength * (255 - np.where(worst < 0, _MISSED, _ADDED))
    return np.rint(colors).astype(np.uint8), ["blue: too low", "red: too high"]


def _base(view: int, pictures: list[Item]) -> tuple[Item, np.ndarray]:
    """The first picture of the same view, on which points and overlays lie."""
    return next((item, item.views[view]) for item in pictures if view in item.views)


def _fitted(picture: np.ndarray, side: int) -> tuple[int, int]:
    """The width and height."""
    height, width = picture.shape[:2]
    scale = side / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _tile(rgb: np.ndarray, size: tuple[int, int], holds_lines: bool = False) -> PIL.Image.Image:
    if holds_lines and size[0] < rgb.shape[1]:
        return PIL.Image.fromarray(resize(np.ascontiguousarray(rgb), (size[1], size[0]), "lines"))
    if size[0] >= 3 * rgb.shape[1]:
        return PIL.Image.fromarray(rgb).resize(size, PIL.Image.Resampling.NEAREST)
    return PIL.Image.fromarray(rgb).resize(size, PIL.Image.Resampling.BICUBIC)


def _font(text: str) -> Any:
    """Pillow's own font draws a box for nearly every letter outside ASCII."""
    if not text.isascii():
        for name in _SYSTEM_FONTS:
            with suppress(OSError):
                return PIL.ImageFont.truetype(name, _FONT_SIZE)
    return PIL.ImageFont.load_default(_FONT_SIZE)


def _caption(item: Item) -> str:
    title = f"predicted {item.title}" if item.role == "prediction" else item.title
    return f"{title}: {' | '.join(_number_text(item, values) for values in item.views.values())}"


def _number_text(item: Item, values: np.ndarray) -> str:
    if item.is_points:
        return f"{np.isfinite(values).all(axis=1).sum()} of {len(values)} points"
    if isinstance(item.field, Label) and np.size(values) > 1:
        return str(np.argmax(values))
    return np.array2string(np.ravel(values), precision=2, threshold=4, edgeitems=2).strip("[]")


def _to_rgb(item: Item, values: np.ndarray) -> np.ndarray:
    if isinstance(item.field, Mask):
        return _id_colors(values[..., 0])
    levels = (
        _stretched_bands(values) if item.has_bands else np.nan_to_num(values / np.float32(white_level(values.dtype)))
    )
    if item.role != "prediction" and (levels.min() < -0.01 or levels.max() > 1.01):  # Float files have any range.
        levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    if levels.shape[2] == 4:
        rows, columns = np.indices(levels.shape[:2]) // _CHECKER_PIXELS
        checker = np.where((rows + columns) % 2, 0.8, 1.0)[..., None]
        levels = levels[..., :3] * levels[..., 3:] + checker * (1 - levels[..., 3:])
    return np.broadcast_to(np.rint(levels.clip(0, 1) * 255), (*levels.shape[:2], 3)).astype(np.uint8)


def _stretched_bands(bands: np.ndarray) -> np.ndarray:
    """One band in gray, or the first three as red, green and blue, each over its own range. NaN is black."""
    known = np.ma.masked_invalid(bands[..., :3].astype(np.float64))
    levels = ((known - known.min(axis=(0, 1))) / np.ma.ptp(known, axis=(0, 1))).filled(0)
    return np.dstack([levels, np.zeros(levels.shape[:2])]) if levels.shape[2] == 2 else levels


def _id_colors(ids: np.ndarray) -> np.ndarray:
    """Black for 0, and colours far apart for neighbouring ids."""
    colors = 64 + ids.astype(np.int64)[..., None] * np.array([181, 97, 43]) % 192
    colors[ids == 0] = 0
    return colors.astype(np.uint8)


def _overlaid(below: np.ndarray, above: np.ndarray, field: Field | None) -> np.ndarray:
    """Strokes in red, or a mask's colours, on a picture of the same size."""
    if isinstance(field, Mask):
        weight, color = 0.5 * above.any(axis=2, keepdims=True), above
    elif isinstance(field, Image) and field.color_mode != "grayscale":
        weight, color = np.array(0.5), above
    else:
        ink = np.abs(above[..., :1] - np.median(above))
        weight, color = ink / max(ink.max(), 32), _STROKE
    return np.rint(below * (1 - weight) + color * weight).astype(np.uint8)


def _mark_points(tile: PIL.Image.Image, points: np.ndarray, size: tuple[int, ...], predicted: bool) -> None:
    """Green dots, or magenta rings for a prediction. `points` are in the pixels of a picture of `size`."""
    pen = PIL.ImageDraw.Draw(tile)
    positions = (points + 0.5) * np.divide(tile.size, size[::-1]) - 0.5
    for x, y in np.rint(positions[((positions >= -1) & (positions <= tile.size)).all(axis=1)]).tolist():
        if predicted:
            pen.ellipse((x - 6, y - 6, x + 6, y + 6), outline=_PREDICTED_POINT, width=2)
        else:
            pen.ellipse((x - 4, y - 4, x + 4, y + 4), fill=_POINT, outline="black")
