"""Reading from an open local file, within a limit."""

from __future__ import annotations

import os
import threading
from typing import IO

from ..errors import SeqloaderError

# Non-blocking, so that opening a named pipe by mistake does not hang.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)

_seeking = threading.Lock()


class TooLargeError(SeqloaderError):
    """The file is past the caller's limit. The message says by how much, and reads on from the path."""


def check_size(size: int, limit: int) -> None:
    """Raise `TooLargeError` if `size` is past `limit`."""
    if size > limit:
        raise TooLargeError(f"has {size:,} bytes, past the limit of {limit:,}")


def _seek_and_read(descriptor: int, length: int, start: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, length)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none.


def read_at(file: int | IO[bytes], start: int, length: int) -> bytes:
    """A range of an open file or descriptor, which threads and forks may share, or less where the file ends."""
    descriptor = file if isinstance(file, int) else file.fileno()
    data = _pread(descriptor, length, start)
    while len(data) < length and (more := _pread(descriptor, length - len(data), start + len(data))):
        data += more
    return data
