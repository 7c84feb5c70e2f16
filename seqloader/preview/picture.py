"""A batch as one picture: a column for each sample, and a row for each field."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from .. import storage
from ..errors import ConfigError, require_count, without_credentials
from ..fields import ALL_VIEWS, Field, Image, Layout, Mask, Picture
from ..images import BANDS
from ..images.color import white_level
from ..loader import Loader, Plan, parse_settings
from ..sources import ManifestSource, surveyed

_TILE, _GAP, _LINE, _MARGIN = 192, 6, 16, 96
_PAPER, _INK = (244, 244, 246), (30, 30, 30)
_FONT_SIZE = 12
_SYSTEM_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf")
_STROKE = np.array([230, 30, 30])
_POINT, _PREDICTED_POINT = (0, 230, 60), (255, 0, 255)
_CHECKER_PIXELS = 8
_LONGEST_SIDES = {"WEBP": 16_383, "JPEG": 65_500}


class Strip(NamedTuple):
    """One view of a field or of an output, for all samples of a batch."""

    title: str
    field: Field | None
    array: np.ndarray
    view: int | None = None  # None where the sequence has no views
    predicted: bool = False

    @property
    def has_bands(self) -> bool:
        return isinstance(self.field, Image) and self.field.color_mode == BANDS

    @property
    def is_picture(self) -> bool:
        any_channels = self.has_bands or isinstance(self.field, Mask)  # A predicted mask has one for each class.
        return self.array.ndim == 4 and (any_channels or self.array.shape[3] in (1, 3, 4))

    @property
    def is_points(self) -> bool:
        return self.field is not None and self.field.holds_points and self.array.shape[2:] == (2,)


def draw_batch(
    loader: Loader, plan: Plan, index: int, batch: tuple[Any, ...], predictions: Any, overlay: bool, count: int
) -> PIL.Image.Image:
    rows = loader.rows(plan, index).iloc[: require_count("count", count)]
    strips = _strips(loader, batch, predictions)
    pictures = [strip for strip in strips if strip.is_picture]
    numbers = [strip for strip in strips if not strip.is_picture]
    points = [strip for strip in numbers if strip.is_points]
    names = _names(loader, rows)
    captions = [[*name, *_captions(numbers, slot)] for slot, name in enumerate(names)]

    heights = [_tile_size(strip, pictures, overlay)[1] for strip in pictures]
    tops = np.cumsum([_GAP, *(height + _GAP for height in heights)]).tolist()
    size = _MARGIN + len(rows) * (_TILE + _GAP), tops[-1] + _LINE * len(captions[0]) + _GAP
    sheet = PIL.Image.new("RGB", size, _PAPER)
    pen, font = PIL.ImageDraw.Draw(sheet), _font("".join(chain(loader.layout.fields, *captions)))

    def write(x: int, y: int, text: str, width: int) -> None:
        text = " ".join(text.split())[:80]
        while len(text) > 1 and pen.textlength(text, font) > width:
            text = text[:-2] + "…"
        pen.text((x, y), text, _INK, font)

    for strip, top, height in zip(pictures, tops, heights, strict=False):
        role = loader.layout.roles.get(strip.title, "")
        if strip.predicted:
            role = "prediction"
        heading = [role, strip.title]
        if strip.view is not None:
            heading.append(f"view {strip.view}")
        for line, text in enumerate(heading):
            write(_GAP, top + height // 2 + (line - 1) * _LINE, text, _MARGIN - 2 * _GAP)
    for slot, lines in enumerate(captions):
        left = _MARGIN + slot * (_TILE + _GAP)
        for tile, top in zip(_column(pictures, points, slot, overlay), tops, strict=False):
            sheet.paste(tile, (left, top))
        for line, text in enumerate(lines):
            write(left, tops[-1] + line * _LINE, text, _TILE)
    return sheet


def save_batch(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, path: str, count: int, overlay: bool, seed: int
) -> None:
    """Draw a batch into a file, without Keras. The first field is the input, and the others are targets."""
    file_format = PIL.Image.registered_extensions().get(os.path.splitext(path)[1].lower())
    if file_format not in ("PNG", "JPEG", "WEBP"):
        raise ConfigError(f"{path} is not the name of a picture. End it in .png, .jpg or .webp.")
    layout = Layout.first_as_input(fields)
    source = ManifestSource(df, fields, size, "stretch")
    source, layout = surveyed(source, layout)
    with closing(Loader(source, layout, parse_settings(count, "train", seed=seed))) as loader:
        plan = loader.plan(0)
        picture = draw_batch(loader, plan, 0, loader.load(plan, 0).result, None, overlay, count)
    if max(picture.size) > _LONGEST_SIDES.get(file_format, math.inf):
        raise ConfigError(f"{count} samples are too wide for {file_format}. Show fewer, or end {path} in .png.")
    with storage.atomic_write(storage.absolute(path)) as file:
        picture.save(file, file_format)


def _strips(loader: Loader, batch: tuple[Any, ...], predictions: Any) -> list[Strip]:
    layout = loader.layout
    whole = [Strip(field.name, field, np.asarray(array)) for field, array in layout.pair_up(batch)]
    if predictions is not None:
        targets = [strip for strip in whole if layout.roles[strip.title] == "target"]
        outputs = [np.asarray(output) for output in layout.in_target_order(predictions)]
        if any(output.shape[:1] != whole[0].array.shape[:1] for output in outputs):
            raise ConfigError(
                f"The batch has {len(whole[0].array)} samples, but the model's outputs have the shapes "
                f"{[output.shape for output in outputs]}, so they cannot be shown together. Drop model=."
            )
        if len(outputs) == len(targets):
            whole += map(_prediction, targets, outputs)
        else:
            whole += [Strip(f"output {n}", None, output, predicted=True) for n, output in enumerate(outputs, 1)]
    return [view for strip in whole for view in _views(loader, strip)]


def _prediction(target: Strip, output: np.ndarray) -> Strip:
    if target.field and target.field.holds_points and output.size == target.array.size:
        output = output.reshape(target.array.shape)  # A Dense layer gives them flat.
    return target._replace(array=output, predicted=True)


def _views(loader: Loader, strip: Strip) -> Iterator[Strip]:
    views = loader.settings.views
    if views is None:
        yield strip
        return
    if strip.field is None:
        has_axis = strip.array.ndim == 5
    elif (view := loader.view_of[strip.title]) != ALL_VIEWS:
        yield strip._replace(view=int(view))
        return
    else:
        has_axis = strip.array.shape[1:2] == (views.count,)
    if has_axis:
        for number in range(strip.array.shape[1]):
            yield strip._replace(array=strip.array[:, number], view=number)
    else:
        yield strip


def _font(text: str) -> Any:
    """Pillow's own font draws a box for nearly every letter outside ASCII."""
    if not text.isascii():
        for name in _SYSTEM_FONTS:
            with suppress(OSError):
                return PIL.ImageFont.truetype(name, _FONT_SIZE)
    return PIL.ImageFont.load_default(_FONT_SIZE)


def _tile_size(strip: Strip, pictures: list[Strip], overlay: bool) -> tuple[int, int]:
    """The width and height. An overlay has those of the picture that it lies on."""
    if overlay:
        strip = _base(strip, pictures)
    height, width = strip.array.shape[1:3]
    scale = _TILE / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _base(strip: Strip, pictures: list[Strip]) -> Strip:
    """The first picture of the same view, on which points and overlays lie."""
    return next((picture for picture in pictures if picture.view == strip.view), pictures[0])


def _tile(strip: Strip, slot: int, size: tuple[int, int]) -> PIL.Image.Image:
    picture = PIL.Image.fromarray(_to_rgb(strip, slot))
    if size[0] >= 3 * picture.width:
        return picture.resize(size, PIL.Image.Resampling.NEAREST)
    return picture.resize(size, PIL.Image.Resampling.BICUBIC)


def _column(pictures: list[Strip], points: list[Strip], slot: int, overlay: bool) -> list[PIL.Image.Image]:
    column = []
    for strip in pictures:
        base = _base(strip, pictures)
        tile = _tile(strip, slot, _tile_size(strip, pictures, overlay))
        if overlay and strip is not base:
            below = np.asarray(_tile(base, slot, tile.size))
            tile = PIL.Image.fromarray(_overlaid(below, np.asarray(tile), strip.field))
        for marks in points:
            if _base(marks, pictures) is strip:
                _mark_points(tile, marks.array[slot], strip.array.shape[1:3], marks.predicted)
        column.append(tile)
    return column


def _names(loader: Loader, rows: pd.DataFrame) -> list[list[str]]:
    columns = [column for column in ("Class", "Name", "Angle") if column in rows]
    if columns:
        return [list(map(str, row)) for row in rows[columns].itertuples(index=False)]
    paths = [field.column for field in loader.source.fields if field.name in loader.source.settings]
    if paths and paths[0] in rows and not isinstance(rows[paths[0]].iloc[0], bytes | np.ndarray):
        return [[storage.basename(without_credentials(str(path)))] for path in rows[paths[0]]]
    return [[f"row {label}"] for label in rows.index]


def _captions(numbers: list[Strip], slot: int) -> list[str]:
    """A line for each field and prediction, with all its views."""
    texts = defaultdict(list)
    for strip in numbers:
        title = strip.title
        if strip.predicted:
            title = f"predicted {title}"
        texts[title].append(_number_text(strip, slot))
    return [f"{title}: {' | '.join(views)}" for title, views in texts.items()]


def _number_text(strip: Strip, slot: int) -> str:
    values = strip.array[slot]
    if strip.is_points:
        return f"{np.isfinite(values).all(axis=1).sum()} of {len(values)} points"
    if strip.field and strip.field.kind == "label" and np.size(values) > 1:
        return str(np.argmax(values))
    return np.array2string(np.ravel(values), precision=2, threshold=4, edgeitems=2).strip("[]")


def _to_rgb(strip: Strip, slot: int) -> np.ndarray:
    array, field = strip.array[slot], strip.field
    if isinstance(field, Mask):
        return _id_colors(field.unscale(array)[..., 0])
    if strip.has_bands:
        return _stretched_bands(array)
    if isinstance(field, Image) and (array.dtype.kind == "f" or strip.predicted):
        levels = field.unscale(array)
    else:
        levels = array.astype(np.float32) / white_level(array.dtype)
    levels = np.nan_to_num(levels)
    if not strip.predicted and (levels.min() < -0.01 or levels.max() > 1.01):  # Float files have any range.
        levels = (levels - levels.min()) / (np.ptp(levels) or 1)
    if levels.shape[2] == 4:
        rows, columns = np.indices(levels.shape[:2]) // _CHECKER_PIXELS
        checker = np.where((rows + columns) % 2, 0.8, 1.0)[..., None]
        levels = levels[..., :3] * levels[..., 3:] + checker * (1 - levels[..., 3:])
    return np.broadcast_to(np.rint(levels.clip(0, 1) * 255), (*levels.shape[:2], 3)).astype(np.uint8)


def _stretched_bands(bands: np.ndarray) -> np.ndarray:
    """One band in gray, or the first three as red, green and blue, each over its own range. NaN is black."""
    tile = np.zeros((*bands.shape[:2], 3), np.uint8)
    for number in range(min(3, bands.shape[2])):
        band = bands[..., number].astype(np.float64)
        finite = np.isfinite(band)
        if finite.any():
            above_lowest = band[finite] - band[finite].min()
            tile[finite, number] = np.rint(above_lowest * 255 / (above_lowest.max() or 1))
    if bands.shape[2] == 1:
        return tile[..., [0, 0, 0]]
    return tile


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
