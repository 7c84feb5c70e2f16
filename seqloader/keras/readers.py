"""One reader for each of Keras's adapters. docs/contributing.md states the order in which Keras calls them."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import keras

from ..errors import ConfigError
from ..loader import Epoch, Loader
from ..loader.cursor import Read, Share
from ..loader.schedule import Schedule
from ..loader.training import UNRECOGNISED, DirectTraining, Measure, Training
from ..loader.wrapped_training import WrappedTraining
from .caller import Caller, dataset_of, find_method


@dataclass(frozen=True)
class FitCall:
    """What a reader needs to know of its call of `fit`."""

    frame_id: int
    model_id: int
    schedule: Schedule
    max_batches: int
    had_callback_list: bool


def has_callback_list(arguments: dict[str, Any]) -> bool:
    """`fit` turns its argument `callbacks` into a CallbackList once it has prepared the data."""
    return hasattr(arguments.get("callbacks"), "on_train_begin")


class Reader:
    """A reader that asks by index and moves nothing. Alone, it stands for one that is not recognised."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def length(self, caller: Caller, measure: Measure) -> int:
        return measure(self.loader.epoch)

    def read(self, caller: Caller, index: int, measure: Measure) -> Read:
        return Read(self.loader.epoch, index)

    def begin(self, caller: Caller, measure: Measure) -> None:
        pass

    def end(self, caller: Caller, measure: Measure) -> None:
        if self.loader.planner.training:
            self.loader.warn_once("unrecognised", UNRECOGNISED)
        self.loader.finish_epoch()


class Scoring(Reader):
    """`evaluate`, `predict`, or the validation of a `fit`."""

    def __init__(self, loader: Loader, name: str, share: Share) -> None:
        super().__init__(loader)
        self._name, self._share = name, share
        self._epoch: Epoch | None = None  # that of the latest pass

    def length(self, caller: Caller, measure: Measure) -> int:
        if caller.in_pass:
            self._epoch = self.loader.epoch
        else:
            self.loader.apply_update()
        return measure(self.loader.epoch)

    def read(self, caller: Caller, index: int, measure: Measure) -> Read:
        if not caller.in_pass:
            return Read(self.loader.epoch, index, (), self._name)
        epoch, step = self._epoch or self.loader.epoch, self._share.count
        return Read(epoch, index, range(index + step, len(epoch.plan), step), self._name)

    def end(self, caller: Caller, measure: Measure) -> None:
        self.loader.discard_look_ahead(self._name)
        method = find_method()
        if method and method.f_code.co_name == "fit":  # Keras ends a validation inside `evaluate`.
            super().end(caller, measure)


class Fit(Reader):
    """The training of one `fit`. Until Keras's opening `on_epoch_end`, reads only show it the shapes."""

    training: Training

    def __init__(self, loader: Loader, call: FitCall) -> None:
        super().__init__(loader)
        self.call = call
        self._open = call.schedule.pass_per_round  # Legacy Keras has no opening call.

    def length(self, caller: Caller, measure: Measure) -> int:
        """Before the opening, the longest epoch to come: Keras keeps that length for the whole call."""
        epoch = self.loader.epoch
        if self._open:
            return measure(epoch)
        length = max(measure(epoch), self.call.max_batches)
        if self.loader.resumed:
            length = max(length, epoch.full_length)
        self.training.frozen_length = length
        return length

    def start_at(self, keras_epoch: int) -> None:
        self.training.skip_rounds(keras_epoch)

    def finish(self) -> None:
        self.training.finished = True
        self.loader.discard_look_ahead("fit")

    def _probe(self, index: int, measure: Measure) -> Read:
        """Keras may ask for any index below the length that it was told."""
        epoch = self.loader.epoch
        return Read(epoch, index % max(measure(epoch), 1), (), "fit")

    def _opens(self) -> bool:
        """Whether this `on_epoch_end` is the one that comes before any training."""
        if self._open:
            return False
        self._open = True
        method = find_method()
        if method and has_callback_list(method.f_locals) and not self.call.had_callback_list:
            self.loader.warn_once("unrecognised", UNRECOGNISED)
            self.loader.finish_epoch()
        return True

    def _growth(self, length: int) -> str:
        return f"The data has grown to {length} batches, but Keras was told of {self.training.frozen_length}"

    def _refuse_growth(self, length: int) -> None:
        if length > self.training.frozen_length:
            rows = len(self.loader.epoch.plan.rows) * self.loader.planner.world_size
            raise ConfigError(
                f"{self._growth(length)} when fit began. "
                f"So that it skips none, pass callbacks=[seq.callback(max_rows={rows})] or more."
            )


class DirectFit(Fit):
    """A `fit` on the sequence itself."""

    training: DirectTraining

    def __init__(self, loader: Loader, call: FitCall) -> None:
        super().__init__(loader, call)
        self.training = DirectTraining(loader, call.schedule)

    def length(self, caller: Caller, measure: Measure) -> int:
        if not self._open:
            return super().length(caller, measure)
        if caller.in_pass:
            return self.training.begin_pass(measure)
        if self.call.schedule.pass_per_round:  # Legacy Keras asks anew before each round.
            self.training.frozen_length = self.training.remaining(measure)
        return self.training.frozen_length

    def read(self, caller: Caller, index: int, measure: Measure) -> Read:
        if self._open and caller.in_pass:
            return self.training.read(index, measure)
        return self._probe(index, measure)

    def begin(self, caller: Caller, measure: Measure) -> None:
        if self._open:
            self.training.begin_round()
            if self.training.between_epochs:
                self._refuse_growth(measure(self.loader.epoch))

    def end(self, caller: Caller, measure: Measure) -> None:
        if not self._opens():
            self.training.end_round()
        elif not self.training.frozen_length:  # A subclass has its own `num_batches`.
            self.training.frozen_length = measure(self.loader.epoch)


class WrappedFit(Fit):
    """A `fit` on the user's own Sequence, which reads ours."""

    training: WrappedTraining

    def __init__(self, loader: Loader, call: FitCall, wrapper: Any) -> None:
        super().__init__(loader, call)
        self.training = WrappedTraining(loader, call.schedule)
        self._wrapper = weakref.ref(wrapper)
        self._forwards_end = type(wrapper).on_epoch_end is not keras.utils.PyDataset.on_epoch_end
        self._unended_epoch, self._unended_reads = loader.number, 0
        if self._open:
            self.training.cut_to_rest(self._wrapper_length)

    def _wrapper_length(self) -> int:
        wrapper: Any = self._wrapper()
        if hasattr(wrapper, "num_batches"):
            return wrapper.num_batches or 0  # None is endless.
        return len(wrapper)

    def start_at(self, keras_epoch: int) -> None:
        super().start_at(keras_epoch)
        self.training.cut_to_rest(self._wrapper_length)

    def read(self, caller: Caller, index: int, measure: Measure) -> Read:
        if caller.in_pass and self._open:
            self.training.note_read(index)
        elif caller.in_pass and not self._forwards_end:
            self._note_read_without_hooks()
        elif not self._open:
            return self._probe(index, measure)
        return Read(self.loader.epoch, index)

    def _note_read_without_hooks(self) -> None:
        if self._unended_epoch != self.loader.number:  # A callback may end the epochs instead.
            self._unended_epoch, self._unended_reads = self.loader.number, 0
        self._unended_reads += 1
        if self.loader.planner.training and self._unended_reads == 2 * len(self.loader.epoch.plan):
            self.loader.warn_once(
                "wrapper",
                "This wrapper gets the same order, noise and transforms in every epoch. "
                "Give it an on_epoch_end that calls the sequence's.",
            )

    def begin(self, caller: Caller, measure: Measure) -> None:
        if self._open and not self.loader.progress.trained:
            self.loader.settle_plan()
            self.loader.progress.started = True
            self._refuse_growth(self._wrapper_length())

    def end(self, caller: Caller, measure: Measure) -> None:
        length = self._wrapper_length()
        if self._opens():
            self.training.frozen_length = length
            self.training.cut_to_rest(self._wrapper_length)
            return
        restarts = self.call.schedule.pass_per_round
        if not restarts:
            wrapper = dataset_of(caller.adapter)
            restarts = wrapper.workers > 1 or wrapper.use_multiprocessing
            if length > self.training.frozen_length:
                self.loader.warn_once("growth", f"{self._growth(length)}, and skips the rest. Call fit again.")
        self.training.end_round(length, restarts)
