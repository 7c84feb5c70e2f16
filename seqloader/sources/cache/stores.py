"""Where a cache keeps its entries.

Every epoch reads every entry, so evicting the least recently used one would evict the one that is needed next.
Both stores therefore evict only what the current data has not used, and otherwise stop taking entries.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
from contextlib import suppress
from typing import Any

import numpy as np

from ... import storage
from ...concurrency import PerProcess
from ...errors import ShardError, StorageError, WarnOnce
from ...images.codecs import PackedPixels
from ...tfrecord import framing
from ..base import Name

_ENTRY_OVERHEAD = 600
_FOLDER_NAME = "seqloader-cache-2"  # The number changes with the entry format and with the pixel path.


def _new_lock() -> threading.Lock:
    return threading.Lock()


class _Store:
    def __init__(self, limit: int) -> None:
        self.is_full = False
        self._limit = limit
        self._lock = PerProcess(_new_lock)
        self._warn_once = WarnOnce()

    def _stop_taking_entries(self, reason: str = "") -> None:
        self.is_full = True
        reason = reason or f"The cache has reached cache_limit={self._limit:,} bytes."
        self._warn_once("full", f"{reason} What it does not hold is read and decoded every epoch.")


class MemoryStore(_Store):
    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._entries: dict[Name, tuple[object, PackedPixels]] = {}
        self._unused: dict[Name, None] = {}
        self._bytes = 0

    def get(self, name: Name, version: object) -> PackedPixels | None:
        entry = self._entries.get(name)
        if self._unused:
            self._unused.pop(name, None)
        return entry[1] if entry and entry[0] == version else None

    def put(self, name: Name, version: object, pixels: PackedPixels) -> None:
        with self._lock.get():
            self._remove(name)
            needed = self._cost(name, pixels)
            with suppress(KeyError):
                while self._bytes + needed > self._limit:
                    self._remove(self._unused.popitem()[0])
                self._entries[name] = version, pixels
                self._bytes += needed
                return
        self._stop_taking_entries()

    def data_changed(self) -> None:
        with self._lock.get():
            self._unused, self.is_full = dict.fromkeys(self._entries), False

    def _remove(self, name: Name) -> None:
        if entry := self._entries.pop(name, None):
            self._bytes -= self._cost(name, entry[1])

    @staticmethod
    def _cost(name: Name, pixels: PackedPixels) -> int:
        return len(name[1]) + len(pixels.data) + _ENTRY_OVERHEAD

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limit,)


class DiskStore(_Store):
    """A file for each entry, replaced atomically and checked by CRC, so that processes need no shared lock."""

    def __init__(self, folder: str, limit: int) -> None:
        super().__init__(limit)
        self._folder = os.path.join(folder, _FOLDER_NAME)
        with storage.blaming_storage("create", self._folder):
            os.makedirs(self._folder, exist_ok=True)
        self.data_changed()

    def data_changed(self) -> None:
        self._in_use_since = time.time() - 0.02  # File times lag the clock by a tick.
        self._allowance, self.is_full = 0, False

    def _path(self, name: Name) -> str:
        digest = hashlib.sha256(os.fsencode("".join(name))).hexdigest()
        return f"{self._folder}/{digest[:2]}/{digest[2:32]}"

    def get(self, name: Name, version: object) -> PackedPixels | None:
        path = self._path(name)
        try:
            with open(path, "rb", buffering=0) as file:
                framed = file.read()
                unmarked = os.fstat(file.fileno()).st_mtime < self._in_use_since
            content, _ = framing.unframe(framed, max(0, len(framed) - framing.FRAME_BYTES), path, 0, 0)
        except (OSError, ShardError):
            return None
        header, _, data = content.partition(b"\n")
        kept_version, codec, shape, dtype = json.loads(header)
        if kept_version != repr(version):
            return None
        if unmarked:
            with suppress(OSError):
                os.utime(path)
        return PackedPixels(codec, data, tuple(shape), np.dtype(dtype))

    def put(self, name: Name, version: object, pixels: PackedPixels) -> None:
        header = json.dumps([repr(version), pixels.codec, pixels.shape, pixels.dtype.name]).encode()
        framed = framing.frame(header + b"\n" + pixels.data)
        with self._lock.get():
            if len(framed) > self._allowance and not self.is_full:
                self._allowance = self._make_room(len(framed))
            if len(framed) > self._allowance:
                self._stop_taking_entries()
                return
            self._allowance -= len(framed)
            try:
                storage.write_bytes(self._path(name), framed, durable=False)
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
        for used_at, size, path in sorted(entries) if free < least else ():
            if used_at >= self._in_use_since or free >= max(needed, self._limit // 5):
                break
            with suppress(OSError):
                os.remove(path)
                free += size
        return max(needed, free // 8) if free >= least else 0
