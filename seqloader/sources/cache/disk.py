"""A cache's entries in a folder."""

from __future__ import annotations

import hashlib
import json
import os
import time
from contextlib import suppress
from itertools import chain

import numpy as np

from ... import storage
from ...errors import ShardError, StorageError
from ...images.codecs import Encoded, Encoding
from ...tfrecord import framing
from ..base import EntryName
from .store import Store

_FOLDER_NAME = "seqloader-cache-3"  # The number changes with the entry format and with the pixel path.
_RELEASED_FOLDER_NAME = "seqloader-cache-2"  # Its entries are read and evicted, but never written.


class DiskStore(Store):
    """A file for each entry, replaced atomically and checked by CRC, so that processes need no shared lock."""

    def __init__(self, folder: str, limit: int, codec: str) -> None:
        super().__init__(limit, codec)
        self._folder = os.path.join(folder, _FOLDER_NAME)
        self._released_folder = os.path.join(folder, _RELEASED_FOLDER_NAME)
        with storage.blaming_storage("create", self._folder):
            os.makedirs(self._folder, exist_ok=True)
        self.data_changed()

    def data_changed(self) -> None:
        self._in_use_since = time.time() - 0.02  # File times lag the clock by a tick.
        self._allowance, self.is_full = 0, False

    def get(self, name: EntryName, version: object) -> Encoded | None:
        return self._read(_path(self._folder, name), version)

    def get_released(self, name: EntryName, version: object) -> Encoded | None:
        return self._read(_path(self._released_folder, name), version)

    def _read(self, path: str, version: object) -> Encoded | None:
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
        codec, _, shape, dtype = value.encoding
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
        for folder, _, names in chain(os.walk(self._folder), os.walk(self._released_folder)):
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
