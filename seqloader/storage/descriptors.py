"""Reading from an open local file, within a limit."""

from __future__ import annotations

import os

from ..errors import SeqloaderError

# Non-blocking, so that opening a named pipe by mistake does not hang.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


class TooLargeError(SeqloaderError):
    """The file is past the caller's limit. The message says by how much, and reads on from the path."""


def check_size(size: int, limit: int) -> None:
    """Raise `TooLargeError` if `size` is past `limit`."""
    if size > limit:
        raise TooLargeError(f"has {size:,} bytes, past the limit of {limit:,}")


def read_descriptor(descriptor: int, start: int, length: int) -> bytes:
    """A range of a file that no other thread uses.

    Args:
        descriptor: The open file.
        start: The offset of the first byte.
        length: How many bytes to read. Fewer come back where the file ends.
    """
    if hasattr(os, "pread"):  # One system call, and so one wait for the GIL.
        data = os.pread(descriptor, length, start)
        if len(data) == length:
            return data
    os.lseek(descriptor, start, os.SEEK_SET)
    data = os.read(descriptor, length)
    while len(data) < length and (more := os.read(descriptor, length - len(data))):
        data += more
    return data
