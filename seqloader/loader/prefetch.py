"""The threads that fill batches, ahead of time where the next ones are known."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from .buffers import BufferPool
from .fill import Batch, Pipeline
from .heap import reserve_working_memory
from .plan import BatchPlan


class _Job(NamedTuple):
    batch: Batch
    parts: list[Future[None]]

    def abandon(self) -> None:
        self.batch.unwanted = True
        for part in self.parts:
            part.cancel()


class Prefetcher:
    """No task refers back to this object, so its threads end when it is collected."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "seqloader", reserve_working_memory)
        self._buffers = BufferPool()
        self._lock = threading.Lock()
        # Keyed by all that decides a batch, so that look-ahead can be wasted but never wrong.
        self._ahead: dict[tuple[Pipeline, BatchPlan], _Job] = {}

    def load(self, pipeline: Pipeline, order: BatchPlan, upcoming: Sequence[BatchPlan]) -> Batch:
        with self._lock:
            job = self._ahead.pop((pipeline, order), None)
            wanted = [(pipeline, later) for later in upcoming]
            for key in self._ahead.keys() - wanted:
                self._ahead.pop(key).abandon()
            job = job or self._submit(pipeline, order, self._threads)
            for key in wanted:
                if key not in self._ahead:
                    # Whole batches are the cheapest unit of work, as long as there are enough to go round.
                    self._ahead[key] = self._submit(*key, -(-self._threads // len(wanted)))
        try:
            for part in job.parts:
                part.result()
        except BaseException:
            job.abandon()
            self.discard()
            raise
        return job.batch

    def _submit(self, pipeline: Pipeline, order: BatchPlan, parts: int) -> _Job:
        batch, size = pipeline.start(order, self._buffers), len(order.rows)
        step = -(-size // parts)
        spans = (range(start, min(start + step, size)) for start in range(0, size, step))
        return _Job(batch, [self._pool.submit(pipeline.fill, batch, span) for span in spans])

    def discard(self) -> None:
        with self._lock:
            while self._ahead:
                self._ahead.popitem()[1].abandon()

    def close(self) -> None:
        self.discard()
        self._pool.shutdown()

    def __del__(self) -> None:
        for job in self._ahead.values():
            job.batch.unwanted = True  # No cancel: it takes a lock, which a forked child may find held for ever.
