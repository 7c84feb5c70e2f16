"""A source that decodes each picture once, and keeps its pixels in memory or in a folder."""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import PerProcess
from ..errors import ConfigError, ShardError, StorageError, WarnOnce, require_choice, require_count
from ..fields import ColumnField, Field
from ..images.codecs import ARRAY, JPEG, PIXEL_CODECS, Encoded, Encoding, encode
from ..tfrecord import framing
from .source import EntryName, Fetched, Source, Stamp, decode_fetched

MEMORY_LIMIT = 4 << 30
_DISK_LIMIT = 50 << 30
_NO_LIMIT = 2**62
_ENTRY_OVERHEAD = 700  # The bytes of an entry's Python objects.
_FOLDER_NAME = "seqloader-cache-4"  # The number changes with the entry format and with the pixel path.


def cached(source: Source, cache: Any, limit: float | None, codec: str | None = None) -> Source:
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
        return CachedSource(source, MemoryStore(limit or MEMORY_LIMIT, codec))
    if cache is True or cache == "" or storage.is_url(storage.absolute(cache)):
        raise ConfigError(f'cache must be "memory" or a local folder, but is {cache!r}.')
    if source.calls_read:
        raise ConfigError(
            "A cache in a folder cannot tell when the function in read= has changed, so it could give stale values. "
            'Pass cache="memory", or pack the rows with write_shards.'
        )
    return CachedSource(source, DiskStore(storage.absolute(cache), limit or _DISK_LIMIT, codec))


class CachedSource(Source):
    def __init__(self, source: Source, store: Store) -> None:
        self._source, self._store = source, store
        self.df, self.fields = source.df, source.fields
        self.settings, self.remote = source.settings, source.remote

    def fetch(self, rows: Sequence[int]) -> Fetched:
        # Stamped before reading: a file that changes in between is then read again, not trusted.
        stamps, get = self._source.stamps(rows), self._store.get
        columns: list[list[Any]] = [[get(name, version) for name, version in column] for column in stamps]
        missed = {number for values in columns for number, value in enumerate(values) if value is None}
        # One row at a time, because a run is as long as its entries allow, and files can be far larger.
        for number in sorted(missed):
            row = rows[number : number + 1]
            fetched = self._source.fetch(row)
            pictures = decode_fetched(self._source, row, fetched, {})
            for name, values, column in zip(fetched, columns, stamps, strict=True):
                (stored,), (pixels,) = fetched[name], pictures[name]
                if values[number] is None and not self._store.is_full:
                    self._store.put(*column[number], _entry(stored, pixels, self._store.codec))
                values[number] = Encoded(Encoding(ARRAY), pixels, stored.original_size)
        return {field.name: values for field, values in zip(self.fields, columns, strict=True)}

    def stamps(self, rows: Sequence[int]) -> list[list[Stamp]]:
        return self._source.stamps(rows)

    def path(self, field: ColumnField, row: int) -> str:
        return self._source.path(field, row)

    def with_rows(self, df: pd.DataFrame) -> CachedSource:
        self._store.data_changed()
        return CachedSource(self._source.with_rows(df), self._store)

    def with_fields(self, fields: Sequence[Field]) -> CachedSource:
        return CachedSource(self._source.with_fields(fields), self._store)

    def uncached(self) -> Source:
        return self._source

    def _select(self, fields: Sequence[ColumnField]) -> None:
        self._source = self._source.only(fields)
        self.fields = self._source.fields

    def knows_original_size(self, field: ColumnField) -> bool:
        return self._source.knows_original_size(field)

    def identity(self) -> Iterator[bytes]:
        return self._source.identity()

    def close(self) -> None:
        self._source.close()


def _entry(stored: Encoded, pixels: np.ndarray, codec: str) -> Encoded:
    """Pixels that a shard holds ready are kept as they are, unless they are wanted raw or are slow to decode."""
    is_ready = stored.encoding.codec in PIXEL_CODECS and stored.encoding.settings is None
    if is_ready and codec != "raw" and stored.encoding.codec != JPEG:
        return replace(stored, data=bytes(stored.data))
    return replace(encode(pixels, codec), original_size=stored.original_size)


def _new_lock() -> threading.Lock:
    """A function that pickles, which `threading.Lock` itself does not."""
    return threading.Lock()


class Store(ABC):
    """Where a cache keeps its entries.

    Every epoch reads every entry, so evicting the least recently used one would evict the one that is needed next.
    A store therefore evicts only what the current data has not used, and otherwise stops taking entries.
    """

    def __init__(self, limit: int, codec: str) -> None:
        self.codec = codec  # of new entries
        self.is_full = False
        self._limit = limit
        self._lock = PerProcess(_new_lock)
        self._warn_once = WarnOnce()

    @abstractmethod
    def get(self, name: EntryName, version: object) -> Encoded | None:
        """The entry of that name, unless it is of another version."""

    @abstractmethod
    def put(self, name: EntryName, version: object, value: Encoded) -> None:
        """Keep pixels that are in one of the `PIXEL_CODECS`, if there is room."""

    @abstractmethod
    def data_changed(self) -> None:
        """From now on, an entry may be evicted until it is used again."""

    def _stop_taking_entries(self, reason: str = "") -> None:
        self.is_full = True
        reason = reason or f"The cache has reached cache_limit={self._limit:,} bytes."
        self._warn_once("full", f"{reason} What it does not hold is read and decoded every epoch.")


class MemoryStore(Store):
    def __init__(self, limit: int, codec: str) -> None:
        super().__init__(limit, codec)
        self._entries: dict[EntryName, tuple[object, Encoded]] = {}
        self._unused: dict[EntryName, None] = {}
        self._bytes = 0

    def get(self, name: EntryName, version: object) -> Encoded | None:
        entry = self._entries.get(name)
        if self._unused:
            self._unused.pop(name, None)
        if entry is None or entry[0] != version:
            return None
        return entry[1]

    def put(self, name: EntryName, version: object, value: Encoded) -> None:
        needed = _cost(name, value)
        with self._lock.get():
            self._remove(name)
            if self._make_room(needed):
                self._entries[name] = version, value
                self._bytes += needed
                return
        self._stop_taking_entries()

    def data_changed(self) -> None:
        with self._lock.get():
            self._unused = dict.fromkeys(self._entries)
            self.is_full = False

    def _make_room(self, needed: int) -> bool:
        while self._bytes + needed > self._limit:
            try:
                name, _ = self._unused.popitem()  # `get` takes no lock, so it may empty this at any time.
            except KeyError:
                return False
            self._remove(name)
        return True

    def _remove(self, name: EntryName) -> None:
        if entry := self._entries.pop(name, None):
            self._bytes -= _cost(name, entry[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limit, self.codec)


def _cost(name: EntryName, value: Encoded) -> int:
    return len(name[1]) + len(value.data) + _ENTRY_OVERHEAD


class DiskStore(Store):
    """A file for each entry, replaced atomically and checked by CRC, so that processes need no shared lock."""

    def __init__(self, folder: str, limit: int, codec: str) -> None:
        super().__init__(limit, codec)
        self._folder = os.path.join(folder, _FOLDER_NAME)
        with storage.blaming_storage("create", self._folder):
            os.makedirs(self._folder, exist_ok=True)
        self.data_changed()

    def data_changed(self) -> None:
        self._in_use_since = time.time() - 0.02  # File times lag the clock by a tick.
        self._allowance, self.is_full = 0, False

    def get(self, name: EntryName, version: object) -> Encoded | None:
        path = _path(self._folder, name)
        try:
            with open(path, "rb", buffering=0) as file:
                framed = file.read()
                unmarked = os.fstat(file.fileno()).st_mtime < self._in_use_since
            content, _ = framing.unframe(framed, max(0, len(framed) - framing.FRAME_BYTES), path, 0, 0)
        except (OSError, ShardError):
            return None
        header, _, data = content.partition(b"\n")
        kept_version, codec, shape, dtype, *original_size = json.loads(header)
        if kept_version != repr(version):
            return None
        if self.codec == "raw" and codec != "raw" and not self.is_full:  # As a miss, it is written again, raw.
            return None
        if unmarked:
            with suppress(OSError):
                os.utime(path)
        return Encoded(Encoding(codec, None, tuple(shape), np.dtype(dtype)), data, tuple(original_size) or None)

    def put(self, name: EntryName, version: object, value: Encoded) -> None:
        codec, _, shape, dtype, _ = value.encoding
        header = json.dumps([repr(version), codec, shape, str(dtype), *(value.original_size or ())]).encode()
        framed = framing.frame(header + b"\n" + value.data)
        with self._lock.get():
            if len(framed) > self._allowance and not self.is_full:
                self._allowance = self._make_room(len(framed))
            if len(framed) > self._allowance:
                self._stop_taking_entries()
                return
            self._allowance -= len(framed)
            try:
                storage.write_bytes(_path(self._folder, name), framed, durable=False)
            except StorageError as error:
                self._stop_taking_entries(str(error))

    def _make_room(self, needed: int) -> int:
        """How much this process may write before it looks again: a part of the free room, as others write too."""
        entries = []
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with suppress(OSError):
                    status = os.stat(path := os.path.join(folder, name))
                    entries.append((status.st_mtime, status.st_size, path))
        free = self._limit - sum(size for _, size, _ in entries)
        least = max(needed, self._limit // 100)
        if free < least:
            free += self._evict(entries, max(needed, self._limit // 5) - free)
        if free < least:
            return 0
        return max(needed, free // 8)

    def _evict(self, entries: list[tuple[float, int, str]], wanted: int) -> int:
        """Remove the oldest entries that the current data has not used, and return the bytes freed."""
        freed = 0
        for used_at, size, path in sorted(entries):
            if used_at >= self._in_use_since or freed >= wanted:
                break
            with suppress(OSError):
                os.remove(path)
                freed += size
        return freed


def _path(folder: str, name: EntryName) -> str:
    digest = hashlib.sha256(os.fsencode("".join(name))).hexdigest()
    return f"{folder}/{digest[:2]}/{digest[2:32]}"
