"""The current epoch of a sequence, and its batches."""

from __future__ import annotations

import math
import operator
from collections.abc import Generator, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from .. import storage
from ..concurrency import PerProcess, usable_cores
from ..errors import WarnOnce, require_count
from ..fields import Layout
from ..sources import Source
from .cursor import Cursor, Progress, Read
from .epoch import Epoch
from .fill import Batch
from .options import Options
from .pipeline import Pipeline
from .prefetch import Prefetcher
from .replace import BadRows

_MIN_LOOK_AHEAD = 3


class Loader:
    """Knows which epoch is the current one, and loads any batch of any epoch. Loading moves nothing."""

    def __init__(self, source: Source, layout: Layout, options: Options) -> None:
        self.layout, self.options, self.planner = layout, options, options.planner
        self.bad_rows = BadRows(options.max_bad_rows)
        self.warn_once = WarnOnce()
        self.moves = 0  # How often the user has set the position. A `fit` under way follows when it changes.
        self._last_loaded: tuple[object, list[int]] = None, []
        self.use_threads(options.threads or _default_threads(source))

        self.number = 0
        self.progress = Progress()
        self.pipeline = Pipeline(source, layout, options.recipe)
        self.newest_pipeline = self.pipeline  # Another one while an update waits.
        self._epoch: Epoch | None = self.plan_epoch(0)

    def __getstate__(self) -> dict[str, Any]:
        self._prefetcher.get().wait()  # Pickling a Pillow image loads it, which a thread must not be doing too.
        return vars(self)

    @property
    def source(self) -> Source:
        return self.pipeline.source

    @property
    def df(self) -> pd.DataFrame:
        return self.source.df

    def use_threads(self, threads: int) -> None:
        self.threads = threads
        if self.options.look_ahead is None:
            self.look_ahead = max(_MIN_LOOK_AHEAD, math.ceil(2 * threads / self.planner.batch_size))
        else:
            self.look_ahead = self.options.look_ahead
        self._prefetcher = PerProcess(partial(Prefetcher, threads, self.planner.batch_size))

    # Epochs

    @property
    def epoch(self) -> Epoch:
        epoch = self._epoch
        if epoch is None:
            epoch = self._epoch = self._plan(self.number, self.pipeline)
        return epoch

    @property
    def resumed(self) -> bool:
        """Whether a part of this epoch was trained before a state was loaded."""
        return bool(self.progress.resume_at or self.epoch.earlier or self.epoch.cut_steps)

    @property
    def update_waits(self) -> bool:
        return self.newest_pipeline is not self.pipeline

    def plan_epoch(self, number: int) -> Epoch:
        """Any epoch of the newest rows, without going there."""
        return self._plan(number, self.newest_pipeline)

    def _plan(self, number: int, pipeline: Pipeline) -> Epoch:
        if pipeline.first_epoch is None:
            pipeline.first_epoch = number
        elif pipeline is not self.pipeline:  # A waiting update can start earlier than a look ahead took it to.
            pipeline.first_epoch = min(pipeline.first_epoch, number)
        plan = self.planner.plan(pipeline.source.df, number, (), pipeline.gatherer.groups, pipeline.first_epoch)
        return Epoch(number, pipeline, plan, len(plan))

    def enter(self, epoch: Epoch, resume_at: int = 0) -> None:
        self.number, self.pipeline, self._epoch = epoch.number, epoch.pipeline, epoch
        self.progress = Progress(resume_at, resume_at)

    def move_to(self, epoch: Epoch, resume_at: int = 0) -> None:
        """Enter an epoch at the user's word, which overrides wherever a `fit` stands."""
        self._prefetcher.get().discard()
        self.enter(epoch, resume_at)
        self.moves += 1

    def set_epoch(self, number: int) -> None:
        self.move_to(self.plan_epoch(require_count("The epoch", number, 0)))

    def next_epoch(self) -> None:
        self.set_epoch(self.number + 1)

    def finish_epoch(self) -> None:
        """Go to the next epoch, but plan it only when it is needed: Keras's callbacks have yet to run."""
        self.number, self.pipeline, self._epoch = self.number + 1, self.newest_pipeline, None
        self.progress = Progress(provisional=True)

    def leave_spent_epoch(self) -> None:
        """Finish an epoch that another `fit` has used, or of which a loaded state has left nothing."""
        if self.progress.trained or self.progress.resume_at >= len(self.epoch.plan):
            self.finish_epoch()

    def settle_plan(self) -> None:
        """Training is about to start, so drop a plan that was made too early only because someone looked."""
        if self.progress.provisional and self._epoch is not None and self._epoch.plan.is_the_samplers:
            self._epoch = None
        self.progress.provisional = False
        self.apply_update()

    def update(self, df: pd.DataFrame) -> None:
        pipeline = self.newest_pipeline.with_rows(df)
        first_epoch = self.number
        if self.progress.started:
            first_epoch += 1
        self._plan(first_epoch, pipeline)  # Rows that cannot be planned fail now, and change nothing.
        pipeline.first_epoch = None  # That was a trial: a `fit` may have planned that epoch already.
        self.newest_pipeline = pipeline
        if not self.progress.started:
            self.apply_update()

    def apply_update(self) -> None:
        """Plan this epoch again from the rows of a waiting update, unless a reader is in the middle of it."""
        if self.update_waits and not (self.resumed or self.progress.trained or self.progress.loops):
            provisional = self.progress.provisional
            self.enter(self.plan_epoch(self.number))
            self.progress.provisional = provisional

    def set_rows(self, rows: Any) -> None:
        """Give this epoch another order. A `fit` keeps the pass that it has begun."""
        plan = self.planner.with_rows(self.epoch.plan, rows, len(self.df))
        self._epoch = replace(self.epoch, plan=plan, full_length=len(plan))
        self.progress.resume_at = self.progress.position = self.progress.finished_loops = 0

    def restart_with_rows(self, rows: Any) -> None:
        """Give this epoch another order, which every reader starts anew."""
        self.set_rows(rows)
        self.progress.trained = False
        self.moves += 1

    # Batches

    def load(self, read: Read) -> Batch:
        epoch, plan = read.epoch, read.epoch.plan
        index, upcoming = checked_index(read.index, len(plan)), read.upcoming
        if upcoming is None:
            upcoming = self._following(index, len(plan))
        ahead = [plan.batch(later) for later in upcoming[: self.look_ahead] if later < len(plan)]
        batch_plan = plan.batch(index)
        if not read.finished or read.parity is not None:
            batch_plan = replace(batch_plan, finished=read.finished, parity=read.parity)
        batch = self._prefetcher.get().load(epoch.pipeline, batch_plan, ahead, reader=read.reader)
        self.bad_rows.record(sorted(batch.replacements), len(epoch.pipeline.source.df))
        self._last_loaded = (epoch.pipeline, batch.plan), batch.rows
        return batch

    def _following(self, index: int, length: int) -> Sequence[int]:
        progress = self.progress
        in_order = index in (progress.last_index + 1, progress.resume_at)
        progress.last_index = index
        if in_order:
            return range(index + 1, length)
        return ()

    def rows(self, index: int, epoch: Epoch | None = None) -> pd.DataFrame:
        """The manifest rows of a batch, after any replacements."""
        epoch = epoch or self.epoch
        batch_plan = epoch.plan.batch(checked_index(index, len(epoch.plan)))
        key, rows = self._last_loaded
        if key != (epoch.pipeline, batch_plan):
            rows = list(batch_plan.rows)
            if self.options.recipe.on_bad_row.replace and self.planner.training:
                rows = self.load(Read(epoch, index, (), "look")).rows
        return epoch.pipeline.source.df.iloc[rows]

    def loop(self) -> Generator[Read, None, None]:
        """One pass over this epoch, or after a resume over the rest of it, with a cursor of its own."""
        if not self.planner.training:  # Nobody ends the epochs of a validation loop.
            self.apply_update()
        progress = self.progress
        cursor = Cursor(self.epoch, progress.resume_at, len(self.epoch.plan))
        depth = len(progress.loops)
        reader = ("loop", depth)  # A later loop takes over the look-ahead of one that was left.
        progress.started = True
        progress.loops.append(cursor)
        try:
            while cursor.position < cursor.stop:
                if self.number != cursor.epoch.number:
                    return  # The loop's own body has ended the epoch.
                cursor.position += 1
                yield Read(self.epoch, cursor.position - 1, range(cursor.position, cursor.stop), reader)
        finally:
            progress.loops.remove(cursor)
            progress.position = cursor.position
        if depth and progress.handed_out > 1:
            return  # It ran inside a loop that is under way, and only looked.
        progress.resume_at = 0
        progress.finished_loops += 1
        if progress.finished_loops > 1 and self.planner.training:
            self.warn_once(
                "repeat",
                "This pass had the same order, noise and transforms as the one before. "
                "Call seq.on_epoch_end() after each epoch of your loop.",
            )

    def discard_look_ahead(self, reader: Hashable) -> None:
        self._prefetcher.get().discard(reader=reader)

    def close(self) -> None:
        if prefetcher := self._prefetcher.take():
            prefetcher.close()
        self.source.close()


def checked_index(index: int, length: int) -> int:
    """The batch number, counted from the start."""
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"Batch {index} does not exist: this epoch has {length} batches.")
    return index % length


def _default_threads(source: Source) -> int:
    if source.remote:
        return max(usable_cores(), storage.REQUESTS)
    return usable_cores()
