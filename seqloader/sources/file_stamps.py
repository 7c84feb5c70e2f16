"""Telling quickly which local files are unchanged, which a cache asks for every row of every epoch."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from .. import storage
from ..images import kernels
from .base import Stamp

_MAX_REMEMBERED = 250_000  # for each field; one takes about 500 bytes
_STATUS = struct.Struct("=3Q")


class _Seen(NamedTuple):
    path: bytes
    status: bytes
    stamp: Stamp | None


_UNSEEN = _Seen(b"", b"", None)


class FileStamps:
    """The stamps that the rows of one field last had."""

    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}

    def current(self, rows: Sequence[int]) -> list[Stamp | None]:
        """None for a row that is new, or whose file has changed."""
        seen = [self._seen.get(row, _UNSEEN) for row in rows]
        statuses = _fastest_stat()([last.path for last in seen])
        return [last.stamp if last.status == status else None for last, status in zip(seen, statuses, strict=True)]

    def remember(self, row: int, cell: Any, stamp: Stamp) -> None:
        is_local_file = isinstance(cell, str) and not storage.is_url(cell) and not storage.in_archive(cell)
        if is_local_file and (row in self._seen or len(self._seen) < _MAX_REMEMBERED):
            info: Any = stamp[1]
            self._seen[row] = _Seen(os.fsencode(cell), _status(info.size, *info.version), stamp)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def _status(size: int, modified: int, changed: int) -> bytes:
    """As `stat_files` gives it. One object is quicker to compare than three."""
    return _STATUS.pack(size % 2**64, modified % 2**64, changed % 2**64)


@cache
def _fastest_stat() -> Callable[[Sequence[bytes]], list[bytes]]:
    if kernels.loops:
        with suppress(ImportError):
            from .stat_loop import stat_files

            return stat_files
    return _stat_one_by_one


def _stat_one_by_one(paths: Sequence[bytes]) -> list[bytes]:
    statuses = []
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            statuses.append(_status(-1, -1, -1))
        else:
            statuses.append(_status(status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return statuses
