"""The methods and attributes of a hand-written Sequence. A subclass may override them, and sees its reader's epoch."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..concurrency import PerProcess
from ..errors import ConfigError, SampleError
from ..images.settings import Size
from ..loader import ONLY_IN_TRAINING, Loader, checked_index, parts_of
from ..loader.position import Epoch, Mover, Place, Position
from ..manifest import picture_cells, require_columns
from . import SEQUENCE_BASES

_CALL_SUPER = "Delete your __init__, or start it with super().__init__(df, batch_size, mode)."


class Read(NamedTuple):
    """One reader's request for a batch."""

    epoch: Epoch
    index: int  # type: ignore[assignment]
    upcoming: Sequence[int] = ()  # its next batches
    reader: str = "look"  # whose look-ahead that is


class Padding(NamedTuple):
    """Of one field's array in a batch at native size."""

    array: weakref.ref[np.ndarray]
    shape: tuple[int, ...]
    sizes: Sequence[Size]  # of its pictures without it


class _Thread(threading.local):
    """What one thread is in the middle of."""

    def __init__(self) -> None:
        self.read: Read | None = None
        self.trial: Position | None = None  # what a subclass's `on_epoch_end` moves
        self.paths_taken: list[int] = []  # from `Model_list` and `Wireframe_list`, during the read
        self.loaded: object = None  # the key of the last batch, to which these belong:
        self.spare_parts: dict[int, Any] = {}
        self.paddings: dict[str, Padding] = {}


class _Paths(list[str]):
    """Paths in manifest order, which note the rows that are taken from them while a batch is read."""

    def __init__(self, paths: Iterable[str], thread: PerProcess[_Thread]) -> None:
        super().__init__(paths)
        self._thread = thread

    def __getitem__(self, index: Any) -> Any:
        paths, thread = super().__getitem__(index), self._thread.get()
        if thread.read is not None:
            rows = range(len(self))[index]
            thread.paths_taken += rows if isinstance(rows, range) else [rows]
        return paths

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _provided(getter: Callable[[Any], Any]) -> Any:
    """A property that a hand-written `__init__` would set."""

    def refuse(sequence: Any, value: Any) -> None:
        name = type(sequence).__name__
        raise AttributeError(f"{name} sets self.{getter.__name__}, which its base class provides. {_CALL_SUPER}")

    return property(getter, refuse)


class HandWrittenSequence(*SEQUENCE_BASES):  # type: ignore[misc]
    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._own_position = Position(loader, Place(Epoch(loader, 0, 0, given_plan=loader.plan(0))))
        self._thread = PerProcess(_Thread)
        self._path_lists: dict[str, tuple[pd.DataFrame, list[str]]] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "_thread":
            raise ConfigError(f"{type(self).__name__} has not called the __init__ of its base class. {_CALL_SUPER}")
        return self.__getattribute__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_path_lists": {}}

    # What the calling thread sees

    @property
    def _position(self) -> Position:
        return self._thread.get().trial or self._own_position

    @property
    def _epoch(self) -> Epoch:
        """While a batch is read, the epoch of its reader, which may be ahead of the position."""
        return (self._thread.get().read or self._position).epoch

    @property
    def _loader(self) -> Loader:
        return self._epoch.loader

    @contextmanager
    def _seeing(self, read: Read | None, trial: Position | None = None) -> Iterator[_Thread]:
        thread = self._thread.get()
        outer = thread.read, thread.trial, thread.paths_taken
        thread.read, thread.trial, thread.paths_taken = read, trial or thread.trial, []
        try:
            yield thread
        finally:
            thread.read, thread.trial, thread.paths_taken = outer

    # Asking a subclass, without moving the position

    def _measure(self, epoch: Epoch) -> int:
        with self._seeing(Read(epoch, 0)):
            return self.num_batches or len(self)

    def _follow(self, epoch: Epoch, hook: Callable[[], None] | None = None, *, is_read: bool = True) -> Epoch:
        """The next epoch. A hook that only reshuffles `indexes` keeps its order, and gets new noise and transforms."""
        position, epoch = self._position, epoch.uncut()
        own = replace(epoch, given_plan=replace(epoch.plan, rows=epoch.plan.rows.copy()))
        loader = position.loader
        trial = Position(loader, Place(own, is_read=is_read))
        with self._seeing(None, trial):
            (hook or self.on_epoch_end)()
        if trial.loader is not loader:  # The hook has called `update`.
            position.loader = trial.loader
        if not is_read or trial.epoch.number != epoch.number:
            return trial.epoch
        following = trial.planned(epoch.number + 1)
        if trial.epoch.is_reordered and not trial.update_waits:
            return following.with_order(trial.epoch.plan.rows)
        return following

    def _serve(self, read: Read, get: Callable[[int], Any] | None = None) -> Any:
        with self._seeing(read) as thread:
            batch, taken = (get or self.__getitem__)(read.index), thread.paths_taken
            if taken and read.index < len(read.epoch.plan):
                sliced = list(range(len(self.df))[read.index * self.bsz :][: self.bsz])
                is_sliced = len(sliced) >= min(2, self.bsz) and taken[: len(sliced)] == sliced
                if is_sliced and list(read.epoch.plan.batch(read.index).rows) != sliced:
                    raise ConfigError(
                        "Model_list and Wireframe_list are in the manifest's order, so a slice of them holds other "
                        "rows than the rest of this batch. Take the paths of a batch from self.rows(index)."
                    )
            return batch

    # Batches

    def __len__(self) -> int:
        """Return the number of batches in this epoch."""
        return len(self._epoch.plan)

    def __getitem__(self, index: int) -> Any:
        """Return one batch of this epoch: `(inputs,)`, `(inputs, targets)` or `(inputs, targets, weights)`.

        With a `batch_transform`, the batch is what that function returns. Reading by index never moves the position.
        A negative index counts from the end.
        """
        index, loader = checked_index(index, len(self._epoch.plan)), self._loader
        count = len(set(loader.layout.roles.values()))
        try:
            if loader.settings.batch_transform:
                result = self._load(index)
                if not isinstance(result, tuple | list):
                    return self.get_batch_Models(index)
                count = len(result)
            getters = [self.get_batch_Models, self.get_batch_Wireframes][:count]
            return (*(get(index) for get in getters), *(self._part(index, part) for part in range(2, count)))
        finally:
            self._thread.get().spare_parts = {}

    def get_batch_Models(self, index: int) -> Any:
        """Return the inputs of that batch of this epoch. Override it to change what `fit` sees."""
        return self._part(index, 0)

    def get_batch_Wireframes(self, index: int) -> Any:
        """Return the targets of that batch of this epoch, or None. Override it to change what `fit` sees."""
        if "target" not in self._loader.layout.roles.values() and not self._loader.settings.batch_transform:
            return None
        return self._part(index, 1)

    def _part(self, index: int, part: int) -> Any:
        """Loading one part loads all. The others wait here, and are handed out once, so no two callers share one."""
        thread = self._thread.get()
        if part not in thread.spare_parts or thread.loaded != batch_key(self._epoch, index):
            self._load(index)
        return thread.spare_parts.pop(part, None)

    def _load(self, index: int) -> Any:
        thread, epoch = self._thread.get(), self._epoch
        read, plan = thread.read or Read(epoch, index), epoch.plan
        upcoming = ((plan, int(later)) for later in read.upcoming if later < len(plan))
        batch = epoch.loader.load(plan, index, upcoming, read.reader)
        if read.reader == "score" and batch.replacements:
            raise SampleError(batch.replacements[0].message.rstrip("."), ONLY_IN_TRAINING)
        thread.loaded, thread.spare_parts = batch_key(epoch, index), dict(enumerate(parts_of(batch.result)))
        thread.paddings = {
            name: Padding(weakref.ref(batch.arrays[name]), batch.arrays[name].shape, sizes)
            for name, sizes in batch.unpadded_sizes.items()
        }
        return batch.result

    def on_epoch_end(self) -> None:
        """Go on to the next epoch: in train mode, a new order, new noise and new transforms.

        `fit` and a new loop do so by themselves. They call an override once for each pass over the data.
        """
        self._position.jump(self._position.planned(self._position.epoch.number + 1))

    # Attributes

    @property
    def num_batches(self) -> int:
        """The length, as Keras asks for it."""
        return len(self)

    @property
    def workers(self) -> int:
        """Always 1, because Keras's own queue carries stale batches into the next epoch. Setting it sets threads."""
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        if count > 1:
            self._position.use_threads(count)

    @property
    def use_multiprocessing(self) -> bool:
        """Always False: decoding frees the GIL, and forked workers would repeat noise."""
        return False

    @use_multiprocessing.setter
    def use_multiprocessing(self, wanted: bool) -> None:
        pass

    @property
    def df(self) -> pd.DataFrame:
        """A copy of the manifest, made when it was passed. Assigning to it calls `update`."""
        return self._loader.df

    @df.setter
    def df(self, df: pd.DataFrame) -> None:
        self.update(df)

    @property
    def indexes(self) -> np.ndarray:
        """This epoch's row positions, in order. Assign to it, or shuffle it in place, to set another order."""
        place = self._position.place
        if place.step and place.mover is Mover.TRAINER and self._thread.get().read is None:
            return place.epoch.plan.rows.copy()  # Shuffling a pass that `fit` has begun would repeat rows.
        return self._epoch.plan.rows

    @indexes.setter
    def indexes(self, rows: Any) -> None:
        position = self._position
        position.jump(position.epoch.with_order(rows), is_read=position.place.is_read)

    @_provided
    def bsz(self) -> int:
        """The batch size."""
        return self._loader.settings.batch_size

    @_provided
    def mode(self) -> str:
        return self._loader.settings.mode

    @_provided
    def Model_list(self) -> list[str]:
        """The paths of the first input picture, in manifest order."""
        return self._paths("input", "Model")

    @_provided
    def Wireframe_list(self) -> list[str]:
        """The paths of the first target picture, in manifest order."""
        return self._paths("target", "Wireframe")

    def _paths(self, role: str, usual_column: str) -> list[str]:
        df, paths = self._path_lists.get(role, (None, []))
        if df is not self.df:
            source, roles = self._loader.source, self._loader.layout.roles
            pictures = (field for field in source.fields if field.name in source.settings)
            column = next((field.column for field in pictures if roles[field.name] == role), usual_column)
            require_columns(self.df, [column])
            paths = _Paths(picture_cells(self.df, column), self._thread)
            self._path_lists[role] = self.df, paths
        return paths


def batch_key(epoch: Epoch, index: int) -> object:
    """It holds the rows, since the user may shuffle an epoch in place."""
    return epoch, epoch.plan.batch(checked_index(index, len(epoch.plan)))
