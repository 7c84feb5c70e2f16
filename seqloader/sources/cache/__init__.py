"""A source that decodes each picture once, and keeps it compressed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ... import storage
from ...errors import ConfigError, require_count
from ...fields import ColumnField
from ...images.codecs import PackedPixels, PackedStack, Pixels, pack, stack
from ..base import Source, Stamp
from .stores import DiskStore, MemoryStore

_MEMORY_LIMIT = 4 << 30
_DISK_LIMIT = 50 << 30


def cached(source: Source, cache: Any, limit: int | None) -> Source:
    """`source` behind the cache that the user's `cache=` and `cache_limit=` describe."""
    if limit is not None:
        limit = require_count(
            "cache_limit", int(min(2**62, limit)) if isinstance(limit, float) and limit > 0 else limit
        )
    if cache is None or cache is False:
        return source
    if cache == "memory":
        return CachedSource(source, MemoryStore(limit or _MEMORY_LIMIT))
    if cache is True or cache == "" or storage.is_url(folder := storage.absolute(cache)):
        raise ConfigError(f'cache must be "memory" or a local folder, but is {cache!r}.')
    return CachedSource(source, DiskStore(folder, limit or _DISK_LIMIT))


class CachedSource(Source):
    def __init__(self, source: Source, store: MemoryStore | DiskStore) -> None:
        self._source, self._store = source, store
        self.df, self.fields, self.settings, self.remote = (
            source.df,
            source.fields,
            source.settings,
            source.remote,
        )

    def read(self, row: int) -> list[Pixels]:
        # Stamped before reading: a file that changes in between is then read again, not trusted.
        stamps = self._source.stamps(row)
        kept: list[Any] = [self._store.get(name, version) for name, version in stamps]
        if None not in kept:
            return kept
        values = self._source.read(row)
        for (name, version), value, hit in zip(stamps, values, kept, strict=True):
            if hit is None and not self._store.is_full:
                self._store.put(name, version, value if isinstance(value, PackedPixels) else pack(value, "lz4"))
        return values

    def read_stacks(self, rows: Sequence[int]) -> list[PackedStack] | None:
        if self.remote:
            return None
        kept: list[Any] = []
        for row in rows:
            kept.append([self._store.get(name, version) for name, version in self._source.stamps(row)])
            if None in kept[-1]:
                return None
        stacks: list[Any] = [stack(pictures) for pictures in zip(*kept, strict=True)]
        return None if None in stacks else stacks

    def stamps(self, row: int) -> list[Stamp]:
        return self._source.stamps(row)

    def path(self, field: ColumnField, row: int) -> str:
        return self._source.path(field, row)

    def with_rows(self, df: pd.DataFrame) -> CachedSource:
        self._store.data_changed()
        return CachedSource(self._source.with_rows(df), self._store)

    def identity(self) -> Iterator[bytes]:
        return self._source.identity()

    def close(self) -> None:
        self._source.close()
