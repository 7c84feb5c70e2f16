"""The one Sequence implementation. Its subclasses only choose the source."""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np
import pandas as pd

from .. import preview
from ..concurrency import PerProcess
from ..errors import SampleError, require_count
from ..loader import Loader
from ..loader.replace import ONLY_IN_TRAINING
from ..loader.state import load_state, save_state
from ..manifest import path_cells, require_columns
from .callback import StepCounter
from .caller import find_caller
from .passes import Passes

if TYPE_CHECKING:
    import PIL.Image
    import tensorflow as tf


class _Reading(threading.local):
    """What one thread is in the middle of."""

    def __init__(self) -> None:
        self.upcoming: Sequence[int] | None = None
        self.spare_key: object = None
        self.spare_parts: dict[int, Any] = {}


def _watched(getitem: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    """Tells `Passes` of each read, also when a subclass has a `__getitem__` of its own."""

    @wraps(getitem)
    def watched(self: BaseSequence, index: int) -> Any:
        if type(self).__getitem__ is not watched:
            return getitem(self, index)
        caller, length, index = find_caller(), len(self), operator.index(index)
        if -length <= index < 0 or (caller.preparing and length):  # Keras probes at the declared length.
            index %= length
        reading = self._reading.get()
        reading.upcoming = self._passes.before_read(caller, index, length)
        try:
            batch = getitem(self, index)
        finally:
            reading.upcoming, reading.spare_parts = None, {}
        self._passes.after_read(caller, index)
        return batch

    return watched


class BaseSequence(keras.utils.Sequence):
    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._loader = loader
        self._passes = Passes(loader)
        self._reading = PerProcess(_Reading)
        self._path_lists: dict[str, tuple[pd.DataFrame, list[str]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__getitem__ = _watched(cls.__getitem__)  # type: ignore[method-assign]

    # Batches

    def __len__(self) -> int:
        return len(self._loader.epoch.plan)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """Batch `index` of this epoch: `(inputs,)`, `(inputs, targets)` or `(inputs, targets, weights)`."""
        index, roles = self._loader.checked_index(index), set(self._loader.layout.roles.values())
        parts = [self.get_batch_Models(index)]
        if "target" in roles:
            parts.append(self.get_batch_Wireframes(index))
        if "weight" in roles:
            parts.append(self._part(index, 2))
        return tuple(parts)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """The batches of this epoch, or after `load_state_dict` the rest of them. It never advances the epoch."""
        if find_caller().method:  # Inside one of `fit`'s callbacks it only looks.
            return map(self.__getitem__, range(len(self)))
        return self._loop()

    def _loop(self) -> Iterator[tuple[Any, ...]]:
        self._passes.start_loop()
        return (self[index] for index in self._loader.indices() if index < len(self))

    def get_batch_Models(self, index: int) -> Any:
        """The inputs of a batch. Override it to change what `fit` sees."""
        return self._part(index, 0)

    def get_batch_Wireframes(self, index: int) -> Any:
        """The targets of a batch, or None without any. Override it to change what `fit` sees."""
        return self._part(index, 1) if "target" in self._loader.layout.roles.values() else None

    def _part(self, index: int, part: int) -> Any:
        """Loading one part loads all. The others wait here, and are handed out once, so no two callers share one."""
        reading, epoch = self._reading.get(), self._loader.epoch
        key = epoch.pipeline, epoch.plan.batch(self._loader.checked_index(index))
        if key != reading.spare_key or part not in reading.spare_parts:
            batch = self._loader.load(index, reading.upcoming)
            if (
                batch.replacements
                and self._passes.scoring
                and (caller := find_caller()).by_keras
                and not caller.preparing
            ):
                raise SampleError(batch.replacements[0].message.rstrip("."), ONLY_IN_TRAINING)
            reading.spare_key, reading.spare_parts = (
                key,
                dict(enumerate(self._loader.layout.assemble(batch.arrays))),
            )
        return reading.spare_parts.pop(part)

    def rows(self, index: int) -> pd.DataFrame:
        """The manifest rows of a batch, in its order."""
        return self._loader.rows(index)

    @property
    def replaced(self) -> pd.DataFrame:
        """The bad rows that `on_error="replace"` has met, each with its latest replacement."""
        return self._loader.bad_rows.table()

    # Epochs

    @property
    def epoch(self) -> int:
        """The number of the current pass over the data, from 0. It counts on through every `fit`."""
        return self._loader.epoch.number

    def on_epoch_begin(self) -> None:
        caller = find_caller()
        self._passes.begin(caller)
        if caller.by_keras and not caller.scoring and not caller.preparing:
            self._passes.check_length(len(self))

    def on_epoch_end(self) -> None:
        """Go on to the next epoch: in train mode, a new order, new noise and new transforms."""
        self._passes.end(find_caller(), len(self))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch."""
        self._loader.set_epoch(epoch)
        self._passes.forget()

    def update(self, df: pd.DataFrame) -> None:
        """Use these rows from the next epoch on; at once if nothing of the current one has been read."""
        self._loader.update(df)

    def callback(self, max_rows: int | None = None) -> keras.callbacks.Callback:
        """A callback for `fit` that makes `state_dict()` exact in mid-epoch.

        `max_rows` is the most rows that an epoch will have, for data that grows during the `fit`.
        """
        if max_rows is not None:
            planner = self._loader.planner
            rows_in_a_step = planner.batch_size * planner.world_size
            self._passes.declared_length = -(-require_count("max_rows", max_rows) // rows_in_a_step)
        return StepCounter(self._passes)

    def state_dict(self) -> dict[str, Any]:
        """The position in the data, as a small dict for JSON."""
        return save_state(self._loader, *self._passes.progress(find_caller()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where `state_dict()` was taken. State from other data or settings is refused."""
        load_state(self._loader, state)
        self._passes.forget()

    # What a hand-written sequence has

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
        return self._loader.epoch.plan.rows

    @indexes.setter
    def indexes(self, rows: Any) -> None:
        self._loader.set_rows(rows)
        self._passes.order_was_set(find_caller())

    @property
    def bsz(self) -> int:
        return self._loader.planner.batch_size

    @property
    def mode(self) -> str:
        return self._loader.options.mode

    @property
    def seed(self) -> int:
        return self._loader.planner.seed

    @property
    def Model_list(self) -> list[str]:
        """The paths of the first input picture, in manifest order."""
        return self._paths("input", "Model")

    @property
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
            paths = list(path_cells(self.df, column))
            self._path_lists[role] = self.df, paths
        return paths

    # What Keras reads

    @property
    def num_batches(self) -> int:
        caller = find_caller()
        if not caller.preparing:
            return len(self)
        self._passes.prepare(caller)
        return self._passes.length_to_freeze(caller, len(self))

    @property
    def workers(self) -> int:
        """Always 1, because Keras's own queue carries stale batches into the next epoch. Setting it sets threads."""
        return 1

    @workers.setter
    def workers(self, count: int) -> None:
        if count > 1:
            self._loader.use_threads(count)

    @property
    def use_multiprocessing(self) -> bool:
        """Always False: decoding frees the GIL, and forked workers would repeat noise."""
        return False

    @use_multiprocessing.setter
    def use_multiprocessing(self, wanted: bool) -> None:
        pass

    # Looking, converting and closing

    def show(self, index: int = 0, *, model: Any = None, overlay: bool = False, count: int = 8) -> PIL.Image.Image:
        """A picture of the first `count` samples of a batch, with a model's predictions if one is given."""
        with self._loader.peeking():
            batch = self[index]
        predictions = None if model is None else getattr(model, "predict_on_batch", model)(batch[0])
        return preview.draw_batch(self._loader, index, batch, predictions, overlay, count)

    def to_tf_dataset(self) -> tf.data.Dataset:
        """This sequence as a dataset. Each new pass over it is the next epoch."""
        from ..tfdata.wrapped import wrap_sequence

        return wrap_sequence(self, self._loader)

    def __repr__(self) -> str:
        return (
            preview.summary_text(type(self).__name__, self._loader) if "_loader" in vars(self) else super().__repr__()
        )

    def _repr_html_(self) -> str:
        return preview.summary_html(type(self).__name__, self._loader)

    def close(self) -> None:
        """End the threads and close the files. Reading again starts them anew."""
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # A shallow copy would share the epoch, and move with the original.
