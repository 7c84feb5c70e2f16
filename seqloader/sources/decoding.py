"""The decode stage: from what a source has fetched to pixels of the stored dtype, at the field's size."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import SampleError
from ..fields import ColumnField
from ..images import Decoded, PixelSettings, prepare, visible_size
from ..images.codecs import CODECS, PIXEL_CODECS, Encoded
from ..images.settings import Size
from .base import Fetched, Source
from .pair_warnings import Origin, PairWarnings

Lap = Callable[[str], None]  # told the name of each stage as it ends, for `timing`


def no_timing(stage: str) -> None:
    pass


class Column(NamedTuple):
    """One field of some rows."""

    values: np.ndarray | list[np.ndarray]  # a stack, where they were decoded in one call
    original_sizes: list[Size | None]  # None where the source does not know
    origins: list[Origin | None]  # None for a value that was prepared before it was stored


class Decoder:
    """It warns once about each kind of doubtful picture, so keep one for as long as the data is in use."""

    def __init__(self, roles: Mapping[str, str] | None = None) -> None:
        self._warnings = PairWarnings(roles)

    def decode(
        self,
        source: Source,
        rows: Sequence[int],
        fetched: Fetched,
        into: Mapping[str, np.ndarray] | None = None,
        lap: Lap = no_timing,
    ) -> dict[str, Column]:
        """Each field by name. A stack is decoded straight into the field's array in `into`, if it fits there."""
        columns, unstacked = {}, []
        for field, values in zip(source.fields, fetched, strict=True):
            if _can_be_stacked(values):
                try:
                    stack = _stack(values, (into or {}).get(field.name))
                except SampleError as error:
                    raise error.at(path=source.path(field, rows[0]), column=field.column) from None
                columns[field.name] = Column(stack, [value.original_size for value in values], [None] * len(rows))
            else:
                columns[field.name] = Column([], [], [])
                unstacked.append((field, values))
        lap("decode")
        if unstacked:
            # Row by row, so that only one row's pictures are in memory at their full size.
            for number, row in enumerate(rows):
                self._decode_row(source, row, [(field, values[number]) for field, values in unstacked], columns, lap)
        return columns

    def _decode_row(
        self, source: Source, row: int, values: list[tuple[ColumnField, Encoded]], columns: dict[str, Column], lap: Lap
    ) -> None:
        by_data: dict[object, Decoded] = {}  # Two fields may read one file, as with side-by-side pictures.
        origins = []
        for field, value in values:
            settings, origin = value.encoding.settings, None
            key = id(value.data), _what_decides_the_scale(settings)
            shared = key in by_data
            try:
                if not shared:
                    by_data[key] = CODECS[value.encoding.codec].decode(value)
                    lap("decode")
                decoded = by_data[key]
                pixels = decoded.pixels
                if settings is not None:
                    pixels = prepare(decoded, settings)
                    origin = Origin(visible_size(decoded, settings), decoded.lossy, decoded.orientation != 1)
                    origins.append((field, origin))
                    self._warnings.check_classes(source, row, field, decoded)
                    lap("resize")
            except SampleError as error:
                raise error.at(path=source.path(field, row), row=row, column=field.column) from None
            if shared:
                pixels = pixels.copy()
            column = columns[field.name]
            assert isinstance(column.values, list)
            column.values.append(pixels)
            column.original_sizes.append(origin.size if origin else value.original_size)
            column.origins.append(origin)
        self._warnings.check(source, row, origins)


def _what_decides_the_scale(settings: PixelSettings | None) -> object:
    """Equal for two fields that can share one decoding of a file."""
    if settings is None or not settings.reduces_jpeg:
        return None
    return settings.size, settings.fit, settings.exif, settings.part is None


def _can_be_stacked(values: list[Encoded]) -> bool:
    first = values[0].encoding
    if first.codec not in PIXEL_CODECS or first.settings is not None:
        return False
    return [value.encoding for value in values].count(first) == len(values)


def _stack(values: list[Encoded], out: np.ndarray | None) -> np.ndarray:
    codec, _, shape, dtype = values[0].encoding
    assert shape is not None
    if out is None or out.shape[1:] != shape or out.dtype != dtype:
        out = np.empty((len(values), *shape), dtype)
    PIXEL_CODECS[codec].decode_into(out, [value.data for value in values])
    return out
