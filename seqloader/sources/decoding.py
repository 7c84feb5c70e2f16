"""The decode stage: from what a source has fetched to pixels of the stored dtype, at the field's size."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import SampleError
from ..fields import ColumnField
from ..images import Opened, PixelSettings, fitting_array, prepare
from ..images.codecs import CODECS, PIXEL_CODECS, Encoded
from ..images.settings import Size
from .base import Fetched, Source
from .pair_warnings import Origin, PairWarnings
from .stacker import Stacker

Lap = Callable[[str], None]  # told the name of each stage as it ends, for `timing`


def no_timing(stage: str) -> None:
    pass


class Column(NamedTuple):
    """One field of some rows."""

    values: np.ndarray | list[np.ndarray]  # a stack, where they are known to agree in shape and dtype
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
        into = into or {}
        columns, others = {}, {}
        for field, values in zip(source.fields, fetched, strict=True):
            if _can_be_decoded_together(values):
                try:
                    stack = _decode_together(values, into.get(field.name))
                except SampleError as error:
                    raise error.at(path=source.path(field, rows[0]), column=field.column) from None
                columns[field.name] = Column(stack, [value.original_size for value in values], [None] * len(rows))
            else:
                others[field] = values
        lap("decode")
        if others:
            columns.update(self._decode_and_prepare(source, rows, others, into, lap))
        return {field.name: columns[field.name] for field in source.fields}

    def _decode_and_prepare(
        self,
        source: Source,
        rows: Sequence[int],
        fetched: dict[ColumnField, list[Encoded]],
        into: Mapping[str, np.ndarray],
        lap: Lap,
    ) -> dict[str, Column]:
        """Only one picture at a time is in memory at its full size.

        Work on pixels pushes the interpreter out of the processor's cache, and Python right after it is several times
        slower. So whatever needs no pixels is done for all rows before, or for all rows after.
        """
        opened = _open_all(source, rows, fetched)
        lap("decode")
        columns, left = {}, {}
        for field, values in fetched.items():
            if column := _as_one_stack(field, values, opened[field], into.get(field.name)):
                columns[field] = column
            else:
                left[field] = values
        one_by_one = [value for field in left for value in opened[field]]
        columns.update(self._decode_one_by_one(source, rows, left, one_by_one, into, lap))
        for row, *origins in zip(rows, *(columns[field].origins for field in fetched), strict=True):
            known = {field: origin for field, origin in zip(fetched, origins, strict=True) if origin}
            self._warnings.check(source, row, known)
        return {field.name: column for field, column in columns.items()}

    def _decode_one_by_one(
        self,
        source: Source,
        rows: Sequence[int],
        fetched: dict[ColumnField, list[Encoded]],
        opened: list[_OpenedValue],
        into: Mapping[str, np.ndarray],
        lap: Lap,
    ) -> dict[ColumnField, Column]:
        stackers = {field: _stacker(values, into.get(field.name)) for field, values in fetched.items()}
        origins: dict[ColumnField, list[Origin | None]] = {field: [None] * len(rows) for field in fetched}
        for number, decode, readers in opened:
            field = first_reader = readers[0][0]
            try:
                decoded = decode()
                lap("decode")
                for field, settings in readers:
                    pixels, stacker = decoded.pixels, stackers[field]
                    if settings is not None:
                        pixels = prepare(decoded, settings, stacker.slots[number])
                        origins[field][number] = Origin.of(decoded, settings)
                        self._warnings.check_classes(source, rows[number], field, decoded)
                        lap("resize")
                    if field is not first_reader:
                        pixels = pixels.copy()
                    stacker.put(number, pixels)
                del decoded, pixels  # The next picture then gets their memory, which is still in the cache.
            except SampleError as error:
                raise _located(error, source, field, rows[number]) from None
        return {field: _column(stackers[field], values, origins[field]) for field, values in fetched.items()}


class _OpenedValue(NamedTuple):
    number: int  # in the run
    decode: Opened
    readers: list[tuple[ColumnField, PixelSettings | None]]  # Two may read one file, as with side-by-side pictures.


def _open_all(
    source: Source, rows: Sequence[int], fetched: dict[ColumnField, list[Encoded]]
) -> dict[ColumnField, list[_OpenedValue]]:
    """By their first reader, so that small pictures follow each other, and leave the interpreter in the cache."""
    opened: dict[object, _OpenedValue] = {}
    by_field: dict[ColumnField, list[_OpenedValue]] = {}
    for field, values in fetched.items():
        by_field[field] = own = []
        for number, value in enumerate(values):
            codec, settings, _, _ = value.encoding
            key = number, id(value.data), _what_decides_the_scale(settings)
            if key not in opened:
                try:
                    opened[key] = _OpenedValue(number, CODECS[codec].open(value), [])
                except SampleError as error:
                    raise _located(error, source, field, rows[number]) from None
                own.append(opened[key])
            opened[key].readers.append((field, settings))
    return by_field


def _as_one_stack(
    field: ColumnField, fetched: list[Encoded], opened: list[_OpenedValue], into: np.ndarray | None
) -> Column | None:
    """The field's column, if its pictures are alike, and no other field reads them."""
    count, settings = len(fetched), fetched[0].encoding.settings
    if count == 1 or settings is None or [value.readers for value in opened] != [[(field, settings)]] * count:
        return None
    stack = None
    if stack is None:
        return None
    origin = Origin(stack.original_size, lossy=False, turned=False)
    return Column(stack.pixels, [origin.size] * count, [origin] * count)


def _located(error: SampleError, source: Source, field: ColumnField, row: int) -> SampleError:
    return error.at(path=source.path(field, row), row=row, column=field.column)


def _stacker(values: list[Encoded], into: np.ndarray | None) -> Stacker:
    settings = values[0].encoding.settings
    are_resized = settings is not None and settings.size is not None
    return Stacker(len(values), are_resized and len(values) > 1, into)


def _column(stacker: Stacker, fetched: list[Encoded], origins: list[Origin | None]) -> Column:
    sizes = [value.original_size for value in fetched]
    for number, origin in enumerate(origins):
        if origin is not None:
            sizes[number] = origin.size
    return Column(stacker.values(), sizes, origins)


def _what_decides_the_scale(settings: PixelSettings | None) -> object:
    """Equal for two fields that can share one decoding of a file."""
    if settings is None or not settings.reduces_jpeg:
        return None
    return settings.size, settings.fit, settings.exif, settings.part is None


def _can_be_decoded_together(values: list[Encoded]) -> bool:
    first = values[0].encoding
    if first.codec not in PIXEL_CODECS or first.settings is not None:
        return False
    if PIXEL_CODECS[first.codec].is_best_decoded_alone(values[0]):
        return False
    return [value.encoding for value in values].count(first) == len(values)


def _decode_together(values: list[Encoded], into: np.ndarray | None) -> np.ndarray:
    codec, _, shape, dtype = values[0].encoding
    assert shape is not None
    out = fitting_array(into, (len(values), *shape), dtype)
    PIXEL_CODECS[codec].decode_into(out, [value.data for value in values])
    return out
