"""A batch as one picture: a column for each sample, and a row for each field."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from .. import storage
from ..errors import require_count, without_credentials
from ..fields import Field
from ..loader import Loader
from . import tiles

_TILE, _GAP, _LINE, _MARGIN = 192, 6, 16, 96
_PAPER, _INK = (244, 244, 246), (30, 30, 30)
_FONT_SIZE = 12
_SYSTEM_FONTS = ("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "DejaVuSans.ttf")


class _Strip(NamedTuple):
    title: str
    field: Field | None
    array: np.ndarray
    predicted: bool = False


def draw_batch(
    loader: Loader, index: int, batch: tuple[Any, ...], predictions: Any, overlay: bool, count: int
) -> Image.Image:
    rows = loader.rows(index).iloc[: require_count("count", count)]
    strips = _strips(loader, batch, predictions)
    pictures = [strip for strip in strips if tiles.is_picture(strip.array, strip.field)]
    numbers = [strip for strip in strips if not tiles.is_picture(strip.array, strip.field)]
    names = _names(loader, rows)
    captions = [[*name, *(_number_text(strip, slot) for strip in numbers)] for slot, name in enumerate(names)]

    heights = [_tile_size(pictures[0].array if overlay else strip.array)[1] for strip in pictures]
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
        role = "prediction" if strip.predicted else loader.layout.roles.get(strip.title, "")
        for line, text in enumerate([role, strip.title]):
            write(_GAP, top + height // 2 + (line - 1) * _LINE, text, _MARGIN - 2 * _GAP)
    for slot, lines in enumerate(captions):
        left = _MARGIN + slot * (_TILE + _GAP)
        for tile, top in zip(_column(pictures, slot, overlay), tops, strict=False):
            sheet.paste(Image.fromarray(tile), (left, top))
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


def _strips(loader: Loader, batch: tuple[Any, ...], predictions: Any) -> list[_Strip]:
    strips = [_Strip(field.name, field, np.asarray(array)) for field, array in loader.layout.pair_up(batch)]
    if predictions is None:
        return strips
    targets = [strip for strip in strips if loader.layout.roles[strip.title] == "target"]
    outputs = loader.layout.in_target_order(predictions)
    if len(outputs) != len(targets):
        targets = [_Strip(f"output {number + 1}", None, np.empty(0)) for number in range(len(outputs))]
    return strips + [
        target._replace(array=np.asarray(output), predicted=True)
        for target, output in zip(targets, outputs, strict=True)
    ]


def _tile_size(batch: np.ndarray) -> tuple[int, int]:
    scale = _TILE / max(batch.shape[1:3])
    return max(1, round(batch.shape[2] * scale)), max(1, round(batch.shape[1] * scale))


def _column(pictures: list[_Strip], slot: int, overlay: bool) -> list[np.ndarray]:
    column: list[np.ndarray] = []
    for strip in pictures:
        size = _tile_size(pictures[0].array if overlay else strip.array)
        picture = Image.fromarray(tiles.to_rgb(strip.array[slot], strip.field, strip.predicted))
        method = Image.Resampling.NEAREST if size[0] >= 3 * picture.width else Image.Resampling.BICUBIC
        tile = np.asarray(picture.resize(size, method))
        if overlay and column:
            tile = tiles.overlaid(column[0], tile, strip.field)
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


def _number_text(strip: _Strip, slot: int) -> str:
    values = strip.array[slot]
    text = np.array2string(np.ravel(values), precision=2, threshold=4, edgeitems=2).strip("[]")
    if strip.field and strip.field.kind == "label" and np.size(values) > 1:
        text = str(np.argmax(values))
    if strip.predicted:
        return f"predicted {strip.title}: {text}"
    return f"{strip.title}: {text}"
