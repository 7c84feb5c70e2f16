"""What a column means, found out from a few rows that are spread over the data.

The result is kept in the fields, so that `images.prepare` reads every row alike, and refuses one that contradicts it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, tee
from typing import TypeVar, cast

import cv2
import numpy as np

from ..errors import ConfigError, SampleError, StorageError
from ..fields import Image, Layout, Mask, Picture, pictures_among
from ..images import BANDS, Decoded, PixelSettings, masks
from ..images.color import is_gray, palette_colors
from ..images.preparing import FAR_ABOVE_WHITE, are_levels, neither_levels_nor_unit, stored_classes
from ..images.settings import AS_STORED, LEVELS, UNIT
from .source import Source

AnySource = TypeVar("AnySource", bound=Source)

_MOST_ROWS = 32
_ENOUGH_PICTURES = 16
_ENOUGH_PIXELS = 50_000_000
_DARKEST_LEVEL = 32  # Pictures that stay below it look black.
# The ninth colour tells them from the 16 colours of Windows, which start alike.
_FIRST_VOC_COLORS = 64 * np.array(
    [(0, 0, 0), (2, 0, 0), (0, 2, 0), (2, 2, 0), (0, 0, 2), (2, 0, 2), (0, 2, 2), (2, 2, 2), (1, 0, 0)]
)


def surveyed(source: AnySource, layout: Layout) -> tuple[AnySource, Layout]:
    """The source and the layout with fields that know their columns. A `ConfigError` says where one is ambiguous."""
    fields = {}
    pictures = pictures_among(layout.fields.values())
    inputs = [field for field in pictures if layout.roles[field.name] == "input"]
    has_background = any(isinstance(field, Image) and field.background is not None for field in inputs)
    for field in pictures:
        settings, role = source.settings[field.name], layout.roles[field.name]
        if settings.coding:  # It was packed with the pictures, or saved with a config.
            known = field.with_settings(coding=settings.coding, palette=settings.palette)
        else:
            known = learned(field, _sample(source, field), role)
        if has_background and isinstance(known, Mask) and role != "weight":
            known = known.beside_a_background()
        if known is not field:
            fields[field.name] = known
    source.close()  # An unused sequence holds no file open.
    if not fields:
        return source, layout
    layout = layout.with_fields(fields)
    return cast(AnySource, source.with_fields(list(layout.fields.values()))), layout


def surveyed_rows(row_count: int) -> list[int]:
    """The rows to look at, in an order in which any first few are spread over the data, with no regular step."""
    spread = (np.arange(_MOST_ROWS) * (5**0.5 - 1) / 2 % 1 * row_count).astype(int).tolist()
    return list(dict.fromkeys([*spread, *range(min(row_count, _MOST_ROWS))]))[:_MOST_ROWS]


def are_gray(source: Source, field: Picture) -> bool:
    """Whether the column's files are stored without colours."""
    return _all_and_any(
        decoded.pixels.shape[2] <= 2 if decoded.palette is None else is_gray(decoded.palette[None, :, :3])
        for decoded in _sample(source, field)
    )


def _all_and_any(verdicts: Iterator[bool]) -> bool:
    """Like `all`, but false if there are none."""
    return next(verdicts, False) and all(verdicts)


def _sample(source: Source, field: Picture) -> Iterator[Decoded]:
    source, pixels = source.only([field]), 0
    for row in surveyed_rows(len(source.df)):
        try:
            decoded = source.look_at(field, source.fetch([row])[field.name][0])
        except SampleError:  # A bad file is dealt with when its batch is read.
            continue
        except StorageError:  # Reading the batch reports that too, but masks must not be read by a guess.
            if isinstance(field, Mask):
                raise
            return
        if decoded is None:
            return
        yield decoded
        pixels += decoded.pixels[..., 0].size
        if pixels > _ENOUGH_PIXELS:
            return


def learned(field: Picture, pictures: Iterable[Decoded], role: str) -> Picture:
    """The field with what these pictures of its column show. It takes only as many of them as it needs."""
    try:
        if isinstance(field, Mask):
            return _learned_mask(field, pictures)
        return _learned_image(field, pictures, role)
    except SampleError as error:
        raise ConfigError(f"The column {field.column!r} {error.cause}. {error.remedy}") from None


def _learned_image(field: Picture, pictures: Iterable[Decoded], role: str) -> Picture:
    if isinstance(field, Image) and field.color_mode == BANDS:
        return field
    if role == "weight":
        return field.with_settings(coding=AS_STORED)
    sample, others = tee(islice(pictures, _ENOUGH_PICTURES))
    coding = _array_coding(sample)
    varied = (decoded for decoded in others if decoded.pixels.min() != decoded.pixels.max())
    if role == "target" and coding != UNIT and _all_and_any(map(_looks_like_ids, varied)):
        raise SampleError(
            "holds masks of class ids, which an Image would give as dark pictures",
            f'Pass Mask({field.column!r}) in its place, or Image({field.column!r}, "bands") for what is stored.',
        )
    return field.with_settings(coding=coding) if coding else field


def _array_coding(pictures: Iterable[Decoded]) -> str | None:
    """None for files and unsigned arrays, whose type says which number is white."""
    coding, highest = None, 0
    for decoded in pictures:
        pixels = decoded.pixels
        if not decoded.is_array or decoded.only_bands or pixels.dtype in (np.uint8, np.uint16):
            return None
        top = np.fmax.reduce(pixels, axis=None)
        if not are_levels(pixels):
            if not top > FAR_ABOVE_WHITE:
                return UNIT
            highest = max(highest, top)
        elif top > 1:
            return LEVELS
        elif top == 1:
            coding = UNIT
    if highest and coding is None:
        raise neither_levels_nor_unit(highest)
    return coding


def _looks_like_ids(decoded: Decoded) -> bool:
    """Whether it has the palette of labelling tools, or flat regions of nearly black values with perhaps a void."""
    if decoded.palette is not None:
        colors = decoded.palette[: len(_FIRST_VOC_COLORS), :3]
        is_voc_or_unused = (colors == _FIRST_VOC_COLORS).all(axis=1) | ~colors.any(axis=1)
        if np.array_equal(colors[:2], _FIRST_VOC_COLORS[:2]) and is_voc_or_unused.all():
            return True
    if decoded.pixels.dtype.kind == "f" and not (decoded.is_array and are_levels(decoded.pixels)):
        return False
    pixels = decoded.pixels if decoded.palette is None else palette_colors(decoded.pixels, decoded.palette)
    plane = pixels[..., 0]
    is_void, is_dark = plane == 255, plane < _DARKEST_LEVEL
    if decoded.lossy or not (is_void | is_dark).all() or is_void.mean() > 0.5 or not plane[is_dark].any():
        return False
    if pixels.shape[2] >= 3 and not is_gray(pixels[..., :3]):
        return False
    steps = cv2.morphologyEx(plane.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool(plane[is_dark].max() == 1 or (steps == 0).mean() > 0.5)


def _learned_mask(field: Mask, pictures: Iterable[Decoded]) -> Picture:
    settings = field.pixel_settings(None, "stretch")
    if settings.ids is not None:
        return field
    classes = _with_classes(pictures, settings)
    if settings.threshold is not None:
        _refuse_empty_threshold(classes, settings.threshold)
        return field
    contents, colors, is_used = [], None, np.zeros(256, bool)
    for decoded, values in classes:
        if (content := masks.content_of(values, decoded)).classes != {0}:
            contents.append(content)
        if decoded.palette is not None:  # An id has the colour of the first mask that uses it, or of the first palette.
            if colors is None:
                colors = decoded.palette[:256, :3].copy()
            else:
                masks.refuse_other_palette(values, decoded.palette, _palette_text(colors, is_used))
            new = np.flatnonzero((np.bincount(values.ravel(), minlength=256)[:256] > 0) & ~is_used)
            colors[new], is_used[new] = decoded.palette[new, :3], True
        if len(contents) == _ENOUGH_PICTURES:
            break
    palette = None if colors is None else _palette_text(colors, is_used)
    return field.with_settings(coding=masks.column_coding(contents, field.ignore_id), palette=palette)


def _palette_text(colors: np.ndarray, is_used: np.ndarray) -> str:
    """Without the unused black at its end."""
    count = np.flatnonzero(colors.any(axis=1) | is_used).max(initial=0) + 1
    return colors[:count].tobytes().hex()


def _with_classes(pictures: Iterable[Decoded], settings: PixelSettings) -> Iterator[tuple[Decoded, np.ndarray]]:
    for decoded in pictures:
        with suppress(SampleError):
            yield decoded, stored_classes(decoded, settings)


def _refuse_empty_threshold(pictures: Iterable[tuple[Decoded, np.ndarray]], threshold: float) -> None:
    highest = 0.0
    for _, values in pictures:
        if values.max() > threshold:
            return
        if values.min() != values.max():
            highest = max(highest, float(values.max()))
    if highest > 0:
        raise SampleError(
            f"has gray values of at most {highest:g}, so threshold={threshold:g} would empty its masks",
            f"Pass Mask with no threshold if they are class ids, or else threshold={highest / 2:g}.",
        )
