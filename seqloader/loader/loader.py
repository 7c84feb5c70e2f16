"""Any batch of any epoch as a pure function, with the threads that work ahead and the memory that they fill."""

from __future__ import annotations

import atexit
import copy
import hashlib
import math
import operator
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import storage
from ..concurrency import PerProcess, usable_cores
from ..fields import Layout, Spec
from ..sources import Source
from .bad_rows import BadRows
from .batch import Batch
from .patches import SharedPictures
from .plan import Plan, Segment, make_plan, reordered
from .randomness import Picks
from .rows import RowReader, part_of
from .settings import Settings, refuse_conflicts

_ALIGNMENT = 64  # TensorFlow borrows an array that is aligned like this, and copies any other.
_SMALL_BYTES = 1 << 16
_MAX_SPARE = 8
_IDLE_SECONDS = 1.0  # Longer than the pause between two epochs, which should not cost fresh memory.
_BLOCK_BYTES = 64 << 10  # Small enough to come from the heap, and not from a mapping of its own.
_HOLE_BYTES = 24 << 20
LOOK_AHEAD_BYTES = 256 << 20  # For each reader. One batch is loaded ahead even if it is larger.

_Task = tuple[Batch, range, Future[None]]
_MIN_LOOK_AHEAD = 3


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


class _Threads:
    """Threads that fill spans of batches. Unlike a `ThreadPoolExecutor`, they take work after the main thread ends."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._started: list[threading.Thread] = []
        _running.add(self)

    def fill(self, batch: Batch, span: range) -> Future[None]:
        if len(self._started) < self._count:
            self._started.append(threading.Thread(target=self._work, name="seqloader", daemon=True))
            self._started[-1].start()
        done: Future[None] = Future()
        self._tasks.put((batch, span, done))
        return done

    def stop(self) -> None:
        """Let them end after the work that they have been given. It takes no lock, so it is safe after a fork."""
        for _ in self._started:
            self._tasks.put(None)

    def join(self) -> None:
        for thread in self._started:
            if thread is not threading.current_thread():
                thread.join()

    def _work(self) -> None:
        _kept_mapped = reserve_working_memory()
        while task := self._tasks.get():
            _run(*task)
            del task  # An idle thread holds no batch.


def _run(batch: Batch, span: range, done: Future[None]) -> None:
    try:
        batch.fill(span)
    except BaseException as error:
        done.set_exception(error)
    else:
        done.set_result(None)


class _Job(NamedTuple):
    batch: Batch
    spans: list[Future[None]]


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
            for span in job.spans:
                span.result()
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
        # A batch is shared out if there are too few to go round, or if it is several runs anyway.
        runs = math.ceil(len(upcoming[0].rows) / reader.run_length)
        spans = max(math.ceil(self._count / len(upcoming)), min(self._count, runs))
        for picks in upcoming:
            if (reader, picks) not in ahead:
                ahead[reader, picks] = self._submit(reader, picks, spans)

    def _submit(self, reader: RowReader, picks: Picks, count: int) -> _Job:
        batch = Batch(reader, picks, self._buffers.empty, self._shared)
        left = batch.start()
        step = math.ceil(len(picks.rows) / count)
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
            spans = [span for jobs in self._ahead.values() for job in jobs.values() for span in job.spans]
        wait(spans)

    def close(self) -> None:
        """End the threads, once they have filled what is being waited for. Another `load` starts new ones."""
        with self._lock:
            self.stop()
            stopped, self._threads, self._ahead = self._threads, _Threads(self._count), {}
        stopped.join()
        self._shared.clear()
        self._buffers.release()

    def stop(self) -> None:
        for jobs in list(self._ahead.values()):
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


class Loader:
    """Plans the epochs of some rows, and loads their batches. It holds no position, so loading moves nothing."""

    def __init__(self, source: Source, layout: Layout, settings: Settings) -> None:
        self.layout = layout
        self.bad_rows = BadRows(settings.max_bad_rows)
        self._use(source, settings, None)
        self._use_threads()

    def _use(self, source: Source, settings: Settings, earlier: RowReader | None) -> None:
        refuse_conflicts(source, self.layout, settings)
        self.source, self.settings, self.df = source, settings, source.df
        self._reader: RowReader = RowReader(source, self.layout, settings, earlier)
        self.tables, self.view_of, self.groups = self._reader.tables, self._reader.view_of, self._reader.groups
        self._digest: str | None = None
        self._last_loaded: tuple[Picks | None, list[int]] = None, []

    def _use_threads(self) -> None:
        self.threads = self.settings.threads or usable_cores()
        if self.source.remote and not self.settings.threads:
            self.threads = max(self.threads, storage.REQUESTS)
        self._prefetcher = PerProcess(partial(Prefetcher, self.threads))

    def with_rows(self, df: pd.DataFrame) -> Loader:
        """A loader of other rows, which shares this one's threads and bad rows. Classes keep their ids."""
        loader = copy.copy(self)
        loader._use(self.source.with_rows(df), self.settings, self._reader)
        return loader

    def with_settings(self, **changes: Any) -> Loader:
        """A loader of the same rows, with these attributes of its `Settings` changed."""
        loader = copy.copy(self)
        loader._use(self.source, replace(self.settings, **changes), self._reader)
        if loader.settings.threads != self.settings.threads:
            loader._use_threads()
        return loader

    def without_targets(self, **changes: Any) -> Loader:
        """As `with_settings`, for the inputs alone."""
        loader = copy.copy(self)
        loader.layout = self.layout.without_targets()
        source = self.source.only([field for field in self.source.fields if field.name in loader.layout.fields])
        loader._use(source, replace(self.settings, **changes), self._reader)
        return loader

    def __copy__(self) -> Loader:
        loader = object.__new__(Loader)
        vars(loader).update(vars(self))
        return loader

    def __getstate__(self) -> dict[str, Any]:
        self._prefetcher.get().wait()  # Pickling a Pillow image loads it, which a thread must not be doing too.
        return vars(self)

    @property
    def digest(self) -> str:
        """Tells this data from other data."""
        if self._digest is None:
            content = hashlib.sha256()
            for part in (*self.source.identity(), *(table.identity() for table in self.tables.values())):
                content.update(part)
            if groups := self._reader.groups:
                content.update(groups.identity())
            self._digest = content.hexdigest()[:16]
        return self._digest

    def plan(self, epoch: int, done: Sequence[Segment] = (), first_epoch: int = 0) -> Plan:
        """This rank's batches of the epoch, or of what `done` has left. The rows came into use in `first_epoch`."""
        return make_plan(self.settings, self.df, self._reader.groups, epoch, done, first_epoch)

    def reordered(self, plan: Plan, rows: Any) -> Plan:
        """The plan with an order that the user has set."""
        return reordered(self.settings, plan, rows, len(self.df))

    def load(self, plan: Plan, index: int, upcoming: Iterable[tuple[Plan, int]] = (), reader: Hashable = None) -> Batch:
        """One batch. Threads go on with the first few of `upcoming`, which `reader` will probably ask for next."""
        picks = plan.batch(checked_index(index, len(plan)))
        look_ahead = self.settings.look_ahead
        if look_ahead is None:
            look_ahead = max(_MIN_LOOK_AHEAD, math.ceil(2 * self.threads / self.settings.batch_size))
        ahead = [later.batch(number) for later, number in islice(upcoming, look_ahead)]
        batch = self._prefetcher.get().load(self._reader, picks, ahead, reader)
        if batch.replacements:
            self.bad_rows.record(sorted(batch.replacements), batch.displaced, len(self.df))
        self._last_loaded = picks, batch.rows
        return batch

    def rows(self, plan: Plan, index: int) -> pd.DataFrame:
        """The manifest rows of a batch, after any replacements. With views, they are those of view 0."""
        picks = plan.batch(checked_index(index, len(plan)))
        loaded, rows = self._last_loaded
        if loaded != picks:
            rows = list(picks.rows)
            if self.settings.replaces_bad_rows:
                rows = self.load(plan, index, reader="rows").rows
        if groups := self._reader.groups:
            rows = groups.views_of(picks._replace(rows=tuple(rows)))[:, 0].tolist()
        return self.df.iloc[rows]

    def specs(self, plan: Plan) -> dict[str, Spec]:
        """The shape and dtype of one value of every field, from the plan's first sample unless they are known."""
        if not self._reader.specs:
            Batch(self._reader, part_of(plan.batch(0), 0, 1), BufferPool().empty, SharedPictures()).start()
        return self._reader.specs

    def discard(self, reader: Hashable = None) -> None:
        """Drop what was loaded ahead for this reader."""
        self._prefetcher.get().discard(reader)

    def close(self) -> None:
        """End the threads and close the files. Loading again starts them anew."""
        self._prefetcher.get().close()
        self.source.close()


def checked_index(index: int, length: int) -> int:
    """The batch number, counted from the start."""
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"Batch {index} does not exist: this epoch has {length} batches.")
    return index % length
