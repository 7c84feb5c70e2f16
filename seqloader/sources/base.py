"""The contract of a source."""

from __future__ import annotations

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pandas as pd

from ..fields import ColumnField
from ..images import PixelSettings
from ..images.codecs import ARRAY, ORIGINAL, Encoded

HEAD_BYTES = 4096  # The start of a file, which tells whether release 1.0.0 may have misread it.

EntryName = tuple[str, str]  # the settings, and the file or record
Stamp = tuple[EntryName, object]  # a name for a value, and a version that changes with it
Fetched = list[list[Encoded]]  # for each of a source's fields, the value of each row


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

    def knows_original_size(self, field: ColumnField) -> bool:
        """Whether decoding the field's pictures also tells the size that they had before they were resized."""
        return True

    def with_original_sizes(self) -> Source:
        """This source, for a reader that needs those sizes."""
        return self

    def may_have_been_misread(self, field: ColumnField, row: int) -> bool:
        """Whether what release 1.0.0 cached of this value could be wrong."""
        value = self.fetch([row])[self.fields.index(field)][0]
        codec, settings, _, _ = value.encoding
        if settings is None:
            return False
        if codec == ORIGINAL:
            return may_have_been_misread(bytes(value.data[:HEAD_BYTES]), settings)
        return codec == ARRAY or may_have_been_misread(b"", settings)  # It guessed at the layout of bare pixels.

    def close(self) -> None:  # noqa: B027
        """Let go of open files. Reading again opens them anew."""


def identity_of_paths(labels: Sequence[object]) -> bytes:
    """The paths without the folder that they share. Other labels of cells count as file names."""
    paths = list(map(str, labels))
    extremes = [path.replace("\\", "/") for path in (min(paths), max(paths))]
    shared = os.path.commonprefix(extremes).rfind("/") + 1  # noqa: RUF071  (They may be URLs.)
    return "\0".join(path[shared:] for path in paths).replace("\\", "/").encode("utf-8", "surrogateescape")
