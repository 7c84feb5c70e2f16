"""A cache's entries in memory."""

from __future__ import annotations

from typing import Any

from ...images.codecs import Encoded
from ..base import EntryName
from .store import Store

_ENTRY_OVERHEAD = 700  # The bytes of an entry's Python objects.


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
