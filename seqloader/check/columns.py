"""Which columns hold pictures, and how each is read."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from ..errors import ConfigError, ManifestError, SampleError, listed
from ..fields import Field, Mask, Picture
from ..images import Decoded, decode_cell, image_format
from ..images.settings import BANDS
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
from ..sources.cells import call_read
from .packed import PackedPicture, PackedSet

PictureColumns: TypeAlias = str | Picture | Sequence[str | Picture] | None

_SAMPLED_ROWS = 4
_SMALLEST_SIDE = 8  # Poses, covariances, boxes and lists of points are narrower.
_PICTURE_WORD = re.compile(r"model|wireframe|image|img|picture|photo|render|mask|depth", re.IGNORECASE)


class PictureColumn(NamedTuple):
    """A column to read, with the user's field for it if there is one."""

    name: str
    field: Picture | None = None
    mask: Mask | None = None  # `field`, or another field of the same picture, if that is a mask

    @property
    def calls_read(self) -> bool:
        return self.field is not None and self.field.read is not None

    @property
    def bands(self) -> bool:
        return getattr(self.field, "color_mode", None) == BANDS

    def decode(self, cell: Any) -> Decoded:
        """The picture of a cell as `Table.cell` gives it."""
        if isinstance(cell, PackedPicture):
            return cell.decode()
        if self.field is not None and self.calls_read:
            return decode_cell(call_read(self.field, cell))
        if cell is None:
            raise SampleError("holds no path or picture", "Fill it in, or drop the row.", kind="missing")
        return decode_cell(cell)


def chosen_columns(df: pd.DataFrame, columns: PictureColumns) -> list[PictureColumn]:
    """The `columns=` of a check, or else the picture columns of `df`."""
    if columns is None:
        columns = picture_columns(df)
    chosen: dict[tuple[str, int], PictureColumn] = {}
    for item in _names_and_fields(columns):
        if isinstance(item, Picture):
            # Two fields for the halves of one file are one picture.
            key = item.column, id(item.read)
            reader = chosen.setdefault(key, PictureColumn(item.column, item))
            if isinstance(item, Mask) and reader.mask is None:
                chosen[key] = reader._replace(mask=item)
        else:
            chosen.setdefault((item, id(None)), PictureColumn(item))
    if not chosen:
        raise ManifestError(
            f"Found no column of image paths or pictures among {listed(df.columns, 40)}. Name them with columns=."
        )
    require_columns(df, [column.name for column in chosen.values()])
    return list(chosen.values())


def packed_columns(shards: PackedSet, columns: PictureColumns) -> list[PictureColumn]:
    """The `columns=` of a check, or else every picture that the shards hold."""
    fields = shards.fields
    if columns is not None:
        fields = []
        for item in _names_and_fields(columns):
            if isinstance(item, Picture):
                fields.append(item)
            else:
                fields += shards.fields_named(item)
    if not fields:
        raise ManifestError("The shards hold no pictures, or columns= names none.")
    readers = []
    for field in dict.fromkeys(fields):
        mask = None
        if isinstance(field, Mask):
            mask = field
        readers.append(PictureColumn(field.column, field, mask))
    return readers


def is_among(field: Picture, columns: PictureColumns) -> bool:
    return columns is not None and any(item is field for item in _names_and_fields(columns))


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
            flags = " ".join(f"--field {shlex.quote(str(column))}" for column in [*pictures, name])
            sentences.append(
                f"Column {name!r} holds {pixels.dtype} arrays such as {shape}, which were not taken for pictures. "
                f"If they are, name every picture column: columns={[*pictures, name]!r}, or {flags} in a command."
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


def _first_large_array(cells: list[Any]) -> np.ndarray | None:
    return next((pixels for pixels in map(_large_array, cells) if pixels is not None), None)


def _is_image(cell: Any, among_pictures: bool) -> bool:
    if isinstance(cell, bytes):
        return image_format(cell) not in (None, "NumPy")
    if isinstance(cell, np.ndarray):
        return cell.dtype == np.uint8 and cell.ndim == 3
    if isinstance(cell, str):
        return among_pictures
    return isinstance(cell, Image.Image)


def _large_array(cell: Any) -> np.ndarray | None:
    if cell is None or (isinstance(cell, str) and not cell.lower().endswith(".npy")):
        return None
    try:
        pixels = decode_cell(cell).pixels
    except SampleError:
        return None
    if sorted(pixels.shape)[1] < _SMALLEST_SIDE:
        return None
    return pixels
