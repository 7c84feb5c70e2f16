"""Many small reads from a few large files."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from ..concurrency import PerProcess
from .open_files import OpenFiles
from .page_cache import read_if_cached
from .paths import is_url
from .reading import in_archive, read_range
from .retry import retrying
from .signed import SignedRanges

_SEEK_LOCK = threading.Lock()


def read_at(file: IO[bytes], start: int, length: int) -> bytes:
    """A range of an open file, which threads and forks may share.

    Args:
        file: A binary file on a local disk.
        start: The offset of the first byte.
        length: How many bytes to read. Fewer come back where the file ends.
    """
    if not hasattr(os, "pread"):
        with _SEEK_LOCK:
            file.seek(start)
            return file.read(length)
    data = read_if_cached(file.fileno(), start, length)
    if data is not None:
        return data
    data = b""
    while len(data) < length:
        more = os.pread(file.fileno(), length - len(data), start + len(data))
        if not more:
            break
        data += more
    return data


class RangeReader:
    """Like `read_range`, but keeps files and connections open between reads.

    Their number is bounded for the whole process. A reader is safe in threads and forks, and can be pickled.
    """

    def __init__(self) -> None:
        self._files = OpenFiles()
        self._signed = PerProcess(SignedRanges)

    def read(self, path: str, start: int, length: int) -> bytes:
        """One range, with retries.

        Args:
            path: A local path or a URL.
            start: The offset of the first byte.
            length: How many bytes to read. Fewer come back where the file ends.
        """
        opened = self._files.get(path)
        if opened is not None:
            with suppress(OSError):  # A stale handle recovers only by being opened again, as it is below.
                return read_at(opened.file, start, length)
        if in_archive(path):
            return read_range(path, start, length)
        if not is_url(path):
            return retrying(lambda: self._open_and_read(path, start, length), "read", path)
        data = self._signed.get().read(path, start, length)
        if data is None:
            data = read_range(path, start, length)
        return data

    def read_cached(self, paths: Sequence[str], starts: Sequence[int], lengths: Sequence[int]) -> list[bytes | None]:
        """Each range whose file is open and whose bytes are in the page cache, and None for the others.

        Args:
            paths: The file of each range.
            starts: The offset of each range.
            lengths: The length of each range.
        """
        # `opened` keeps each file open if another thread evicts it.
        opened = {path: self._files.get(path) for path in set(paths)}
        descriptors = {path: each.file.fileno() for path, each in opened.items() if each is not None}
        ranges: list[bytes | None] = [None] * len(paths)
        for number, path in enumerate(paths):
            if path in descriptors:
                ranges[number] = read_if_cached(descriptors[path], starts[number], lengths[number])
        return ranges

    def _open_and_read(self, path: str, start: int, length: int) -> bytes:
        opened = self._files.open(path)  # The name keeps the file open if another thread evicts it.
        return read_at(opened.file, start, length)

    def close(self) -> None:
        """Release the files and connections. A later read opens them again."""
        self._files.close()
        self._signed.take()
