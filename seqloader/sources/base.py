"""What every source of samples offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pandas as pd

from ..fields import ColumnField
from ..images import PixelSettings
from ..images.codecs import PackedStack, Pixels

Name = tuple[str, str]  # the settings, and the file or record
Stamp = tuple[Name, object]


class Source(ABC):
    """Gives the fields that are not in the DataFrame, row by row, from any thread."""

    df: pd.DataFrame
    fields: Sequence[ColumnField]
    settings: dict[str, PixelSettings]  # of the pictures among the fields, by name
    remote: bool

    @abstractmethod
    def read(self, row: int) -> list[Pixels]:
        """The stored value of each field. The caller may change the arrays. Raises `SampleError`."""

    def read_stacks(self, rows: Sequence[int]) -> list[PackedStack] | None:
        """Each field of all these rows, where they are packed alike and close at hand. Otherwise None: use `read`."""
        return None

    @abstractmethod
    def stamps(self, row: int) -> list[Stamp]:
        """For each field, a name for its stored value and a version that changes with that value."""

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
    first, last = min(paths).replace("\\", "/"), max(paths).replace("\\", "/")
    differs_at = next((n for n, pair in enumerate(zip(first, last, strict=False)) if len(set(pair)) > 1), len(first))
    shared = first.rfind("/", 0, differs_at) + 1
    return "\0".join(path[shared:] for path in paths).replace("\\", "/").encode("utf-8", "surrogateescape")
