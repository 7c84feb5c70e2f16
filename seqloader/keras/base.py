"""The one Sequence implementation. Its subclasses only choose the source."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np
import pandas as pd

from .. import preview
from ..concurrency import PerProcess
from ..errors import SampleError, require_count
from ..loader import Epoch, Loader
from ..loader.cursor import Read
from ..loader.loader import checked_index
from ..loader.replace import ONLY_IN_TRAINING
from ..loader.state import load_state, save_state
from ..manifest import picture_cells, require_columns
from ..predictions import Predictor, save_predictions
from ..storage import PathLike
from . import legacy
from .callback import StepCounter
from .caller import Caller, find_caller
from .hooks import ThreadState, route_epoch_end, route_getitem, route_len
from .mistakes import SetByInit, refuse_assignment
from .readers import Scoring
from .router import Router

if TYPE_CHECKING:
    import PIL.Image
    import tensorflow as tf


class BaseSequence(keras.utils.Sequence, *legacy.SEQUENCE_BASES):  # type: ignore[misc]
    if not TYPE_CHECKING:
        _loader = _router = _reading = _path_lists = SetByInit()

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._loader = loader
        self._router = Router(loader)
        self._reading = PerProcess(ThreadState)
        self._path_lists: dict[str, tuple[pd.DataFrame, list[str]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, route in (("__getitem__", route_getitem), ("__len__", route_len), ("on_epoch_end", route_epoch_end)):
            setattr(cls, name, route(getattr(cls, name)))

    def __setattr__(self, name: str, value: Any) -> None:
        attribute = vars(BaseSequence).get(name)
        if isinstance(attribute, property) and attribute.fset is None and getattr(type(self), name) is attribute:
            refuse_assignment(self, name)
        super().__setattr__(name, value)

    # Reading for one reader

    @property
    def _visible_epoch(self) -> Epoch:
        """While a batch is read, the epoch of its reader, which another reader may have left behind."""
        read = self._reading.get().read
        if read is None:
            return self._loader.epoch
        return read.epoch

    def _serve(self, read: Read) -> Any:
        thread = self._reading.get()
        outer, thread.read = thread.read, read
        try:
            return self[read.index]
        finally:
            thread.read, thread.spare_parts = outer, {}

    def _look(self, index: int, *, finished: bool = True, parity: int | None = None) -> Any:
        """A batch that counts for nothing. The keywords are those of a `Read`."""
        if index < 0 and -len(self) <= index:
            index += len(self)
        return self._serve(Read(self._visible_epoch, index, (), "look", finished, parity))

    def _measure(self, epoch: Epoch) -> int:
        """What `len` gives in that epoch. A subclass may have its own."""
        thread = self._reading.get()
        outer, thread.read = thread.read, Read(epoch, 0, (), "look")
        try:
            return len(self)
        finally:
            thread.read = outer

    def _length_for(self, caller: Caller) -> int:
        if caller.adapter is None or self._reading.get().read is not None:
            return len(self)
        return self._router.reader(caller, self).length(caller, self._measure)

    # Batches

    def __len__(self) -> int:
        return len(self._visible_epoch.plan)

    def __getitem__(self, index: int) -> Any:
        """Batch `index` of this epoch: `(inputs,)`, `(inputs, targets)` or `(inputs, targets, weights)`.

        With a `batch_transform`, it is what that returns.
        """
        index = checked_index(index, len(self._visible_epoch.plan))
        count = len(set(self._loader.layout.roles.values()))
        if self._loader.options.recipe.batch_transform:
            result = self._load_parts(index)
            if not isinstance(result, tuple | list):
                return self.get_batch_Models(index)
            count = len(result)
        getters = [self.get_batch_Models, self.get_batch_Wireframes][:count]
        return (*(get(index) for get in getters), *(self._part(index, part) for part in range(2, count)))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """The batches of this epoch, or after `load_state_dict` the rest of them. It never advances the epoch."""
        if find_caller().in_callback:  # There it only looks.
            return map(self.__getitem__, range(len(self)))
        return self._loop()

    def _loop(self) -> Iterator[tuple[Any, ...]]:
        with closing(self._loader.loop()) as reads:
            for count, read in enumerate(reads):
                if count == 1:  # More than a look, so the position to save is now this loop's.
                    self._router.training = None
                if read.index < len(self):
                    yield self._serve(read)

    def get_batch_Models(self, index: int) -> Any:
        """The inputs of a batch. Override it to change what `fit` sees."""
        return self._part(index, 0)

    def get_batch_Wireframes(self, index: int) -> Any:
        """The targets of a batch, or None without any. Override it to change what `fit` sees."""
        if "target" not in self._loader.layout.roles.values() and not self._loader.options.recipe.batch_transform:
            return None
        return self._part(index, 1)

    def _part(self, index: int, part: int) -> Any:
        """Loading one part loads all. The others wait here, and are handed out once, so no two callers share one."""
        thread = self._reading.get()
        if self._batch_key(index) != thread.spare_key or part not in thread.spare_parts:
            self._load_parts(index)
        return thread.spare_parts.pop(part, None)

    def _batch_key(self, index: int) -> object:
        epoch = self._visible_epoch
        return epoch.pipeline, epoch.plan.batch(checked_index(index, len(epoch.plan)))

    def _load_parts(self, index: int) -> Any:
        """Returns the whole batch."""
        thread = self._reading.get()
        read, key = thread.read or Read(self._loader.epoch, index), self._batch_key(index)
        if thread.read is None:
            self._note_read_of_part(index)
        batch = self._loader.load(
            index, read.upcoming, epoch=read.epoch, reader=read.reader, finished=read.finished, parity=read.parity
        )
        if batch.replacements and self._is_scored():
            raise SampleError(batch.replacements[0].message.rstrip("."), ONLY_IN_TRAINING)
        parts = batch.result if isinstance(batch.result, tuple | list) else [batch.result]
        thread.spare_key, thread.spare_parts = key, dict(enumerate(parts))
        return batch.result

    def _note_read_of_part(self, index: int) -> None:
        """A wrapper may read by `get_batch_Models`, and never by index."""
        caller = find_caller()
        if caller.in_pass:
            self._router.reader(caller, self).read(caller, index, self._measure)

    def _is_scored(self) -> bool:
        caller = find_caller()
        return caller.in_pass and isinstance(self._router.reader(caller, self), Scoring)

    def rows(self, index: int) -> pd.DataFrame:
        """The manifest rows of batch `index`, in its order."""
        return self._loader.rows(index, self._visible_epoch)

    @property
    def replaced(self) -> pd.DataFrame:
        """The bad rows that `on_error="replace"` has met, each with its latest replacement."""
        return self._loader.bad_rows.table()

    # Epochs

    @property
    def epoch(self) -> int:
        """The number of the current pass over the data, from 0. It counts on through every `fit`."""
        read = self._reading.get().read
        if read is None:
            return self._loader.number
        return read.epoch.number

    def on_epoch_begin(self) -> None:
        """Keras calls this before each of its epochs. Your own loop need not."""
        caller = find_caller()
        if caller.adapter is not None and not caller.in_pass:
            self._router.reader(caller, self).begin(caller, self._measure)
        else:
            self._loader.apply_update()
            self._loader.progress.started = True

    def on_epoch_end(self) -> None:
        """Go on to the next epoch: in train mode, a new order, new noise and new transforms."""
        self._end_epoch()

    def _end_epoch(self) -> None:
        thread = self._reading.get()
        caller, thread.has_ended = thread.ending, True
        if caller is None or caller.adapter is None:
            self._loader.next_epoch()
        else:
            self._router.reader(caller, self).end(caller, self._measure)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of epoch number `epoch`."""
        self._loader.set_epoch(epoch)

    def update(self, df: pd.DataFrame) -> None:
        """Use these rows from the next epoch on; at once if nothing of the current one has been read."""
        self._loader.update(df)

    def callback(self, max_rows: int | None = None) -> keras.callbacks.Callback:
        """A callback for `fit` that makes `state_dict()` exact in mid-epoch, and lets a later `fit` go on from there.

        With it, a fresh sequence follows `initial_epoch`. `max_rows` is the most rows that an epoch will have, for
        data that grows during the `fit`.
        """
        max_batches = 0
        if max_rows is not None:
            planner = self._loader.planner
            max_batches = math.ceil(require_count("max_rows", max_rows) / (planner.batch_size * planner.world_size))
        return StepCounter(self._router, max_batches)

    def state_dict(self) -> dict[str, Any]:
        """The position in the data, as a small dict for JSON."""
        return save_state(self._loader, *self._router.position())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where `state_dict()` gave `state`. State from other data or settings is refused."""
        load_state(self._loader, state)

    # What a hand-written sequence has

    @property
    def df(self) -> pd.DataFrame:
        """A copy of the manifest, made when it was passed. Assigning to it calls `update`."""
        read = self._reading.get().read
        if read is None:
            return self._loader.df
        return read.epoch.pipeline.source.df

    @df.setter
    def df(self, df: pd.DataFrame) -> None:
        self.update(df)

    @property
    def indexes(self) -> np.ndarray:
        """This epoch's row positions, in order. Assign to it, or shuffle it in place, to set another order."""
        return self._visible_epoch.plan.rows

    @indexes.setter
    def indexes(self, rows: Any) -> None:
        ending = self._reading.get().ending
        if ending is not None and ending.adapter is not None:  # Keras may call the hook in the middle of a pass.
            self._loader.set_rows(rows)
        else:
            self._loader.restart_with_rows(rows)

    @property
    def bsz(self) -> int:
        """The batch size."""
        return self._loader.planner.batch_size

    @property
    def mode(self) -> str:
        """The mode that was passed."""
        return self._loader.options.mode

    @property
    def seed(self) -> int:
        """The seed: the one passed, drawn, or adopted from a state."""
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
            paths = list(picture_cells(self.df, column))
            self._path_lists[role] = self.df, paths
        return paths

    # What Keras reads

    @property
    def num_batches(self) -> int:
        """The length, as Keras asks for it."""
        return self._length_for(find_caller())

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
        batch, predictions = self._look(index, finished=False), None
        if model is not None:
            inputs = self._look(index) if self._loader.options.recipe.batch_transform else batch
            if isinstance(inputs, tuple | list):
                inputs = inputs[0]
            predictions = getattr(model, "predict_on_batch", model)(inputs)
        return preview.draw_batch(self._loader, index, batch, predictions, overlay, count)

    def predictions(
        self, model: Any, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> Iterator[tuple[pd.Series, Any]]:
        """Each manifest row, once and in order, with its prediction at the size of its own input picture.

        Transforms and patches are left out, and the epoch does not move. Under `shard=`, it gives this rank's share.

        Args:
            model: a Keras model, or a function of a batch of inputs.
            tile: the size of the overlapping windows to run the model on. By default it gets whole pictures.
            overlap: the least number of pixels that neighbouring windows share.
        """
        return Predictor(self._loader, model, tile, overlap).with_rows()

    def save_predictions(
        self, model: Any, pattern: PathLike, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> pd.DataFrame:
        """Save `predictions` without the target's scaling, and return the manifest with a `Prediction` column.

        Args:
            pattern: the files' names, with columns in braces, as in "out/{Class}/{Angle}/{Name}.png". The suffix
                chooses the format.
            model, tile, overlap: as for `predictions`.
        """
        return save_predictions(Predictor(self._loader, model, tile, overlap), pattern)

    def to_tf_dataset(self) -> tf.data.Dataset:
        """This sequence as a dataset. Each new pass over it is the next epoch."""
        from ..tfdata.wrapped import wrap_sequence

        return wrap_sequence(self, self._loader)

    def __repr__(self) -> str:
        if "_loader" not in vars(self):
            return super().__repr__()
        return preview.summary_text(type(self).__name__, self._loader)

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
