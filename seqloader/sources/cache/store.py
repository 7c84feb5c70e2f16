"""Where a cache keeps its entries.

Every epoch reads every entry, so evicting the least recently used one would evict the one that is needed next.
A store therefore evicts only what the current data has not used, and otherwise stops taking entries.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod

from ...concurrency import PerProcess
from ...errors import WarnOnce
from ...images.codecs import Encoded
from ..base import EntryName


def _new_lock() -> threading.Lock:
    """A function that pickles, which `threading.Lock` itself does not."""
    return threading.Lock()


class Store(ABC):
    def __init__(self, limit: int, codec: str) -> None:
        self.codec = codec  # of new entries
        self.is_full = False
        self._limit = limit
        self._lock = PerProcess(_new_lock)
        self._warn_once = WarnOnce()

    @abstractmethod
    def get(self, name: EntryName, version: object) -> Encoded | None:
        """The entry of that name, unless it is of another version."""

    def get_released(self, name: EntryName, version: object) -> Encoded | None:
        """Like `get`, among the entries that release 1.0.0 has left."""
        return None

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
