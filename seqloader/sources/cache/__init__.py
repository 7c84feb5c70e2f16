"""A source that decodes each picture once, and keeps its pixels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ... import storage
from ...errors import ConfigError, require_choice, require_count
from ...fields import ColumnField
from ...images.codecs import ARRAY, JPEG, PIXEL_CODECS, Encoded, Encoding, encode
from ...images.settings import Size
from ..base import Fetched, Source, Stamp
from ..decoding import Decoder
from .disk import DiskStore
from .memory import MemoryStore
from .store import Store

MEMORY_LIMIT = 4 << 30
_DISK_LIMIT = 50 << 30
_NO_LIMIT = 2**62


def cached(
    source: Source, cache: Any, limit: float | None, roles: Mapping[str, str] | None = None, codec: str | None = None
) -> Source:
    """`source` behind the cache that the user's `cache=`, `cache_limit=` and `cache_codec=` describe."""
    if isinstance(limit, float) and limit > 0:  # As in 2e9, or infinity.
        limit = int(min(limit, _NO_LIMIT))
    if limit is not None:
        limit = require_count("cache_limit", limit)
    if codec is not None:
        require_choice("cache_codec", codec, ("lz4", "raw"))
    if cache is None or cache is False:
        if codec is not None:
            raise ConfigError(f'cache_codec={codec!r} needs a cache. Pass cache="memory" or a folder, or drop it.')
        return source
    codec = codec or "lz4"
    if cache == "memory":
        return CachedSource(source, MemoryStore(limit or MEMORY_LIMIT, codec), Decoder(roles))
    if cache is True or cache == "" or storage.is_url(storage.absolute(cache)):
        raise ConfigError(f'cache must be "memory" or a local folder, but is {cache!r}.')
    if source.calls_read:
        raise ConfigError(
            "A cache in a folder cannot tell when the function in read= has changed, so it could give stale values. "
            'Pass cache="memory", or pack the rows with write_shards.'
        )
    return CachedSource(source, DiskStore(storage.absolute(cache), limit or _DISK_LIMIT, codec), Decoder(roles))


class CachedSource(Source):
    def __init__(self, source: Source, store: Store, decoder: Decoder, needs_sizes: bool = False) -> None:
        self._needs_sizes = needs_sizes
        self._checked: set[Stamp] = set()
        self._source, self._store, self._decoder = source, store, decoder
        self.df, self.fields = source.df, source.fields
        self.settings, self.remote = source.settings, source.remote

    def fetch(self, rows: Sequence[int]) -> Fetched:
        # Stamped before reading: a file that changes in between is then read again, not trusted.
        stamps, get = self._source.stamps(rows), self._store.get
        fetched: list[list[Any]] = [[get(name, version) for name, version in column] for column in stamps]
        missed = {number for values in fetched for number, value in enumerate(values) if value is None}
        for number in sorted(missed):
            hits = [values[number] for values in fetched]
            completed = self._complete(rows[number], [column[number] for column in stamps], hits)
            for values, value in zip(fetched, completed, strict=True):
                values[number] = value
        return fetched

    def _complete(self, row: int, stamps: list[Stamp], hits: list[Encoded | None]) -> list[Encoded | None]:
        """All values of a row of which the store lacks some.

        Rows are loaded one at a time, because a run is as long as its entries allow, and files can be far larger.
        """
        hits = [
            hit or self._released_entry(field, row, stamp)
            for field, stamp, hit in zip(self.fields, stamps, hits, strict=True)
        ]
        if all(hits):
            return hits
        fetched = self._source.fetch([row])
        columns = self._decoder.decode(self._source, [row], fetched)
        values: list[Encoded | None] = []
        for field, (stored,), (name, version), hit in zip(self.fields, fetched, stamps, hits, strict=True):
            (pixels,), (original_size,), _ = columns[field.name]
            if hit is None and not self._store.is_full:
                self._store.put(name, version, _entry(stored, pixels, original_size, self._store.codec))
            values.append(Encoded(Encoding(ARRAY), pixels, original_size))
        return values

    def _released_entry(self, field: ColumnField, row: int, stamp: Stamp) -> Encoded | None:
        """What release 1.0.0 cached, which lacks the original size, unless that release may have misread it."""
        if True:
            return None
        entry = self._store.get_released(*stamp)
        if entry is not None and stamp not in self._checked:
            if self._source.may_have_been_misread(field, row):
                return None
            self._checked.add(stamp)
        return entry

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        return self._source.stamps(rows)

    def path(self, field: ColumnField, row: int) -> str:
        return self._source.path(field, row)

    def with_rows(self, df: pd.DataFrame) -> CachedSource:
        self._store.data_changed()
        return CachedSource(self._source.with_rows(df), self._store, self._decoder, self._needs_sizes)

    def _select(self, fields: Sequence[ColumnField]) -> None:
        self._source = self._source.only(fields)
        self.fields = self._source.fields

    def knows_original_size(self, field: ColumnField) -> bool:
        return self._source.knows_original_size(field)

    def with_original_sizes(self) -> CachedSource:
        return CachedSource(self._source, self._store, self._decoder, needs_sizes=True)

    def identity(self) -> Iterator[bytes]:
        return self._source.identity()

    def close(self) -> None:
        self._source.close()


def _entry(stored: Encoded, pixels: Any, original_size: Size | None, codec: str) -> Encoded:
    """Pixels that a shard holds ready are kept as they are, unless they are wanted raw or are slow to decode."""
    is_ready = stored.encoding.codec in PIXEL_CODECS and stored.encoding.settings is None
    if is_ready and codec != "raw" and stored.encoding.codec != JPEG:
        return Encoded(stored.encoding, bytes(stored.data), original_size)
    return replace(encode(pixels, codec), original_size=original_size)
