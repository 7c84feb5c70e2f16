"""A source that decodes each picture once, and keeps it compressed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ... import storage
from ...errors import ConfigError, require_count
from ...fields import ColumnField
from ...images.codecs import ARRAY, PIXEL_CODECS, Encoded, Encoding, encode
from ..base import Fetched, Source, Stamp
from ..decoding import Decoder
from .disk import DiskStore
from .memory import MemoryStore
from .store import Store

_MEMORY_LIMIT = 4 << 30
_DISK_LIMIT = 50 << 30
_NO_LIMIT = 2**62


def cached(source: Source, cache: Any, limit: float | None) -> Source:
    """`source` behind the cache that the user's `cache=` and `cache_limit=` describe."""
    if isinstance(limit, float) and limit > 0:  # As in 2e9, or infinity.
        limit = int(min(limit, _NO_LIMIT))
    if limit is not None:
        limit = require_count("cache_limit", limit)
    if cache is None or cache is False:
        return source
    if cache == "memory":
        return CachedSource(source, MemoryStore(limit or _MEMORY_LIMIT), Decoder())
    if cache is True or cache == "" or storage.is_url(storage.absolute(cache)):
        raise ConfigError(f'cache must be "memory" or a local folder, but is {cache!r}.')
    return CachedSource(source, DiskStore(storage.absolute(cache), limit or _DISK_LIMIT), Decoder())


class CachedSource(Source):
    def __init__(self, source: Source, store: Store, decoder: Decoder) -> None:
        self._source, self._store, self._decoder = source, store, decoder
        self.df, self.fields = source.df, source.fields
        self.settings, self.remote = source.settings, source.remote

    def fetch(self, rows: Sequence[int]) -> Fetched:
        # Stamped before reading: a file that changes in between is then read again, not trusted.
        stamps, get = self._source.stamps(rows), self._store.get
        fetched: list[list[Any]] = [[get(name, version) for name, version in column] for column in stamps]
        missed = {number for values in fetched for number, value in enumerate(values) if value is None}
        for number in sorted(missed):
            for (stored, pixels), values, column in zip(self._read(rows[number]), fetched, stamps, strict=True):
                if values[number] is None and not self._store.is_full:
                    self._store.put(*column[number], _entry(stored, pixels))
                values[number] = Encoded(Encoding(ARRAY), pixels)
        return fetched

    def _read(self, row: int) -> list[tuple[Encoded, Any]]:
        """Each field's value as the source holds it, and decoded."""
        fetched = self._source.fetch([row])
        columns = self._decoder.decode(self._source, [row], fetched)
        return [(value, columns[field.name].values[0]) for field, (value,) in zip(self.fields, fetched, strict=True)]

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        return self._source.stamps(rows)

    def path(self, field: ColumnField, row: int) -> str:
        return self._source.path(field, row)

    def with_rows(self, df: pd.DataFrame) -> CachedSource:
        self._store.data_changed()
        return CachedSource(self._source.with_rows(df), self._store, self._decoder)

    def identity(self) -> Iterator[bytes]:
        return self._source.identity()

    def close(self) -> None:
        self._source.close()


def _entry(stored: Encoded, pixels: Any) -> Encoded:
    """Pixels that a shard holds ready are kept as they are."""
    if stored.encoding.codec in PIXEL_CODECS and stored.encoding.settings is None:
        return Encoded(stored.encoding, bytes(stored.data))
    return encode(pixels, "lz4")
