"""Memory for batches, and for the work of a loader thread."""

import math
import threading
import weakref
from collections import deque

import numpy as np

_ALIGNMENT = 64  # TensorFlow borrows an array that is aligned like this, and copies any other.
_SMALL_BYTES = 1 << 16
_MAX_SPARE = 8
_IDLE_SECONDS = 1.0  # Longer than the pause between two epochs, which should not cost fresh memory.
_BLOCK_BYTES = 64 << 10  # Small enough to come from the heap, and not from a mapping of its own.
_HOLE_BYTES = 24 << 20


class BufferPool:
    """Aligned arrays whose memory is used again, but only once nothing refers to it.

    Fresh memory costs a page fault for every 4 KB, which takes longer than filling it from a cache.
    """

    def __init__(self) -> None:
        self._spare: dict[str, deque[np.ndarray]] = {}
        self._timer: threading.Timer | None = None

    def empty(self, purpose: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        self._cancel_release()
        size = math.prod(shape) * dtype.itemsize
        spare = self._spare.setdefault(purpose, deque(maxlen=_MAX_SPARE))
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
            weakref.finalize(root, _give_back, weakref.ref(spare), memory).atexit = False
        return root.reshape(shape)

    def release(self) -> None:
        """Free the spare memory, and that of the arrays in use once they are done with."""
        self._cancel_release()
        self._spare = {}

    def release_unless_used_soon(self) -> None:
        if self._spare and self._timer is None:
            self._timer = timer = threading.Timer(_IDLE_SECONDS, self.release)
            timer.daemon = True
            timer.start()

    def _cancel_release(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()


def _give_back(spare_ref: weakref.ref[deque[np.ndarray]], memory: np.ndarray) -> None:
    spare = spare_ref()
    if spare is not None:
        spare.append(memory)


def reserve_working_memory() -> np.ndarray:
    """Make a hole in this thread's heap. It stays mapped for as long as the block that is returned is kept.

    When `fit` reads a Sequence, TensorFlow tells glibc to hand freed memory at the top of a heap back to the system at
    once. Every decoded picture then costs hundreds of page faults, which halves the speed. A hole *below* a live block
    is never handed back. That changes no setting of the process, and the hole takes memory only as far as it is used.
    """
    blocks = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_HOLE_BYTES // _BLOCK_BYTES)]
    return max(blocks, key=lambda block: block.__array_interface__["data"][0])
