"""What a column means, found out from a few rows that are spread over the data.

The result is kept in the fields, so that `images.prepare` reads every row alike, and refuses one that contradicts it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, tee
from typing import TypeVar, cast

import cv2
import numpy as np

from ..errors import ConfigError, SampleError, StorageError, listed
from ..fields import Image, Layout, Mask, Picture, pictures_among
from ..images import BANDS, Decoded, masks
from ..images.preparing import FAR_ABOVE_WHITE, are_levels, neither_levels_nor_unit, stored_classes
from ..images.settings import AS_STORED, BINARY, EMPTY, IDS, LEVELS, UNIT, ZERO_AND_ONE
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
    pictures = pictures_among(layout.fields.values())
    inputs = [field for field in pictures if layout.roles[field.name] == "input"]
    has_background = any(isinstance(field, Image) and field.background is not None for field in inputs)
    fields = {}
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
    found = False
    for decoded in _sample(source, field):
        if decoded.palette is None:
            found = decoded.pixels.shape[2] <= 2
        else:
            found = not np.ptp(decoded.palette[:, :3], axis=1).any()
        if not found:
            break
    return found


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
        assert isinstance(field, Image)
        return _learned_image(field, pictures, role)
    except SampleError as error:
        raise ConfigError(f"The column {field.column!r} {error.cause}. {error.remedy}") from None


def _learned_image(field: Image, pictures: Iterable[Decoded], role: str) -> Picture:
    if field.color_mode == BANDS:
        return field
    if role == "weight":
        return field.with_settings(coding=AS_STORED)
    sample, others = tee(islice(pictures, _ENOUGH_PICTURES))
    coding = _array_coding(sample)
    if role == "target" and coding != UNIT and _are_masks(others):
        raise SampleError(
            "holds masks of class ids, which an Image would give as dark pictures",
            f'Pass Mask({field.column!r}) in its place, or Image({field.column!r}, "bands") for what is stored.',
        )
    if coding is None:
        return field
    return field.with_settings(coding=coding)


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


def _are_masks(pictures: Iterable[Decoded]) -> bool:
    """Flat pictures decide nothing."""
    found = False
    for decoded in pictures:
        if decoded.pixels.min() != decoded.pixels.max():
            if not _looks_like_ids(decoded):
                return False
            found = True
    return found


def _looks_like_ids(decoded: Decoded) -> bool:
    """Whether it has the palette of labelling tools, or flat regions of nearly black values with perhaps a void."""
    if decoded.palette is not None:
        colors = decoded.palette[: len(_FIRST_VOC_COLORS), :3]
        is_voc_or_unused = (colors == _FIRST_VOC_COLORS).all(axis=1) | ~colors.any(axis=1)
        if np.array_equal(colors[:2], _FIRST_VOC_COLORS[:2]) and is_voc_or_unused.all():
            return True
    if decoded.pixels.dtype.kind == "f" and not (decoded.is_array and are_levels(decoded.pixels)):
        return False
    pixels = decoded.pixels if decoded.palette is None else decoded.palette[:, :3].take(decoded.pixels[..., 0], axis=0)
    plane = pixels[..., 0]
    is_void, is_dark = plane == 255, plane < _DARKEST_LEVEL
    if decoded.lossy or not (is_void | is_dark).all() or is_void.mean() > 0.5 or not plane[is_dark].any():
        return False
    if pixels.shape[2] >= 3 and not (np.array_equal(plane, pixels[..., 1]) and np.array_equal(plane, pixels[..., 2])):
        return False
    steps = cv2.morphologyEx(plane.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return bool(plane[is_dark].max() == 1 or (steps == 0).mean() > 0.5)


def _learned_mask(field: Mask, pictures: Iterable[Decoded]) -> Picture:
    settings = field.pixel_settings(None, "stretch")
    if settings.ids is not None:
        return field
    if settings.threshold is not None:
        _refuse_empty_threshold(_with_classes(field, pictures), settings.threshold)
        return field
    contents: list[masks.Content] = []
    palette = _ColumnPalette()
    for decoded, values in _with_classes(field, pictures):
        content = masks.content_of(values, decoded)
        if decoded.lossy and not content.is_black_and_white:
            raise masks.blurred_by_jpeg()
        if decoded.palette is not None:
            palette.add(values, decoded.palette)
        if content.classes != {0}:
            contents.append(content)
        if len(contents) == _ENOUGH_PICTURES:
            break
    return field.with_settings(coding=_mask_coding(contents, field.ignore_id), palette=palette.text())


def _with_classes(field: Mask, pictures: Iterable[Decoded]) -> Iterator[tuple[Decoded, np.ndarray]]:
    settings = field.pixel_settings(None, "stretch")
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


def _mask_coding(contents: list[masks.Content], ignore_id: int | None) -> str:
    """For the masks that are not empty. Those of one flat value are no reason to refuse a column."""
    if not contents:
        return EMPTY
    if any(content.is_blurred for content in contents):
        contents = [content.beside_blurred_masks() for content in contents]
    classes = frozenset().union(*(content.classes for content in contents))
    has_shapes = any(len(content.classes) > 1 for content in contents)
    others = [content for content in contents if not content.is_black_and_white]
    if not others:
        if ignore_id not in classes - {0}:
            return BINARY
        if has_shapes:
            raise masks.white_is_ignored(max(classes))
    elif has_shapes and all(content.white for content in contents):
        masks.refuse_gray_levels(classes, any(content.is_blurred for content in contents), ignore_id)
        if len(others) < len(contents) and ignore_id != 255 and all(content.classes <= {0, 1} for content in others):
            raise SampleError(
                f"holds the values {listed(sorted(classes))}, with 1 in some masks and white in others",
                "If both are the foreground, pass ids={0: 0, 1: 1, 255: 1} to Mask, and else ignore_id=255.",
            )
    if classes <= {0, 1}:
        return ZERO_AND_ONE
    return IDS


class _ColumnPalette:
    """The colour of each id: that of the first mask that uses it, or else that in the first palette."""

    def __init__(self) -> None:
        self._colors: np.ndarray | None = None
        self._is_used = np.zeros(256, bool)

    def add(self, indices: np.ndarray, palette: np.ndarray) -> None:
        if self._colors is None:
            self._colors = palette[:, :3].copy()
        is_new = (np.bincount(indices.ravel(), minlength=256) > 0) & ~self._is_used
        if self._is_used.any():
            masks.refuse_other_palette(indices, palette, self.text() or "")
        self._colors[is_new] = palette[is_new, :3]
        self._is_used |= is_new

    def text(self) -> str | None:
        if self._colors is None:
            return None
        count = np.flatnonzero(self._colors.any(axis=1) | self._is_used)[-1] + 1
        return self._colors[:count].tobytes().hex()
