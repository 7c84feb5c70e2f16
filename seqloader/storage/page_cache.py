"""Reading what the page cache holds without giving up the GIL.

Such a read takes microseconds, but under `fit` getting the GIL back takes far longer: a fifth of the speed of
shards. Linux can refuse a read that would have to wait, so holding the GIL never stalls other threads.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from functools import partial
from typing import Any

import numpy as np

_RWF_NOWAIT = 8  # conda's builds of Python leave it out of `os`.
_MAX_BYTES = 512 << 10


def _find_preadv2() -> Any:
    if sys.platform != "linux" or ctypes.sizeof(ctypes.c_long) != 8:
        return None
    function = getattr(ctypes.PyDLL(None), "preadv2", None)
    if function is not None:
        function.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_long, ctypes.c_int
        function.restype = ctypes.c_ssize_t
    return function


class _Scratch(threading.local):
    def __init__(self) -> None:
        memory = np.empty(_MAX_BYTES, np.uint8)
        self.view = memory.data
        # Takes a length, and gives the `struct iovec` for that much of the memory.
        self.iovec = partial(struct.Struct("PN").pack, memory.ctypes.data)


_preadv2 = _find_preadv2()
_scratch = _Scratch()


def read_if_cached(descriptor: int, start: int, length: int) -> bytes | None:
    """The whole range, or None if reading it would have to wait.

    Args:
        descriptor: An open local file.
        start: The offset of the first byte.
        length: How many bytes to read.
    """
    if _preadv2 is None or not 0 < length <= _MAX_BYTES:
        return None
    if _preadv2(descriptor, _scratch.iovec(length), 1, start, _RWF_NOWAIT) != length:
        return None
    return _scratch.view[:length].tobytes()
