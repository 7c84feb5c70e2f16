"""Many small reads from a few large files."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from typing import IO

from ..concurrency import PerProcess
from .page_cache import read_if_cached
from .paths import is_url
from .reading import read_range
from .retry import retrying
from .signed import SignedRanges

_MOST_OPEN_FILES = 64
_SEEK_LOCK = threading.Lock()


def read_at(file: IO[bytes], start: int, length: int) -> bytes:
    """`length` bytes from `start`, or fewer where the file ends. Threads and forks may share the file."""
    if not hasattr(os, "pread"):
        with _SEEK_LOCK:
            file.seek(start)
            return file.read(length)
    data = read_if_cached(file.fileno(), start, length) or os.pread(file.fileno(), length, start)
    while len(data) < length and (more := os.pread(file.fileno(), length - len(data), start + len(data))):
        data += more
    return data


class _OpenFile:
    """Closes with its last user, so that one thread can drop it while another still reads."""

    def __init__(self, path: str) -> None:
        self.file = open(path, "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class RangeReader:
    """Like `read_range`, but keeps a bounded number of local files open."""

    def __init__(self) -> None:
        self._open_files: PerProcess[dict[str, _OpenFile]] = PerProcess(dict)
        self._signed = PerProcess(SignedRanges)

    def read(self, path: str, start: int, length: int) -> bytes:
        if opened := self._open_files.get().get(path):
            try:
                return read_at(opened.file, start, length)
            except OSError:
                pass  # Tried again below, with care.
        if is_url(path):
            return self._signed.get().read(path, start, length) or read_range(path, start, length)
        return retrying(lambda: self._read_local(path, start, length), "read", path)

    def read_at_hand(self, paths: Sequence[str], starts: Sequence[int], lengths: Sequence[int]) -> list[bytes | None]:
        """Each range whose file is open and whose bytes are in the page cache, and None for the others."""
        files = map(self._open_files.get().get, paths)
        return [
            read_if_cached(opened.file.fileno(), start, length) if opened else None
            for opened, start, length in zip(files, starts, lengths, strict=True)
        ]

    def _read_local(self, path: str, start: int, length: int) -> bytes:
        open_files = self._open_files.get()
        opened = open_files.get(path)
        if opened is None:
            for oldest in list(open_files)[: 1 - _MOST_OPEN_FILES]:
                open_files.pop(oldest, None)
            opened = open_files[path] = _OpenFile(path)
        try:
            return read_at(opened.file, start, length)
        except OSError:
            open_files.pop(path, None)  # A stale handle recovers only by being opened again.
            raise

    def close(self) -> None:
        self._open_files.take()
        self._signed.take()
