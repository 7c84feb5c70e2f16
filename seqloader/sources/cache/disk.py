"""A cache's entries in a folder."""

from __future__ import annotations

import hashlib
import json
import os
import time
from contextlib import suppress

import numpy as np

from ... import storage
from ...errors import ShardError, StorageError
from ...images.codecs import Encoded, Encoding
from ...tfrecord import framing
from ..base import EntryName
from .store import Store

_FOLDER_NAME = "seqloader-cache-2"  # The number changes with the entry format and with the pixel path.


class DiskStore(Store):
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

    def _path(self, name: EntryName) -> str:
        digest = hashlib.sha256(os.fsencode("".join(name))).hexdigest()
        return f"{self._folder}/{digest[:2]}/{digest[2:32]}"

    def get(self, name: EntryName, version: object) -> Encoded | None:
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
        return Encoded(Encoding(codec, None, tuple(shape), np.dtype(dtype)), data)

    def put(self, name: EntryName, version: object, value: Encoded) -> None:
        codec, _, shape, dtype = value.encoding
        header = json.dumps([repr(version), codec, shape, str(dtype)]).encode()
        framed = framing.frame(header + b"\n" + value.data)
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
