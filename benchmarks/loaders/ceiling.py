"""The ceiling: decoded pixels, copied from memory into recycled aligned batches on all cores."""

from __future__ import annotations

import math
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle

import keras
import numpy as np

from seqloader.images.preparing import scale_into  # Private, but the fastest way to floats that we know.

from ..workloads import BATCH_SIZE, CORES, Job, reference_pixels

_AHEAD = CORES + 2
_ALIGNMENT = 64  # TensorFlow takes such an array without a copy.


def _aligned(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


class Copying(keras.utils.Sequence):
    """Hands out random batches whatever the index, so it never guesses wrong."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.pixels = job, reference_pixels(job)
        self.orders = cycle(np.random.default_rng(0).permutation(job.order).reshape(-1, BATCH_SIZE).tolist())
        shapes = [(BATCH_SIZE, *pixels.shape[1:]) for pixels in self.pixels]
        dtypes = job.dtype, job.target_dtype
        self.buffers = cycle([tuple(map(_aligned, shapes, dtypes)) for _ in range(_AHEAD + 1)])
        self.pool = ThreadPoolExecutor(CORES)
        self.ahead: list[Future[tuple[np.ndarray, ...]]] = []

    def __len__(self) -> int:
        return self.job.rows // BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        while len(self.ahead) < _AHEAD:
            self.ahead.append(self.pool.submit(self._copy, next(self.orders), next(self.buffers)))
        return self.ahead.pop(0).result()

    def _copy(self, rows: list[int], batch: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        for pixels, out in zip(self.pixels, batch, strict=True):
            if out.dtype == np.uint8:
                pixels.take(rows, 0, out, "clip")
            else:
                for slot, row in enumerate(rows):
                    scale_into(out[slot], pixels[row])
        return batch
