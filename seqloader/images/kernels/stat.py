"""`stat` for many files in one call, which a cache needs for every picture of every epoch.

`os.stat` gives up the GIL for each file, and threads that read from a cache then spend their time handing it over.
"""

import ctypes
import os
import sys
from collections.abc import Sequence

import numpy as np
from numba import types

from .compile import Kernel, array_type

_HAS_STATX = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "statx")
# Unlike that of `stat`, the result of `statx` has one layout on every processor. These are places in its 64-bit words.
_STATX_WORDS, _SIZE, _CHANGED, _MODIFIED = 32, 5, 12, 14
_AT_FDCWD, _STATX_BASIC_STATS = -100, 0x7FF
_statx = types.ExternalFunction("statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp))


def _stat_each(paths: np.ndarray, status: np.ndarray, out: np.ndarray) -> None:
    start = 0
    for n in range(len(out)):
        if _statx(_AT_FDCWD, paths[start:].ctypes.data, 0, _STATX_BASIC_STATS, status.ctypes.data) == 0:
            out[n, 0], out[n, 1], out[n, 2] = status[_SIZE], status[_CHANGED], status[_CHANGED + 1]
            out[n, 3], out[n, 4] = status[_MODIFIED], status[_MODIFIED + 1]
        while paths[start]:
            start += 1
        start += 1


_STATUS, _VERSIONS = array_type(np.int64, 1, readonly=False), array_type(np.int64, 2, readonly=False)
_compiled = Kernel(_stat_each, array_type(np.uint8, 1), _STATUS, _VERSIONS, allocates=False)


def file_versions(paths: Sequence[str]) -> list[bytes]:
    """For each path, bytes that change with the file. They are empty for what is no local file, and off Linux."""
    joined = os.fsencode("\0".join(paths) + "\0")
    if not _HAS_STATX or joined.count(0) != len(paths):
        return [b""] * len(paths)
    versions, status = np.zeros(len(paths), "S40"), np.zeros(_STATX_WORDS, np.int64)
    _compiled(np.frombuffer(joined, np.uint8), status, np.ndarray((len(paths), 5), np.int64, versions))
    return versions.tolist()
