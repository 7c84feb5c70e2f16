"""Many small reads from a few large files, which stay open within one limit for the whole process."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..concurrency import PerProcess
from .files import in_archive, read_range
from .local import READ_FLAGS, read_at
from .paths import is_url
from .retry import retrying

if TYPE_CHECKING:
    from .s3 import SignedRanges

_MAX_FOR_A_READER = 64
_MAX_FOR_THE_PROCESS = 256


class _OpenFile:
    """It closes with its last reference, so one thread can evict it while another still reads."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, READ_FLAGS)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # A thread may still read at exit.


# By owner and path, oldest first. It has no lock, which a fork could inherit held and a finalizer could deadlock on:
# every step below is one atomic operation on the dict. A fork uses its parent's files, as reads do not seek.
_open_files: dict[tuple[object, str], _OpenFile] = {}


class RangeReader:
    """Like `read_range`, but keeps files and connections open until it is closed or collected.

    It is safe in threads and forks. Readers share no file, so a new one, a copy or a pickle sees a replaced file.
    """

    def __init__(self) -> None:
        self._owner = object()
        self._signed = PerProcess(_signed_ranges)
        weakref.finalize(self, _evict, 0, self._owner)

    def read(self, path: str, start: int, length: int) -> bytes:
        """`length` bytes of a file from the offset `start`, or fewer where it ends."""
        if opened := _open_files.get((self._owner, path)):
            with suppress(OSError):  # A stale handle recovers only by being opened again, as it is below.
                return read_at(opened.descriptor, start, length)
        if not is_url(path) and not in_archive(path):
            return retrying(lambda: self._open_and_read(path, start, length), "read", path)
        if is_url(path) and path.startswith("s3") and (data := self._signed.get().read(path, start, length)):
            return data
        return read_range(path, start, length)

    def read_cached(self, paths: Sequence[str], starts: Sequence[int], lengths: Sequence[int]) -> list[bytes | None]:
        """Each range whose file is open and readable, and None for those that `read` has to open or retry."""
        ranges: list[bytes | None] = [None] * len(paths)
        with suppress(OSError):
            for number, path in enumerate(paths):
                if opened := _open_files.get((self._owner, path)):
                    ranges[number] = read_at(opened.descriptor, starts[number], lengths[number])
        return ranges

    def _open_and_read(self, path: str, start: int, length: int) -> bytes:
        _open_files.pop((self._owner, path), None)
        opened = _open_files[self._owner, path] = _OpenFile(path)
        _evict(_MAX_FOR_A_READER, self._owner)
        _evict(_descriptor_budget())
        return read_at(opened.descriptor, start, length)

    def close(self) -> None:
        """Release the files and connections. A later read opens them again."""
        _evict(0, self._owner)
        self._signed.take()

    def __reduce__(self) -> tuple[type[RangeReader], tuple[()]]:
        return type(self), ()


def _evict(keep: int, owner: object = None) -> None:
    """Let go of all but the newest files of one owner, or of the process."""
    keys = [key for key in list(_open_files) if owner is None or key[0] is owner]
    for key in keys[: max(len(keys) - keep, 0)]:
        _open_files.pop(key, None)


def _descriptor_budget() -> int:
    """How many files may stay open: a quarter of the process's limit, which leaves the rest to the program."""
    if sys.platform == "win32":
        return _MAX_FOR_THE_PROCESS
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return _MAX_FOR_THE_PROCESS
    return min(limit // 4, _MAX_FOR_THE_PROCESS)


def _signed_ranges() -> SignedRanges:
    from .s3 import SignedRanges  # urllib3 comes with the "s3" extra.

    return SignedRanges(_descriptor_budget())
