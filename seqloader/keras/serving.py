"""The part of a sequence that Keras, loops and subclasses call: the protocol and members of a hand-written Sequence.

A subclass may override `__getitem__`, `__len__`, `on_epoch_end` and the rest. Each is wrapped, so that we see a call
before the override does, and the override sees the epoch and the batch of whoever is reading.
"""

from __future__ import annotations

import inspect
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd

from ..concurrency import PerProcess
from ..errors import ConfigError, SampleError
from ..loader import ONLY_IN_TRAINING, Loader, checked_index, parts_of
from ..loader.plan import Plan
from ..loader.position import Epoch, Mover, Place, Position
from ..manifest import picture_cells, require_columns
from ..predictions import Predictions
from .caller import SEQUENCE_BASES, Caller, find_caller
from .fit import new_reader
from .own_step import Padding
from .readers import Read, Reader, begin_pass_by_index, follow_initial_epoch, refuse_predict

_CALL_SUPER = "Delete your __init__, or start it with super().__init__(df, batch_size, mode)."


class _Thread(threading.local):
    """What one thread is in the middle of."""

    def __init__(self) -> None:
        self.read: Read | None = None
        self.trial: Position | None = None  # what a subclass's `on_epoch_end` moves
        self.paths_taken: list[int] = []  # from `Model_list` and `Wireframe_list`, during the read
        self.paddings: dict[str, Padding] = {}  # of the batch that was loaded last
        self.spare_key: object = None
        self.spare_parts: dict[int, Any] = {}


class _Readers:
    """Those that one process has met."""

    def __init__(self) -> None:
        self.by_adapter: weakref.WeakKeyDictionary[Any, Reader] = weakref.WeakKeyDictionary()
        self.torch_iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_index = -1
        self.backed_up: tuple[int | None, int, Place] | None = None  # the round, the jumps and the place at its start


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


def _route_read(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def routed(self: ServingSequence, index: int, *arguments: Any, **keywords: Any) -> Any:
        if self._thread.get().read is not None:
            return method(self, index, *arguments, **keywords)
        caller = find_caller()
        read = self._read_for(caller, operator.index(index))
        result = self._serve(read, lambda index: method(self, index, *arguments, **keywords))
        if caller.adapter is None or self._thread.get().trial is not None:
            return result
        return self._reader(caller).for_step(result, self._thread.get().paddings)

    return routed


def _route_length(method: Callable[[Any], Any], *, is_len: bool) -> Callable[[Any], Any]:
    @wraps(method)
    def routed(self: ServingSequence) -> Any:
        thread = self._thread.get()
        if thread.read is None and thread.trial is None:
            caller = find_caller()
            if caller.adapter is None:
                self._follow_dataloader(caller)
            elif not is_len or caller.is_legacy or caller.dataset is not self:  # Keras 3 itself asks `num_batches`.
                return self._reader(caller).length(caller)
        return method(self)

    return routed


def _route_epoch_end(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def routed(self: ServingSequence, *arguments: Any, **keywords: Any) -> None:
        if self._thread.get().trial is not None:
            return method(self, *arguments, **keywords)
        caller, position = find_caller(), self._position
        place = position.place
        if caller.adapter is not None and not caller.in_pass:
            self._reader(caller).end(caller)
        elif not (caller.callback and place.mover is Mover.TRAINER and not (place.step or place.is_read)):
            # A hand-written `__init__` often calls its hook for the first order, which ends nothing.
            is_read = place.is_read or place.step > 0
            position.jump(self._follow(place.epoch, lambda: method(self, *arguments, **keywords), is_read=is_read))

    return routed


def _doubt_if_read_ahead() -> str | None:
    caller = find_caller()
    if not (caller.by_tf_data or (caller.method and not caller.callback)):
        return None
    return (
        "Keras and tf.data read a generator or to_tf_dataset() ahead of training, so a state cannot tell which batches "
        "were trained. Pass the sequence itself to fit or to your loop, or take the state after seq.on_epoch_end()."
    )


class ServingSequence(*SEQUENCE_BASES):  # type: ignore[misc]
    """Answers each call for the reader that makes it, from the epoch that this reader is in."""

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._own_position = Position(loader, Place(Epoch(loader, 0, 0, given_plan=loader.plan(0))))
        self._thread, self._readers = PerProcess(_Thread), PerProcess(_Readers)
        self._path_lists: dict[str, tuple[pd.DataFrame, list[str]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("__getitem__", "get_batch_Models", "get_batch_Wireframes"):
            setattr(cls, name, _route_read(getattr(cls, name)))
        cls.__len__ = _route_length(cls.__len__, is_len=True)  # type: ignore[method-assign]
        cls.on_epoch_end = _route_epoch_end(cls.on_epoch_end)  # type: ignore[method-assign]
        length: Any = cls.num_batches
        if isinstance(length, property) and length.fget:
            cls.num_batches = length.getter(_route_length(length.fget, is_len=False))  # type: ignore[method-assign, assignment]

    def __getattr__(self, name: str) -> Any:
        if name == "_thread":
            raise ConfigError(f"{type(self).__name__} has not called the __init__ of its base class. {_CALL_SUPER}")
        return self.__getattribute__(name)

    # What the calling thread sees

    @property
    def _position(self) -> Position:
        return self._thread.get().trial or self._own_position

    @property
    def _epoch(self) -> Epoch:
        """While a batch is read, the epoch of its reader, which may be ahead of the position."""
        read = self._thread.get().read
        if read is None:
            return self._position.epoch
        return read.epoch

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

    def _measure(self, epoch: Epoch) -> int:
        """The length of that epoch, which a subclass may define."""
        with self._seeing(Read(epoch, 0)):
            return self.num_batches or len(self)

    def _follow(self, epoch: Epoch, hook: Callable[[], None] | None = None, *, is_read: bool = True) -> Epoch:
        """The epoch after that one, as `on_epoch_end` makes it. The position stays where it is.

        A hook that only reshuffles `indexes` keeps its order, and still gets new noise and transforms.
        """
        position, epoch = self._position, epoch.uncut()
        own = replace(epoch, given_plan=replace(epoch.plan, rows=epoch.plan.rows.copy()))
        loader = position.loader
        trial = Position(loader, Place(own, is_read=is_read))
        with self._seeing(None, trial):
            if hook:
                hook()
            else:
                type(self).on_epoch_end(self)
        if trial.loader is not loader:  # The hook has called `update`.
            position.loader = trial.loader
        if not is_read or trial.epoch.number != epoch.number:
            return trial.epoch
        following = trial.planned(epoch.number + 1)
        if trial.epoch.is_reordered and not trial.update_waits:
            return following.with_order(trial.epoch.plan.rows)
        return following

    def _epoch_after(self, passes: int) -> Epoch:
        epoch = self._position.epoch
        for _ in range(passes):
            epoch = self._follow(epoch)
        return epoch

    # Readers

    def _reader(self, caller: Caller) -> Reader:
        readers = self._readers.get().by_adapter
        reader = readers.get(caller.adapter)
        if reader is None:
            reader = readers[caller.adapter] = new_reader(self, caller)
            reader.open()
        return reader

    def _follow_dataloader(self, caller: Caller) -> None:
        started = self._readers.get().torch_iterators
        if caller.torch_iterator is not None and caller.torch_iterator not in started and not caller.callback:
            started.add(caller.torch_iterator)
            begin_pass_by_index(self, "A DataLoader", caller)

    def _read_for(self, caller: Caller, index: int) -> Read:
        position = self._position
        if index < 0 and -index <= (length := self._measure(position.epoch)):
            index += length
        if caller.adapter is not None and self._thread.get().trial is None:
            return self._reader(caller).read(caller, index)
        if not caller.callback:
            self._follow_dataloader(caller)
            is_spent = position.place.mover is Mover.LOOP
            if caller.wrapper_step == 0 and is_spent and position.loader.settings.training:
                position.start(Mover.LOOP, self._measure, self._follow)
            elif caller.wrapper_step == 1 and not is_spent:  # Its first batch may have been a look.
                begin_pass_by_index(self, "A loop over a wrapper", caller)
            position.note_read()
        return self._read_by_index(index)

    def _read_by_index(self, index: int) -> Read:
        """It loads ahead only while the reads come in order."""
        readers, epoch = self._readers.get(), self._position.epoch
        upcoming: range = range(0)
        if index in (0, readers.last_index, readers.last_index + 1):
            upcoming = range(index + 1, len(epoch.plan))
        readers.last_index = index
        return Read(epoch, index, upcoming, "index")

    def _serve(self, read: Read, get: Callable[[int], Any] | None = None) -> Any:
        with self._seeing(read) as thread:
            result = (get or self.__getitem__)(read.index)
            if thread.paths_taken:
                self._refuse_other_rows(read, thread.paths_taken)
            return result

    def _look(self, epoch: Epoch, index: int) -> Any:
        """A batch, as a subclass gives it, that counts for nothing."""
        return self._serve(Read(epoch, index))

    def _refuse_other_rows(self, read: Read, taken: list[int]) -> None:
        plan, start = read.epoch.plan, read.index * self.bsz
        sliced = list(range(start, min(start + self.bsz, len(read.epoch.loader.df))))
        if read.index >= len(plan) or len(sliced) < min(2, self.bsz) or taken[: len(sliced)] != sliced:
            return
        if list(plan.batch(read.index).rows) != sliced:
            raise ConfigError(
                "Model_list and Wireframe_list are in the manifest's order, so a slice of them holds other rows than "
                "the rest of this batch. Take the paths of a batch from self.rows(index)."
            )

    # Batches

    def __len__(self) -> int:
        """Return the number of batches in this epoch."""
        return len(self._epoch.plan)

    def __getitem__(self, index: int) -> Any:
        """Return one batch of this epoch: `(inputs,)`, `(inputs, targets)` or `(inputs, targets, weights)`.

        With a `batch_transform`, the batch is what that function returns. Reading by index never moves the position.

        Args:
            index: The batch's number, from 0. A negative one counts from the end.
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

    def __iter__(self) -> Iterator[Any]:
        """Yield the batches of an epoch. In train mode each new loop is the next one, or the rest of a loaded state's.

        A loop moves nothing if it is dropped after one batch, or runs inside another loop or a callback.
        """
        caller = find_caller()
        is_look = bool(caller.callback)
        if not is_look:
            refuse_predict(self._loader.settings, caller)
            if inspect.isgenerator(caller.variables.get("x")) and "epoch" not in caller.variables:  # Keras's first peek
                follow_initial_epoch(self, caller, caller.variables.get("steps_per_epoch"))
        del caller  # It holds the frame of `fit`.
        if is_look or self._thread.get().read is not None:
            epoch = self._epoch
            for index in range(length := self._measure(epoch)):
                yield self._serve(Read(epoch, index, range(index + 1, length), "inner loop"))
            return

        reader = "inner loop" if self._position.in_loop else "loop"
        with closing(self._position.loop(self._measure, self._follow, _doubt_if_read_ahead)) as places:
            for epoch, step, *_ in places:
                yield self._serve(Read(epoch, step - 1, range(step, len(epoch.plan)), reader))

    def get_batch_Models(self, index: int) -> Any:
        """Return the inputs of a batch. Override it to change what `fit` sees.

        Args:
            index: The batch's number in the current epoch, from 0.
        """
        return self._part(index, 0)

    def get_batch_Wireframes(self, index: int) -> Any:
        """Return the targets of a batch, or None if there are none. Override it to change what `fit` sees.

        Args:
            index: The batch's number in the current epoch, from 0.
        """
        if "target" not in self._loader.layout.roles.values() and not self._loader.settings.batch_transform:
            return None
        return self._part(index, 1)

    def _part(self, index: int, part: int) -> Any:
        """Loading one part loads all. The others wait here, and are handed out once, so no two callers share one."""
        thread = self._thread.get()
        if part not in thread.spare_parts or self._batch_key(index) != thread.spare_key:
            self._load(index)
        return thread.spare_parts.pop(part, None)

    def _batch_key(self, index: int) -> tuple[Epoch, int, tuple[int, ...]]:
        epoch = self._epoch
        index = checked_index(index, len(epoch.plan))
        return epoch, index, epoch.plan.batch(index).rows

    def _load(self, index: int) -> Any:
        thread = self._thread.get()
        key = epoch, index, _ = self._batch_key(index)
        read, plan = thread.read or Read(epoch, index), epoch.plan
        upcoming = ((plan, int(later)) for later in read.upcoming if later < len(plan))
        batch = epoch.loader.load(plan, index, upcoming, read.reader)
        if read.reader == "score" and batch.replacements:
            raise SampleError(batch.replacements[0].message.rstrip("."), ONLY_IN_TRAINING)
        thread.spare_key, thread.spare_parts = key, dict(enumerate(parts_of(batch.result)))
        thread.paddings = {
            name: Padding(batch.arrays[name].shape, sizes) for name, sizes in batch.unpadded_sizes.items()
        }
        return batch.result

    def _predictions(
        self, model: Any, tile: Any = None, overlap: int = 32, rows: Sequence[int] | None = None
    ) -> Predictions:
        overridden = self._overridden if self._overrides_inputs() else None
        return Predictions(self._predicting_loader(), model, tile, overlap, rows, overridden)

    def _predicting_loader(self) -> Loader:
        """Only in train mode does an update wait for the next epoch."""
        if self._loader.settings.training:
            return self._loader
        return self._position.loader

    @classmethod
    def _overrides_inputs(cls) -> bool:
        names = ("__getitem__", "get_batch_Models")
        return any(inspect.unwrap(getattr(cls, name)) is not getattr(ServingSequence, name) for name in names)

    def _overridden(self, loader: Loader, plan: Plan, index: int) -> Any:
        epoch = Epoch(loader, 0, 0, given_plan=plan)
        batch = self._look(epoch, index)
        if self._thread.get().spare_key != (epoch, index, plan.batch(index).rows):
            raise ConfigError(
                f"{type(self).__name__} overrides __getitem__ or get_batch_Models without taking that batch from "
                "super(), so its rows are unknown. Build on super(), or use model.predict(sequence)."
            )
        return batch

    # Epochs

    def on_epoch_begin(self) -> None:
        """Keras calls this before each of its epochs. Your own loop need not."""
        caller = find_caller()
        if caller.adapter is not None and not caller.in_pass:
            self._reader(caller).begin(caller)
        else:
            self._position.apply_update()
            self._position.note_read()

    def on_epoch_end(self) -> None:
        """Go on to the next epoch: in train mode, a new order, new noise and new transforms.

        `fit` and a new loop do so by themselves. They call an override once for each pass over the data.
        """
        self._position.jump(self._position.planned(self._position.epoch.number + 1))

    # The attributes that Keras reads

    @property
    def num_batches(self) -> int:
        """The number of batches in an epoch, as Keras asks for it."""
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

    # The attributes of a hand-written Sequence

    @property
    def df(self) -> pd.DataFrame:
        """A copy of the manifest, made when it was passed. Assigning to it calls `update`."""
        return self._loader.df

    @df.setter
    def df(self, df: pd.DataFrame) -> None:
        self.update(df)

    def update(self, df: pd.DataFrame) -> None:
        """Use other rows from the next epoch on, or at once if nothing of the current epoch has been read.

        Classes keep their ids. If the data grows during a `fit`, also pass `callback(max_rows=)` to it.

        Args:
            df: The new manifest. On TFRecords, it must consist of rows that the files hold.
        """
        self._position.update(df)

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
        was_read = position.place.is_read
        position.jump(position.epoch.with_order(rows))
        if was_read:
            position.note_read()

    @_provided
    def bsz(self) -> int:
        """The batch size."""
        return self._loader.settings.batch_size

    @_provided
    def mode(self) -> str:
        """The mode that was passed."""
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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_path_lists": {}}
