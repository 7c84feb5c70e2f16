"""The part of a sequence that Keras and loops call: it serves batches to each reader, and ends epochs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import keras

from ..concurrency import PerProcess
from ..errors import SampleError
from ..loader import Epoch, Loader
from ..loader.batch_transform import parts_of
from ..loader.cursor import Read
from ..loader.loader import checked_index
from ..loader.replace import ONLY_IN_TRAINING
from . import legacy
from .caller import Caller, find_caller
from .hooks import ThreadState
from .mistakes import SetByInit
from .readers import Scoring
from .router import Router


class ServingSequence(keras.utils.Sequence, *legacy.SEQUENCE_BASES):  # type: ignore[misc]
    """Answers each call for the reader that makes it, from the epoch that this reader is in."""

    if not TYPE_CHECKING:
        _loader = _router = _reading = SetByInit()

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self._loader = loader
        self._router = Router(loader)
        self._reading = PerProcess(ThreadState)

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
        """Return the number of batches in this epoch."""
        return len(self._visible_epoch.plan)

    def __getitem__(self, index: int) -> Any:
        """Return one batch of this epoch: `(inputs,)`, `(inputs, targets)` or `(inputs, targets, weights)`.

        With a `batch_transform`, the batch is what that function returns.

        Args:
            index: This is the number of the batch, from 0. A negative one counts from the end.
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
        """Return the inputs of a batch. Override it to change what `fit` sees.

        Args:
            index: This is the number of the batch in the current epoch, from 0.
        """
        return self._part(index, 0)

    def get_batch_Wireframes(self, index: int) -> Any:
        """Return the targets of a batch, or None if there are none. Override it to change what `fit` sees.

        Args:
            index: This is the number of the batch in the current epoch, from 0.
        """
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
        if read.index != index:  # A subclass asks for another batch than the one that is being served.
            read = read._replace(index=index)
        batch = self._loader.load(read)
        if batch.replacements and self._is_scored():
            raise SampleError(batch.replacements[0].message.rstrip("."), ONLY_IN_TRAINING)
        thread.spare_key, thread.spare_parts = key, dict(enumerate(parts_of(batch.result)))
        return batch.result

    def _note_read_of_part(self, index: int) -> None:
        """A wrapper may read by `get_batch_Models`, and never by index."""
        caller = find_caller()
        if caller.in_pass:
            self._router.reader(caller, self).read(caller, index, self._measure)

    def _is_scored(self) -> bool:
        caller = find_caller()
        return caller.in_pass and isinstance(self._router.reader(caller, self), Scoring)

    # Epochs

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

    # The attributes that Keras reads

    @property
    def num_batches(self) -> int:
        """The number of batches in an epoch, as Keras asks for it."""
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
