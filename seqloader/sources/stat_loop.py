"""`stat` for many files in one call, on Linux.

`os.stat` gives up the GIL for each file, and threads that ask for many then spend their time handing it over.
Importing this compiles the loop, or raises `ImportError` where the system has no `statx`.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence

import numpy as np
from numba import types

from ..images.kernels.caching import array_type, compile_loop

if sys.platform != "linux" or sys.byteorder != "little" or not hasattr(ctypes.CDLL(None), "statx"):
    raise ImportError("This system has no statx.")

# Unlike that of `stat`, the result of `statx` has one layout on every processor. These are places in its 64-bit words.
_STATX_WORDS, _SIZE, _CHANGED, _MODIFIED = 32, 5, 12, 14
_AT_FDCWD, _STATX_BASIC_STATS = -100, 0x7FF
_statx = types.ExternalFunction("statx", types.intc(types.intc, types.uintp, types.intc, types.uintc, types.uintp))


def _stat_each(paths: np.ndarray, out: np.ndarray) -> None:
    status, start = np.zeros(_STATX_WORDS, np.int64), 0
    for n in range(len(out)):
        if _statx(_AT_FDCWD, paths[start:].ctypes.data, 0, _STATX_BASIC_STATS, status.ctypes.data) == 0:
            out[n, 0] = status[_SIZE]
            out[n, 1] = status[_MODIFIED] * 1_000_000_000 + (status[_MODIFIED + 1] & 0xFFFFFFFF)
            out[n, 2] = status[_CHANGED] * 1_000_000_000 + (status[_CHANGED + 1] & 0xFFFFFFFF)
        else:
            out[n] = -1
        while paths[start]:
            start += 1
        start += 1


_compiled = compile_loop(_stat_each, array_type(np.uint8, 1), array_type(np.int64, 2, readonly=False))


def stat_files(paths: Sequence[bytes]) -> list[bytes]:
    """For each path three int64: its size and its times of modification and of change in nanoseconds, or else -1."""
    statuses = np.empty(len(paths), "V24")
    _compiled(np.frombuffer(b"\0".join(paths) + b"\0", np.uint8), np.ndarray((len(paths), 3), np.int64, statuses))
    return statuses.tolist()
