"""Any batch of any epoch, as a pure function."""

from __future__ import annotations

import copy
import hashlib
import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from .. import storage
from ..concurrency import PerProcess, usable_cores
from ..fields import Layout, Spec
from ..sources import Source
from .bad_rows import BadRows
from .batch import Batch
from .patches import SharedPictures
from .plan import Plan, Segment, make_plan, reordered
from .prefetch import BufferPool, Prefetcher
from .randomness import Picks
from .rows import RowReader, part_of
from .settings import Settings, refuse_conflicts

_MIN_LOOK_AHEAD = 3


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
