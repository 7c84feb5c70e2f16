"""Which columns hold pictures, how each is read, and one of their pictures as the checks see it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from ..errors import ConfigError, ManifestError, SampleError, listed
from ..fields import Field, Mask, Picture
from ..images import BANDS, Decoded, PixelSettings, decode, image_format, prepare
from ..images.settings import AS_STORED, WHITE
from ..manifest import (
    as_picture,
    column_list,
    embedded_columns,
    is_description,
    mostly,
    path_columns,
    require_columns,
    sampled_cells,
)
from ..sources import call_read, default_field, learned
from .packed import PackedColumn, PackedSet

PictureColumns: TypeAlias = str | Picture | Sequence[str | Picture] | None

MASK_WORD = re.compile(r"mask|label|seg|annot", re.IGNORECASE)
_SAMPLED_ROWS = 4
_SMALLEST_SIDE = 8  # Poses, covariances, boxes and lists of points are narrower.
_PICTURE_WORD = re.compile(r"model|wireframe|image|img|picture|photo|render|mask|depth", re.IGNORECASE)
_LONGEST_SIDE = 1024
_ON_WHITE = PixelSettings("rgb", background=WHITE)


class ColumnReader(NamedTuple):
    """A column to read, with the user's field for it if there is one."""

    name: str
    field: Picture | None = None
    mask: Mask | None = None  # `field`, or another field of the same picture, if that is a mask
    # These differ from split to split:
    packed: PackedColumn | None = None  # in shards, whose cells are the addresses of records
    settings: PixelSettings | None = None  # how a sequence reads the files with an `Image`, once that is learned
    mask_settings: PixelSettings | None = None  # and with a `Mask`

    @property
    def calls_read(self) -> bool:
        return self.field is not None and self.field.read is not None

    @property
    def bands(self) -> bool:
        return getattr(self.field, "color_mode", None) == BANDS


class Cell(NamedTuple):
    """One picture of a manifest, which any worker can read."""

    reader: ColumnReader
    value: Any  # an absolute path, a picture, a record's address or None; for a field with `read=`, what that takes
    row: int = 0

    def decode(self) -> Decoded:
        field, value = self.reader.field, self.value
        if self.reader.packed:
            return self.reader.packed.read(value)[0]
        if field is not None and field.read is not None:
            value = call_read(field, value)
        if value is None:
            raise SampleError("holds no path or picture", "Fill it in, or drop the row.", kind="missing")
        if field is not None and not field.exif:
            return replace(decode(value), orientation=1)
        return decode(value)

    def read(self) -> tuple[Decoded, np.ndarray | None, SampleError | None]:
        """The picture, the ids that the column's `Mask` gives, and why a sequence would refuse it."""
        reader, mask = self.reader, self.reader.mask
        decoded, refusal = reader.packed.read(self.value) if reader.packed else (self.decode(), None)
        ids = decoded.pixels if reader.packed and mask and not refusal else None
        try:
            if reader.settings:
                prepare(decoded, reader.settings)
            if mask and reader.mask_settings:
                ids = prepare(decoded, reader.mask_settings)
            if mask and mask.one_hot and ids is not None:
                distinct = np.unique(ids).reshape(1, -1, 1)
                mask.write(np.empty((1, distinct.size, mask.one_hot), np.float32), distinct)
        except SampleError as error:
            refusal = error
        return decoded, ids, refusal

    def open(self) -> OpenedPicture:
        return opened(self.decode(), self.reader.bands)


def learned_settings(field: Picture, pictures: Iterator[Decoded], role: str) -> PixelSettings:
    """How a sequence would read the column with that field, at each picture's own size."""
    return replace(learned(field, pictures, role).pixel_settings(None, "stretch"), size=None)


def chosen_columns(df: pd.DataFrame, columns: PictureColumns) -> list[ColumnReader]:
    """The `columns=` of a check, or else the picture columns of `df`."""
    chosen: dict[tuple[str, int], ColumnReader] = {}
    if columns is None:  # A sequence reads these two in a way of their own.
        columns = [default_field(df, name) if name in ("Mask", "Depth") else name for name in picture_columns(df)]
    for item in _names_and_fields(columns):
        if isinstance(item, Picture):
            # Two fields for the halves of one file are one picture.
            key = item.column, id(item.read)
            reader = chosen.setdefault(key, ColumnReader(item.column, item))
            if isinstance(item, Mask) and reader.mask is None:
                chosen[key] = reader._replace(mask=item)
        else:
            chosen.setdefault((item, id(None)), ColumnReader(item))
    if not chosen:
        raise ManifestError(
            f"Found no column of image paths or pictures among {listed(df.columns, 40)}. Name them with columns=."
        )
    require_columns(df, [column.name for column in chosen.values()])
    return list(chosen.values())


def packed_columns(shards: PackedSet, columns: PictureColumns) -> list[ColumnReader]:
    """The `columns=` of a check, or else every picture that the shards hold."""
    fields = []
    for item in _names_and_fields(shards.fields if columns is None else columns):
        fields += [item] if isinstance(item, Picture) else shards.fields_named(item)
    if not fields:
        raise ManifestError("The shards hold no pictures, or columns= names none.")
    return [ColumnReader(each.column, each, each if isinstance(each, Mask) else None) for each in dict.fromkeys(fields)]


def packed_column(shards: PackedSet, reader: ColumnReader, columns: PictureColumns) -> PackedColumn:
    """A field that the user gave must fit the shards. Otherwise each split is read as it was packed."""
    if reader.field is not None and any(item is reader.field for item in _names_and_fields(columns)):
        return shards.column(reader.field)
    fields = shards.fields_named(reader.name)
    namesakes = [field for field in fields if reader.field is not None and field.name == reader.field.name]
    return shards.column((namesakes or fields)[0])


def _names_and_fields(columns: PictureColumns) -> list[Any]:
    if isinstance(columns, Field):
        columns = [columns]
    items = column_list(columns)  # type: ignore[arg-type]
    for item in items:
        if isinstance(item, Field) and not isinstance(item, Picture):
            raise ConfigError(f"columns takes names, and Image or Mask fields, but got {item}. Leave it out.")
    return items


def passed_over(df: pd.DataFrame, pictures: Sequence[str]) -> list[str]:
    """A sentence for each column of arrays that could be pictures, but is not among `pictures`."""
    sentences = []
    for name in df.columns:
        if name not in pictures and (pixels := _first_large_array(_sampled_pictures(df[name]))) is not None:
            shape = "×".join(map(str, pixels.shape))
            remedy = f"columns={[*pictures, name]!r}"
            sentences.append(
                f"Column {name!r} holds {pixels.dtype} arrays such as {shape}, which were not taken for pictures. "
                f"If they are, name every picture column: {remedy}."
            )
    return sentences


def picture_columns(df: pd.DataFrame) -> list[str]:
    """The columns of image paths, of pictures, and of paths to arrays that look like pictures."""
    embedded = embedded_columns(df)
    certain = [name for name in path_columns(df) if not is_description(df[name], embedded)]
    arrays = {}
    for name in df.columns:
        cells = _sampled_pictures(df[name])
        if name in certain or mostly([_is_image(cell, name in embedded) for cell in cells]):
            certain.append(name)
        elif (pixels := _first_large_array(cells)) is not None:
            arrays[name] = pixels.dtype
    if certain:  # Beside images, a matrix of other numbers under another name is more often a table of features.
        arrays = {name: dtype for name, dtype in arrays.items() if dtype.kind == "u" or _PICTURE_WORD.search(str(name))}
    return [name for name in df.columns if name in certain or name in arrays]


def _sampled_pictures(cells: pd.Series) -> list[Any]:
    return [as_picture(cell, os.getcwd()) for cell in sampled_cells(cells, _SAMPLED_ROWS)]


def _is_image(cell: Any, among_pictures: bool) -> bool:
    if isinstance(cell, bytes):
        return image_format(cell) not in (None, "NumPy")
    if isinstance(cell, np.ndarray):
        return cell.dtype == np.uint8 and cell.ndim == 3
    if isinstance(cell, str):
        return among_pictures
    return isinstance(cell, Image.Image)


def _first_large_array(cells: list[Any]) -> np.ndarray | None:
    for cell in cells:
        if cell is None or (isinstance(cell, str) and not cell.lower().endswith(".npy")):
            continue
        with suppress(SampleError):
            pixels = decode(cell).pixels
            if sorted(pixels.shape)[1] >= _SMALLEST_SIDE:
                return pixels
    return None


class OpenedPicture(NamedTuple):
    pixels: np.ndarray  # uint8 RGB, shrunk if very large
    shown: np.ndarray  # the same as a viewer shows it, with transparency always on white
    height: int
    width: int
    digest: int  # equal for equal pixels, whatever the file format
    blank: bool
    lossy: bool
    not_finite: int  # how many values are NaN or infinite


def colors_or_bands(decoded: Decoded, bands: bool = False, coding: str | None = None) -> tuple[np.ndarray, bool]:
    """RGB on white or, if `bands` are asked for or the channels are no colours, every band; and whether it is those.

    An array that does not fit the `coding` keeps its numbers.
    """
    if not bands:
        for attempt in (coding, AS_STORED):
            with suppress(SampleError):
                return prepare(decoded, replace(_ON_WHITE, coding=attempt)), False
    return prepare(decoded, PixelSettings(BANDS)), True


def holds_bands(cells: pd.Series) -> bool:
    """Whether the first picture of a column can only be read as bands."""
    decoded = None
    try:
        for cell in sampled_cells(cells, 1):
            decoded = Cell(ColumnReader(""), as_picture(cell, os.getcwd())).decode()
            prepare(decoded, _ON_WHITE)
    except SampleError:
        return decoded is not None
    return False


def opened(decoded: Decoded, bands: bool) -> OpenedPicture:
    on_white, bands = colors_or_bands(decoded, bands)
    pixels = on_white if bands else _with_contrast(decoded, on_white)
    not_finite = int(np.count_nonzero(~np.isfinite(decoded.pixels))) if decoded.pixels.dtype.kind == "f" else 0
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.data)
    contrasting = _for_viewing(pixels)
    shown = contrasting if pixels is on_white else _for_viewing(on_white)
    blank = all(np.array_equal(run[1:], run[:-1], equal_nan=not_finite > 0) for run in (pixels[0], pixels))
    height, width = pixels.shape[:2]
    number = int.from_bytes(digest.digest()[:8])
    return OpenedPicture(contrasting, shown, height, width, number, blank, decoded.lossy, not_finite)


def fitted(pixels: np.ndarray, longest_side: int) -> tuple[int, int]:
    height, width = pixels.shape[:2]
    scale = longest_side / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    method = cv2.INTER_AREA if size[0] < len(pixels) else cv2.INTER_LINEAR
    return cv2.resize(pixels, size[::-1], interpolation=method)


def _with_contrast(decoded: Decoded, on_white: np.ndarray) -> np.ndarray:
    """RGB, with what is transparent in black or white, whichever lets the rest stand out more."""
    channels = (decoded.pixels if decoded.palette is None else decoded.palette).shape[-1]
    if channels in (1, 3):
        return on_white
    coding = AS_STORED if on_white.dtype.kind == "f" else None
    on_black = prepare(decoded, PixelSettings("rgb", background=(0, 0, 0), coding=coding))
    spread_on_white, spread_on_black = (cv2.meanStdDev(pixels)[1].sum() for pixels in (on_white, on_black))
    return on_black if spread_on_black > 2 * spread_on_white else on_white


def _for_viewing(pixels: np.ndarray) -> np.ndarray:
    """As uint8 RGB, shrunk if very large."""
    if pixels.shape[2] != 3:
        pixels = np.dstack([pixels.mean(axis=2, dtype=np.float32)] * 3)
    if pixels.dtype != np.uint8:
        # Deep pictures often use a small part of their range, which a plain cut to 8 bits would flatten.
        finite = np.nan_to_num(pixels, posinf=0, neginf=0)
        pixels = cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return resized(pixels, fitted(pixels, min(_LONGEST_SIDE, max(pixels.shape[:2]))))
