"""The threads that fill batches, ahead of time where the next ones are known."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from .batches import batch_bytes, new_batch
from .fill import Batch, Workspace
from .heap import reserve_working_memory
from .pipeline import Pipeline
from .plan import BatchPlan

LOOK_AHEAD_BYTES = 256 << 20  # For each reader. One batch is loaded ahead even if it is larger.


class _Job(NamedTuple):
    batch: Batch
    parts: list[Future[None]]

    def abandon(self) -> None:
        self.batch.unwanted = True
        for part in self.parts:
            part.cancel()


# Keyed by all that decides a batch, so that look-ahead can be wasted but never wrong.
_Jobs = dict[tuple[Pipeline, BatchPlan], _Job]


class Prefetcher:
    """No task refers back to this object, so its threads end when it is collected."""

    def __init__(self, threads: int, batch_size: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "seqloader", reserve_working_memory)
        self._workspace = Workspace.new(batch_size)
        self._lock = threading.Lock()
        self._ahead: dict[Hashable, _Jobs] = {}  # by reader

    def load(
        self, pipeline: Pipeline, plan: BatchPlan, upcoming: Sequence[BatchPlan], reader: Hashable = None
    ) -> Batch:
        """`upcoming` are the batches that this reader will probably ask for next."""
        with self._lock:
            ahead = self._ahead.pop(reader, {})
            job = ahead.pop((pipeline, plan), None)
            for key in ahead.keys() - {(pipeline, later) for later in upcoming}:
                ahead.pop(key).abandon()
            job = job or self._submit(pipeline, plan, self._threads)
            self._look_ahead(ahead, pipeline, upcoming)
            if ahead:
                self._ahead[reader] = ahead
            elif not self._ahead:
                self._workspace.buffers.release_unless_used_soon()
        try:
            for part in job.parts:
                part.result()
        except BaseException:
            job.abandon()
            self.discard(reader)
            raise
        return job.batch

    def _look_ahead(self, ahead: _Jobs, pipeline: Pipeline, upcoming: Sequence[BatchPlan]) -> None:
        if not upcoming:
            return
        affordable = LOOK_AHEAD_BYTES // max(batch_bytes(pipeline, upcoming[0]), 1)
        upcoming = upcoming[: max(affordable, 1)]
        # Whole batches are the cheapest unit of work, as long as there are enough to go round.
        parts = math.ceil(self._threads / len(upcoming))
        for plan in upcoming:
            if (pipeline, plan) not in ahead:
                ahead[pipeline, plan] = self._submit(pipeline, plan, parts)

    def _submit(self, pipeline: Pipeline, plan: BatchPlan, parts: int) -> _Job:
        batch = new_batch(pipeline, plan, self._workspace)
        slots = batch.start()
        step = math.ceil(len(plan.rows) / parts)
        spans = [slots[start : start + step] for start in range(0, len(slots), step)] or [slots]
        return _Job(batch, [self._pool.submit(batch.fill, span) for span in spans])

    def discard(self, reader: Hashable = None) -> None:
        """Drop what was loaded ahead for this reader."""
        with self._lock:
            for job in self._ahead.pop(reader, {}).values():
                job.abandon()
            if not self._ahead:
                self._workspace.pictures.clear()
                self._workspace.buffers.release_unless_used_soon()

    def wait(self) -> None:
        """Until the batches that are being loaded ahead are there."""
        with self._lock:
            parts = [part for jobs in self._ahead.values() for job in jobs.values() for part in job.parts]
        wait(parts)

    def close(self) -> None:
        for reader in list(self._ahead):
            self.discard(reader)
        self._pool.shutdown()
        self._workspace.pictures.clear()
        self._workspace.buffers.release()

    def __del__(self) -> None:
        for jobs in self._ahead.values():
            for job in jobs.values():
                job.batch.unwanted = True  # No cancel: it takes a lock, which a forked child may find held for ever.
