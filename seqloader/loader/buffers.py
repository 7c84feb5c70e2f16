"""Memory for batches."""

from __future__ import annotations

import math
import weakref
from collections import deque

import numpy as np

_ALIGNMENT = 64  # TensorFlow borrows an array that is aligned like this, and copies any other.
_SMALL_BYTES = 1 << 16
_MOST_SPARE = 8


class BufferPool:
    """Aligned arrays whose memory is used again, but only once nothing refers to it.

    Fresh memory costs a page fault for every 4 KB, which takes longer than filling it from a cache.
    """

    def __init__(self) -> None:
        self._spare: dict[str, deque[np.ndarray]] = {}

    def empty(self, purpose: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        spare = self._spare.setdefault(purpose, deque(maxlen=_MOST_SPARE))
        try:
            memory = spare.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) < size + _ALIGNMENT:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        # Through a memoryview, so that every view of the batch keeps `root` alive rather than `memory`.
        root = np.frombuffer(memory.data[start : start + size], dtype)
        if size > _SMALL_BYTES:
            weakref.finalize(root, spare.append, memory).atexit = False
        return root.reshape(shape)
