"""The threads that load batches ahead, and the memory that they fill."""

from __future__ import annotations

import atexit
import math
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from .batch import Batch
from .patches import SharedPictures
from .randomness import Picks
from .rows import RowReader

_ALIGNMENT = 64  # TensorFlow borrows an array that is aligned like this, and copies any other.
_SMALL_BYTES = 1 << 16
_MAX_SPARE = 8
_IDLE_SECONDS = 1.0  # Longer than the pause between two epochs, which should not cost fresh memory.
_BLOCK_BYTES = 64 << 10  # Small enough to come from the heap, and not from a mapping of its own.
_HOLE_BYTES = 24 << 20
LOOK_AHEAD_BYTES = 256 << 20  # For each reader. One batch is loaded ahead even if it is larger.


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


class _Task:
    """Filling a span of a batch. A `Future` would take several times as long with the GIL."""

    def __init__(self, batch: Batch, span: range) -> None:
        self._batch, self._span = batch, span
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._batch.fill(self._span)
        except BaseException as error:
            self._error = error
        self._unfinished.release()

    def wait(self) -> BaseException | None:
        """What the task raised, once it has run."""
        with self._unfinished:
            return self._error


class _Threads:
    """Threads that fill spans of batches. Unlike a `ThreadPoolExecutor`, they take work after the main thread ends."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._started: list[threading.Thread] = []
        self._is_stopped = False
        _running.add(self)

    def fill(self, batch: Batch, span: range) -> _Task:
        task = _Task(batch, span)
        if self._is_stopped:  # The user's own `atexit` function may run after ours.
            task.run()
            return task
        if len(self._started) < self._count:
            self._started.append(threading.Thread(target=self._work, name="seqloader", daemon=True))
            self._started[-1].start()
        self._tasks.put(task)
        return task

    def stop(self) -> None:
        """Let them end after the work that they have been given. It takes no lock, so it is safe after a fork."""
        self._is_stopped = True
        for _ in self._started:
            self._tasks.put(None)

    def join(self) -> None:
        for thread in self._started:
            if thread is not threading.current_thread():
                thread.join()

    def _work(self) -> None:
        _kept_mapped = reserve_working_memory()
        while task := self._tasks.get():
            task.run()
            del task  # An idle thread holds no batch.


class _Job(NamedTuple):
    batch: Batch
    tasks: list[_Task]


# Keyed by all that decides a batch, so that look-ahead can be wasted but never wrong.
_Jobs = dict[tuple[RowReader, Picks], _Job]


class Prefetcher:
    """No task refers back to this object, so its threads end when it is collected."""

    def __init__(self, threads: int) -> None:
        self._count = threads
        self._threads = _Threads(threads)
        self._buffers, self._shared = BufferPool(), SharedPictures()
        self._lock = threading.Lock()
        self._ahead: dict[Hashable, _Jobs] = {}  # by who reads them
        _prefetchers.add(self)

    def load(self, reader: RowReader, picks: Picks, upcoming: Sequence[Picks], who: Hashable) -> Batch:
        """`upcoming` are the batches that `who` will probably ask for next."""
        with self._lock:
            ahead = self._ahead.pop(who, {})
            job = ahead.pop((reader, picks), None)
            for key in ahead.keys() - {(reader, later) for later in upcoming}:
                ahead.pop(key).batch.unwanted = True
            job = job or self._submit(reader, picks, self._count)
            self._look_ahead(ahead, reader, upcoming)
            if ahead:
                self._ahead[who] = ahead
            elif not self._ahead:
                self._buffers.release_unless_used_soon()
        try:
            for task in job.tasks:
                if (error := task.wait()) is not None:
                    raise error
        except BaseException:
            job.batch.unwanted = True
            self.discard(who)
            raise
        return job.batch

    def _look_ahead(self, ahead: _Jobs, reader: RowReader, upcoming: Sequence[Picks]) -> None:
        if not upcoming or not reader.specs:
            return
        # At native size it is an estimate, from the first sample.
        sample_bytes = sum(
            math.prod((*reader.view_axis(name), *spec.shape)) * spec.dtype.itemsize
            for name, spec in reader.specs.items()
        )
        affordable = LOOK_AHEAD_BYTES // max(sample_bytes * len(upcoming[0].rows), 1)
        upcoming = upcoming[: max(affordable, 1)]
        spans = math.ceil(self._count / len(upcoming))  # A batch is shared out if there are too few to go round.
        for picks in upcoming:
            if (reader, picks) not in ahead:
                ahead[reader, picks] = self._submit(reader, picks, spans)

    def _submit(self, reader: RowReader, picks: Picks, fewest_spans: int) -> _Job:
        batch = Batch(reader, picks, self._buffers.empty, self._shared)
        left = batch.start()
        step = math.ceil(len(picks.rows) / max(fewest_spans, math.ceil(len(picks.rows) / reader.run_length)))
        spans = [left[start : start + step] for start in range(0, len(left), step)] or [left]
        return _Job(batch, [self._threads.fill(batch, span) for span in spans])

    def discard(self, who: Hashable) -> None:
        """Drop what was loaded ahead for `who`."""
        with self._lock:
            for job in self._ahead.pop(who, {}).values():
                job.batch.unwanted = True
            if not self._ahead:
                self._shared.clear()
                self._buffers.release_unless_used_soon()

    def wait(self) -> None:
        """Until the batches that are being loaded ahead are there."""
        with self._lock:
            tasks = [task for jobs in self._ahead.values() for job in jobs.values() for task in job.tasks]
        for task in tasks:
            task.wait()

    def close(self) -> None:
        """End the threads, once they have filled what is being waited for. Another `load` starts new ones."""
        with self._lock:
            self.stop()
            stopped, self._threads = self._threads, _Threads(self._count)
        stopped.join()
        self._shared.clear()
        self._buffers.release()

    def stop(self) -> None:
        ahead, self._ahead = self._ahead, {}  # An unwanted batch stays unfinished, so nobody may get it.
        for jobs in list(ahead.values()):
            for job in list(jobs.values()):
                job.batch.unwanted = True
        self._threads.stop()

    __del__ = stop


_prefetchers: weakref.WeakSet[Prefetcher] = weakref.WeakSet()
_running: weakref.WeakSet[_Threads] = weakref.WeakSet()


@atexit.register
def _end_threads() -> None:
    """A daemon thread that is still in compiled code when the interpreter goes down can crash it."""
    for prefetcher in list(_prefetchers):
        prefetcher.stop()
    for threads in list(_running):
        threads.join()
