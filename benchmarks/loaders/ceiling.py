"""The ceiling: decoded pixels, copied from memory into recycled aligned batches on all cores."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle

import keras
import numpy as np

from seqloader.images import kernels
from seqloader.images.scaling import scale_into
from seqloader.loader.buffers import BufferPool

from ..workloads import BATCH_SIZE, CORES, Job, reference_pixels

kernels.load()  # The fastest way to floats that we know.


class Copying(keras.utils.Sequence):
    """Hands out random batches whatever the index, so it never guesses wrong."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.pixels = job, reference_pixels(job)
        self.orders = cycle(np.random.default_rng(0).permutation(job.order).reshape(-1, BATCH_SIZE).tolist())
        self.buffers, self.pool = BufferPool(), ThreadPoolExecutor(CORES)
        self.ahead: list[Future[tuple[np.ndarray, ...]]] = []

    def __len__(self) -> int:
        return self.job.rows // BATCH_SIZE

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        while len(self.ahead) < CORES + 2:
            self.ahead.append(self.pool.submit(self._copy, next(self.orders)))
        return self.ahead.pop(0).result()

    def _copy(self, rows: list[int]) -> tuple[np.ndarray, ...]:
        dtypes = self.job.dtype, self.job.target_dtype
        batch = []
        for name, pixels, dtype in zip("xy", self.pixels, dtypes, strict=True):
            batch.append(out := self.buffers.empty(name, (BATCH_SIZE, *pixels.shape[1:]), np.dtype(dtype)))
            if dtype == "uint8":
                pixels.take(rows, 0, out, "clip")
            else:
                for slot, row in enumerate(rows):
                    scale_into(out[slot], pixels[row])
        return tuple(batch)
