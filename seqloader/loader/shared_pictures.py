"""The decoded pictures whose patches are being cut, shared by the loader's threads."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .patches import mixed_pictures

Key = TypeVar("Key", bound=Hashable)

_SETS_KEPT = 4  # of the pictures that take turns. Threads may be at work in several such sets at once.
_BATCHES_KEPT = 6  # The four that may be loading share pictures with the one before them and the one after.


@dataclass
class _Entry:
    uses_left: int
    pictures: Future[Any] = field(default_factory=Future)


class SharedPictures:
    """A picture goes once all of its patches are cut, or when reads out of order have left too many behind."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}

    def each(self, uses: Mapping[Key, int], decode: Callable[[Key], Any], per_image: int) -> Iterator[tuple[Key, Any]]:
        """The pictures of each key, in any order. `uses` says how many patches the caller cuts from them.

        Those that another thread is decoding come last, so that threads decode side by side and do not queue.
        """
        awaited = []
        for key, count in uses.items():
            entry, is_new = self._use(key, count, per_image)
            if is_new:
                self._decode_into(entry, key, decode)
            if entry.pictures.done():
                yield key, _result(entry, key, decode)
            else:
                awaited.append((key, entry))
        while awaited:
            key, entry = awaited.pop()
            yield key, _result(entry, key, decode)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _use(self, key: Hashable, count: int, per_image: int) -> tuple[_Entry, bool]:
        in_a_batch = math.ceil(self._batch_size / per_image)
        capacity = max(_SETS_KEPT * mixed_pictures(per_image, self._batch_size), _BATCHES_KEPT * in_a_batch)
        with self._lock:
            known = self._entries.pop(key, None)
            entry = known or _Entry(per_image)
            entry.uses_left -= count
            if entry.uses_left > 0:
                self._entries[key] = entry
            while len(self._entries) > capacity:
                del self._entries[next(iter(self._entries))]
        return entry, known is None

    def _decode_into(self, entry: _Entry, key: Key, decode: Callable[[Key], Any]) -> None:
        try:
            entry.pictures.set_result(decode(key))
        except BaseException:
            entry.pictures.set_result(None)
            with self._lock:
                self._entries.pop(key, None)
            raise


def _result(entry: _Entry, key: Key, decode: Callable[[Key], Any]) -> Any:
    pictures = entry.pictures.result()
    if pictures is None:  # It failed in another thread. Each needs an error of its own, as it adds to the message.
        return decode(key)
    return pictures
