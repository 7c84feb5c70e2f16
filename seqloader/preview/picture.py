"""A batch as one picture: a column for each sample, and a row for each field."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from .. import storage
from ..errors import require_count, without_credentials
from ..loader import Loader
from . import tiles
from .strips import Strip, strips_of

_TILE, _GAP, _LINE, _MARGIN = 192, 6, 16, 96
_PAPER, _INK = (244, 244, 246), (30, 30, 30)
_FONT_SIZE = 12
_SYSTEM_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf")


def draw_batch(
    loader: Loader, index: int, batch: tuple[Any, ...], predictions: Any, overlay: bool, count: int
) -> Image.Image:
    rows = loader.rows(index).iloc[: require_count("count", count)]
    strips = strips_of(loader.epoch.pipeline, batch, predictions)
    pictures = [strip for strip in strips if tiles.is_picture(strip.array, strip.field)]
    numbers = [strip for strip in strips if not tiles.is_picture(strip.array, strip.field)]
    points = [strip for strip in numbers if tiles.is_points(strip.array, strip.field)]
    names = _names(loader, rows)
    captions = [[*name, *_captions(numbers, slot)] for slot, name in enumerate(names)]

    heights = [_tile_size(strip, pictures, overlay)[1] for strip in pictures]
    tops = np.cumsum([_GAP, *(height + _GAP for height in heights)]).tolist()
    size = _MARGIN + len(rows) * (_TILE + _GAP), tops[-1] + _LINE * len(captions[0]) + _GAP
    sheet = Image.new("RGB", size, _PAPER)
    pen, font = ImageDraw.Draw(sheet), _font("".join(chain(loader.layout.fields, *captions)))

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


def _font(text: str) -> Any:
    """Pillow's own font draws a box for nearly every letter outside ASCII."""
    if not text.isascii():
        for name in _SYSTEM_FONTS:
            with suppress(OSError):
                return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)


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


def _tile(strip: Strip, slot: int, size: tuple[int, int]) -> Image.Image:
    picture = Image.fromarray(tiles.to_rgb(strip.array[slot], strip.field, strip.predicted))
    if size[0] >= 3 * picture.width:
        return picture.resize(size, Image.Resampling.NEAREST)
    return picture.resize(size, Image.Resampling.BICUBIC)


def _column(pictures: list[Strip], points: list[Strip], slot: int, overlay: bool) -> list[Image.Image]:
    column = []
    for strip in pictures:
        base = _base(strip, pictures)
        tile = _tile(strip, slot, _tile_size(strip, pictures, overlay))
        if overlay and strip is not base:
            below = np.asarray(_tile(base, slot, tile.size))
            tile = Image.fromarray(tiles.overlaid(below, np.asarray(tile), strip.field))
        for marks in points:
            if _base(marks, pictures) is strip:
                tiles.mark_points(tile, marks.array[slot], strip.array.shape[1:3], marks.predicted)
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
    if tiles.is_points(strip.array, strip.field):
        return f"{np.isfinite(values).all(axis=1).sum()} of {len(values)} points"
    if strip.field and strip.field.kind == "label" and np.size(values) > 1:
        return str(np.argmax(values))
    return np.array2string(np.ravel(values), precision=2, threshold=4, edgeitems=2).strip("[]")
