"""The epochs of a sequence, and the batches of the current one."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from .. import storage
from ..concurrency import PerProcess, usable_cores
from ..errors import WarnOnce, require_count
from ..fields import Layout
from ..samplers import class_column
from ..sources import Source
from .fill import Batch
from .options import Options
from .pipeline import Pipeline
from .plan import Plan, Segment
from .prefetch import Prefetcher
from .replace import BadRowPolicy, BadRows

_LEAST_LOOK_AHEAD = 3


@dataclass
class Epoch:
    number: int
    pipeline: Pipeline
    plan: Plan
    full_length: int  # the batches that it would have had without a resume
    earlier: tuple[Segment, ...] = ()  # what was trained of it at other world sizes
    cut_steps: int = 0  # batches that were trained before a resume, and have been cut from the plan
    resume_at: int = 0  # the batch at which iteration starts
    position: int = 0  # the batches of the plan that are done
    started: bool = False
    permuted: bool = False  # its batches are being read out of order
    prefetched: bool = False  # tf.data reads it, ahead of training
    full_passes: int = 0

    @property
    def resumed(self) -> bool:
        return bool(self.earlier or self.cut_steps or self.resume_at)

    def cut_to_remainder(self) -> None:
        """Make the plan start at the resume point, for a reader that always starts at batch 0."""
        self.plan = self.plan.without_first(self.resume_at)
        self.cut_steps += self.resume_at
        self.resume_at = self.position = 0


class Loader:
    epoch: Epoch

    def __init__(self, source: Source, layout: Layout, options: Options) -> None:
        self.layout, self.options, self.planner = layout, options, options.planner
        self.bad_rows = BadRows(options.max_bad_rows)
        self._last_index = -1
        self._last_loaded: tuple[object, list[int]] = None, []
        self._warn_once = WarnOnce()
        self.use_threads(options.threads or max(usable_cores(), storage.REQUESTS * source.remote))
        on_bad_row = BadRowPolicy(self.planner.training, options.replace_bad_rows, class_column(self.planner.sampler))
        self._pending: Pipeline | None = Pipeline(source, layout, options.transforms, on_bad_row)
        self.set_epoch(0)

    @property
    def source(self) -> Source:
        return self.epoch.pipeline.source

    @property
    def df(self) -> pd.DataFrame:
        return self.source.df

    @property
    def newest_pipeline(self) -> Pipeline:
        """That of a waiting update, or else the current one."""
        return self._pending or self.epoch.pipeline

    def use_threads(self, threads: int) -> None:
        enough = max(_LEAST_LOOK_AHEAD, -(-2 * threads // self.planner.batch_size))
        self.look_ahead = enough if self.options.look_ahead is None else self.options.look_ahead
        self._prefetcher = PerProcess(partial(Prefetcher, threads))

    def plan_epoch(self, number: int) -> Epoch:
        pipeline = self.newest_pipeline
        plan = self.planner.plan(pipeline.source.df, number)
        return Epoch(number, pipeline, plan, len(plan))

    def enter(self, epoch: Epoch) -> None:
        self.discard_look_ahead()
        self.epoch, self._last_index = epoch, -1
        if epoch.pipeline is self._pending:
            self._pending = None

    def set_epoch(self, number: int) -> None:
        self.enter(self.plan_epoch(require_count("The epoch", number, 0)))

    def next_epoch(self) -> None:
        self.set_epoch(self.epoch.number + 1)

    def update(self, df: pd.DataFrame) -> None:
        pipeline = self.newest_pipeline.with_rows(df)
        self.planner.plan(pipeline.source.df, self.epoch.number + self.epoch.started)  # Fails now, if at all.
        self._pending = pipeline
        if not self.epoch.started:
            self.apply_update()

    def apply_update(self) -> None:
        """Plan this epoch again from the rows of a waiting update. A resumed epoch must end first."""
        if self._pending and not self.epoch.resumed:
            self.set_epoch(self.epoch.number)

    def set_rows(self, rows: Any) -> None:
        plan = self.planner.with_rows(self.epoch.plan, rows, len(self.df))
        self.enter(replace(self.epoch, plan=plan, full_length=len(plan), resume_at=0, position=0, full_passes=0))

    def checked_index(self, index: int) -> int:
        index, length = operator.index(index), len(self.epoch.plan)
        if not -length <= index < length:
            raise IndexError(f"Batch {index} does not exist: this epoch has {length} batches.")
        return index % length

    def load(self, index: int, upcoming: Sequence[int] | None = None) -> Batch:
        """`upcoming` are the batches that will probably be asked for next; by default the following ones."""
        epoch, index = self.epoch, self.checked_index(index)
        plan = epoch.plan
        if upcoming is None:
            in_order = index in (self._last_index + 1, epoch.resume_at)
            upcoming = range(index + 1, len(plan)) if in_order else ()
        self._last_index = index
        ahead = [plan.batch(later) for later in upcoming[: self.look_ahead] if later < len(plan)]
        batch = self._prefetcher.get().load(epoch.pipeline, plan.batch(index), ahead)
        self.bad_rows.record(sorted(batch.replacements), len(epoch.pipeline.source.df))
        self._last_loaded = (epoch.pipeline, batch.order), batch.rows
        return batch

    def rows(self, index: int) -> pd.DataFrame:
        may_differ = self.options.replace_bad_rows and self.planner.training
        order = self.epoch.plan.batch(self.checked_index(index))
        key, rows = self._last_loaded
        if key != (self.epoch.pipeline, order):
            rows = self.load(index).rows if may_differ else list(order.rows)
        return self.df.iloc[rows]

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Batches that are read in this block do not count as handed out."""
        epoch, position, started = self.epoch, self.epoch.position, self.epoch.started
        try:
            yield
        finally:
            epoch.position, epoch.started = position, started

    def note_handed_out(self, index: int) -> None:
        self.epoch.started = True
        if index == self.epoch.position:
            self.epoch.position += 1

    def indices(self) -> Iterator[int]:
        """The batches of one pass in a loop."""
        epoch = self.epoch
        for index in range(epoch.resume_at, len(epoch.plan)):
            if self.epoch is not epoch and self.epoch.number != epoch.number:
                return  # The loop's own body has ended the epoch.
            self.epoch.position = index
            yield index
        epoch.resume_at = 0
        epoch.full_passes += 1
        if epoch.full_passes > 1 and self.planner.training:
            self._warn_once(
                "repeat",
                "This pass had the same order, noise and transforms as the one before. "
                "Call seq.on_epoch_end() after each epoch of your loop.",
            )

    def discard_look_ahead(self) -> None:
        self._prefetcher.get().discard()

    def close(self) -> None:
        if workers := self._prefetcher.take():
            workers.close()
        self.source.close()
