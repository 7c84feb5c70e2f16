"""The contract of a source."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pandas as pd

from ..fields import ColumnField
from ..images import PixelSettings
from ..images.codecs import Encoded

EntryName = tuple[str, str]  # the settings, and the file or record
Stamp = tuple[EntryName, object]  # a name for a value, and a version that changes with it
Fetched = list[list[Encoded]]  # for each of a source's fields, the value of each row


class Source(ABC):
    """Gives the fields that do not come from the DataFrame, for many rows at once and from any thread."""

    df: pd.DataFrame
    fields: Sequence[ColumnField]  # those that it fetches
    settings: dict[str, PixelSettings]  # of the pictures among them, by name
    remote: bool  # whether fetching waits for a network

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

    def close(self) -> None:  # noqa: B027
        """Let go of open files. Reading again opens them anew."""


def identity_of_paths(paths: Sequence[str]) -> bytes:
    """The paths without the folder that they share."""
    extremes = [path.replace("\\", "/") for path in (min(paths), max(paths))]
    shared = os.path.commonprefix(extremes).rfind("/") + 1  # noqa: RUF071  (They may be URLs.)
    return "\0".join(path[shared:] for path in paths).replace("\\", "/").encode("utf-8", "surrogateescape")
