"""Keeping a loader thread's working memory mapped.

When `fit` reads a Sequence, TensorFlow tells glibc to hand freed memory at the top of a heap back to the system at
once. Every decoded picture then costs hundreds of page faults, which halves the speed. A hole *below* a live block
is never handed back, so each thread makes itself one. That changes no setting of the process, and the hole takes
memory only as far as it is used.
"""

from __future__ import annotations

import threading

import numpy as np

_BLOCK_BYTES = 64 << 10  # Small enough to come from the heap, and not from a mapping of its own.
_HOLE_BYTES = 24 << 20
_lids = threading.local()


def reserve_working_memory() -> None:
    blocks = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_HOLE_BYTES // _BLOCK_BYTES)]
    _lids.block = max(blocks, key=lambda block: block.__array_interface__["data"][0])
