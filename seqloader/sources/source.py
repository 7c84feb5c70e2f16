"""The contract of a source, and the step from what it has fetched to pixels."""

from __future__ import annotations

import copy
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import SampleError
from ..fields import ColumnField, Field, Picture
from ..images import Decoded, PixelSettings
from ..images.codecs import Encoded, are_packed_alike, unpack
from ..images.settings import Size

EntryName = tuple[str, str]  # the settings, and the file or record
Stamp = tuple[EntryName, object]  # what a cache knows a value by: a name, and a version that changes with the value
Fetched = dict[str, list[Encoded]]  # by field name, the value of each row


class Source(ABC):
    """Gives the fields that do not come from the DataFrame, for many rows at once and from any thread."""

    df: pd.DataFrame
    fields: Sequence[ColumnField]  # those that it fetches
    settings: dict[str, PixelSettings]  # of the pictures among them, by name
    remote: bool  # whether fetching waits for a network
    calls_read = False  # whether it calls a user's function, whose changes a cache cannot see

    @abstractmethod
    def fetch(self, rows: Sequence[int]) -> Fetched:
        """The rows' values, still encoded. Raises `SampleError` or `StorageError`, with the row and the column."""

    @abstractmethod
    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        """What a cache knows the values by: for each field, the stamp of each row."""

    @abstractmethod
    def path(self, field: ColumnField, row: int) -> str:
        """Where the value comes from, for a message."""

    @abstractmethod
    def with_rows(self, df: pd.DataFrame) -> Source:
        """The same source for another manifest."""

    @abstractmethod
    def with_fields(self, fields: Sequence[Field]) -> Source:
        """The source as it was opened, for other fields."""

    @abstractmethod
    def identity(self) -> Iterator[bytes]:
        """Bytes that differ for other data, and stay the same when the data moves or is packed."""

    def only(self, fields: Sequence[ColumnField]) -> Source:
        """This source for some of its fields."""
        if list(fields) == list(self.fields):
            return self
        source = copy.copy(self)
        source._select(fields)
        return source

    def _select(self, fields: Sequence[ColumnField]) -> None:
        self.fields = list(fields)

    def uncached(self) -> Source:
        """This source without any cache, which no longer has the pictures as their files store them."""
        return self

    def look_at(self, field: ColumnField, value: Encoded) -> Decoded | None:
        """A fetched picture as a survey needs it, or None if what the column means was settled when it was packed."""
        return value.as_stored()

    def knows_original_size(self, field: ColumnField) -> bool:
        """Whether decoding the field's pictures also tells the size that they had before they were resized."""
        return True

    def close(self) -> None:  # noqa: B027
        """Let go of open files. Reading again opens them anew."""


def decode_fetched(
    source: Source, rows: Sequence[int], fetched: Fetched, out: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """By field name, the prepared pixels of each row: a list, or a stack if they were packed alike.

    They go straight into the field's array in `out`, if they fit it. One picture at a time is in memory at full size.
    """
    pixels: dict[str, Any] = {name: [] for name in fetched}
    for first, *others in _sharing_pictures(source.fields, fetched):
        field, row, slots = first, rows[0], out.get(first.name)
        try:
            if are_packed_alike(fetched[first.name]):
                pixels[first.name] = unpack(fetched[first.name], slots)
                continue
            for number, value in enumerate(fetched[first.name]):
                row, slot = rows[number], None if slots is None else slots[number, ...]
                if not others:
                    pixels[first.name].append(value.decode(slot))
                    continue
                decoded = value.as_stored()
                for field in others:  # Copies, because a user's transform may change them in place.
                    pixels[field.name].append(fetched[field.name][number].prepare(decoded).copy())
                field = first
                pixels[first.name].append(value.prepare(decoded, slot))
        except SampleError as error:
            raise error.at(path=source.path(field, row), row=row, column=field.column) from None
    _refuse_rows_of_other_proportions(source, rows, fetched)
    return pixels


def _refuse_rows_of_other_proportions(source: Source, rows: Sequence[int], fetched: Fetched) -> None:
    columns = [[value.original_size for value in values] for values in fetched.values()]
    if all(column == columns[0] for column in columns):
        return
    for sizes, row in dict(zip(zip(*columns, strict=True), rows, strict=True)).items():
        try:
            refuse_other_proportions(source.fields, source.settings, dict(zip(fetched, sizes, strict=True)))
        except SampleError as error:
            field = next(field for field in source.fields if field.column == error.column)
            raise error.at(path=source.path(field, row), row=row) from None


def refuse_other_proportions(
    fields: Sequence[Field], settings: Mapping[str, PixelSettings], sizes: Mapping[str, Size | None]
) -> None:
    """Raise if one row's pictures, of these `sizes` by field name, would not line up at the size that they share."""
    resized = [field for field in fields if isinstance(field, Picture) and settings[field.name].size and not field.size]
    partners = [(field, size) for field in resized if (size := sizes.get(field.name))]
    for field, size in partners[1:]:
        (height, width), (large_height, large_width) = sorted([size, partners[0][1]], key=math.prod)
        # By how many pixels the smaller one would have to change.
        gap = abs(height * large_width - width * large_height) / max(large_height, large_width)
        if gap > 1:
            first, (first_height, first_width) = partners[0]
            raise SampleError(
                f"is {size[0]}×{size[1]}, but its partner in {first.column!r} is {first_height}×{first_width}, and "
                "pictures of other proportions do not line up",
                "If only one has an EXIF turn, pass exif=False to its field. If meant, give a field its own size=.",
                kind="proportions",
                column=field.column,
            )


def _sharing_pictures(fields: Sequence[ColumnField], fetched: Fetched) -> list[list[ColumnField]]:
    """The fields in groups that can share one decoding of each file, as the halves of side-by-side pairs do."""
    groups: dict[object, list[ColumnField]] = {}
    for field in fields:
        values = fetched[field.name]
        settings = values[0].encoding.settings
        key: object = field.name
        if settings is not None:
            key = tuple([id(value.data) for value in values]), _what_decides_the_scale(settings)
        groups.setdefault(key, []).append(field)
    return list(groups.values())


def _what_decides_the_scale(settings: PixelSettings) -> object:
    if settings.resize != "fast":
        return None
    return settings.size, settings.fit, settings.exif, settings.part is None


def decode_rows(source: Source, rows: Sequence[int]) -> dict[str, list[tuple[np.ndarray, Size | None]]]:
    """By field name, the prepared pixels of each row, with the size that the picture had before."""
    fetched = source.fetch(rows)
    return {
        name: [(pixels, value.original_size) for pixels, value in zip(pictures, fetched[name], strict=True)]
        for name, pictures in decode_fetched(source, rows, fetched, {}).items()
    }


def identity_of_paths(labels: Sequence[object]) -> bytes:
    """The paths without the folder that they share. Other labels of cells count as file names."""
    paths = list(map(str, labels))
    extremes = [path.replace("\\", "/") for path in (min(paths), max(paths))]
    shared = os.path.commonprefix(extremes).rfind("/") + 1  # noqa: RUF071  (They may be URLs.)
    return "\0".join(path[shared:] for path in paths).replace("\\", "/").encode("utf-8", "surrogateescape")
