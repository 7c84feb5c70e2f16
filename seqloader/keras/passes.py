"""Keeping a sequence's epochs in step with what `fit` really trains on.

Keras's epochs are no clock: `fit` opens with an `on_epoch_end`, and with `steps_per_epoch` one pass over the data
spans several of them. So an epoch here ends only when Keras has read all of its batches.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras

from ..errors import ConfigError, WarnOnce
from ..loader import Epoch, Loader
from ..loader.state import describe
from ..samplers import spans_batches
from .caller import Caller
from .guess import OrderGuess


class Passes:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.declared_length = 0
        self.scoring = False  # inside `evaluate` or `predict`
        self.counting = False  # the callback is there to count trained batches
        self._frozen_length: int | None = None
        self._keras_epochs = 0
        self._ignoring_reads = False  # Keras's latest reader is not training
        self._process, self._processes = 0, 1
        self._warn_once = WarnOnce()
        self.forget()

    def forget(self) -> None:
        """The user has moved the sequence, so whatever Keras was doing no longer counts."""
        self._training: Epoch | None = None  # It lags the loader's epoch while tf.data holds prefetched batches.
        self._begun_by: str | None = None  # "keras" or "user", until the matching end
        self._running_steps = 0
        self._start_pass()

    def order_was_set(self, caller: Caller) -> None:
        if caller.by_keras:  # By a subclass's own `on_epoch_end`.
            self._start_pass()
        else:
            self.forget()

    def start_loop(self) -> None:
        """A loop of the user's begins a pass."""
        if self._kept and self._served:
            self._next_epoch()
        if not self._loader.planner.training:  # Nobody ends the epochs of a validation loop.
            self._loader.apply_update()
        self._training = None

    def _start_pass(self) -> None:
        self._served: set[int] = set()
        self._guess: OrderGuess | None = None
        self._kept = False

    def _next_epoch(self) -> None:
        self._loader.next_epoch()
        self._start_pass()

    def _leave_spent_epoch(self) -> None:
        """An earlier `fit` stopped in the middle of this epoch, or a loaded state has left nothing of it."""
        epoch = self._loader.epoch
        if self._served or epoch.resume_at >= len(epoch.plan):
            self._next_epoch()

    def prepare(self, caller: Caller) -> None:
        """Keras is about to read the length, which it then keeps for the whole call."""
        if caller.opening_fit:
            self._leave_spent_epoch()
            self._begun_by = None
        if not self._served:
            self._loader.apply_update()
        self._check_distribution()

    def length_to_freeze(self, caller: Caller, length: int) -> int:
        if caller.method != "fit":
            return length
        epoch = self._loader.epoch
        length = max(length, self.declared_length, epoch.full_length if epoch.resumed else 0)
        if caller.opening_fit:
            self._frozen_length = length
        return length

    def _check_distribution(self) -> None:
        distribution = keras.distribution.distribution()
        deals_batches = getattr(distribution, "auto_shard_dataset", False)
        self._processes = getattr(distribution, "num_data_shards", 1) if deals_batches else 1
        self._process = distribution.data_shard_id if self._processes > 1 else 0
        if self._processes > 1 and self._loader.planner.world_size > 1:
            raise ConfigError(
                "Both shard= and keras.distribution would split the data, so most of it would never be read. "
                "Pass auto_shard_dataset=False to the distribution, or drop shard=."
            )
        if self._processes > 1 and self._loader.planner.training and not self._loader.options.seed_was_given:
            raise ConfigError("keras.distribution deals batches out to processes, so pass the same seed= on all.")

    def begin(self, caller: Caller) -> None:
        self.scoring = caller.scoring
        # Until training begins, because tf.data's threads may go on reading after the matching end.
        self._ignoring_reads = caller.scoring or caller.preparing
        if self._ignoring_reads:
            return
        if caller.by_keras and self._begun_by == "keras":
            self._make_up_for_missed_end()
        self._begun_by = "keras" if caller.by_keras else "user"
        if not self._served:
            self._loader.apply_update()
        epoch = self._loader.epoch
        epoch.started = True
        if caller.by_keras and not self._served:
            epoch.cut_to_remainder()
            self._training = self._training or epoch

    def _make_up_for_missed_end(self) -> None:
        """A subclass's `on_epoch_end` has not called ours. Its order stays, but noise and updates must move on."""
        before, self._training = self._loader.epoch, None
        self._next_epoch()
        if not before.plan.is_the_samplers and before.pipeline is self._loader.epoch.pipeline:
            self._loader.set_rows(before.plan.rows)

    def check_length(self, length: int) -> None:
        if self._frozen_length is not None and length > self._frozen_length:
            rows = len(self._loader.epoch.plan.rows) * self._loader.planner.world_size
            raise ConfigError(
                f"The data has grown to {length} batches, but Keras was told of {self._frozen_length} when "
                f"fit began. So that it skips none, pass callbacks=[seq.callback(max_rows={rows})] or more."
            )

    def end(self, caller: Caller, length: int) -> None:
        self.scoring = False
        if caller.scoring:
            self._loader.discard_look_ahead()
        elif caller.opening_fit:
            self._leave_spent_epoch()
            self.forget()
            self._loader.discard_look_ahead()
            self._keras_epochs, self.counting = 1, False
        elif caller.by_keras:
            self._end_keras_epoch(length)
        elif self._begun_by == "user" and self._served and max(len(self._served), self._loader.epoch.position) < length:
            self._begun_by, self._kept = None, True
        else:
            self._next_epoch()
            self.forget()

    def _end_keras_epoch(self, length: int) -> None:
        self._keras_epochs += 1
        self._begun_by = None
        if self._training is self._loader.epoch:  # A step that found no batch left does not count.
            self._training.position = min(self._training.position, len(self._served) * self._processes)
        self._running_steps = 0
        if len(self._served) >= len(range(self._process, length, self._processes)):
            self._next_epoch()
        else:
            self._kept = True
        training = self._training
        if training and training is not self._loader.epoch:
            finished = training.position + self._process >= len(training.plan)
            self._training = None if finished or not self.counting else training

    def before_read(self, caller: Caller, index: int, length: int) -> Sequence[int] | None:
        """Returns the batches that will probably follow, or None for the next ones in order."""
        if caller.preparing:
            return ()
        if not self._is_training_read(caller):
            return None
        if self._kept and index in self._served:  # The reader has started over without finishing.
            self._next_epoch()
            self._training = self._loader.epoch if caller.by_keras else None
        self._kept = False
        if not caller.by_keras:
            return None
        self._guess = self._guess or OrderGuess(length, self._keras_epochs, self._process, self._processes)
        step = len(self._served)
        if index not in self._guess.plain[step : step + 1]:
            self._note_shuffling()
        return self._guess.after(step, index, self._loader.look_ahead)

    def after_read(self, caller: Caller, index: int) -> None:
        if self._is_training_read(caller) and not caller.preparing:
            self._served.add(index)
        if not caller.by_keras and caller.method is None and not self._training:
            self._loader.note_handed_out(index)

    def _is_training_read(self, caller: Caller) -> bool:
        return not self._ignoring_reads if caller.by_keras else self._begun_by == "user"

    def _note_shuffling(self) -> None:
        epoch, planner = self._loader.epoch, self._loader.planner
        epoch.permuted = True
        if planner.training and spans_batches(planner.sampler, planner.batch_size):
            what = f"the order that {describe(planner.sampler)} plans across batches"
        elif epoch.resumed:
            what = "the order of the resumed epoch"
        else:
            return
        self._warn_once(what, f"Keras is shuffling the batches, which breaks {what}. Pass shuffle=False to fit.")

    def step_began(self, steps: int) -> None:
        self.counting, self._running_steps = True, steps * self._processes

    def step_ended(self) -> None:
        if self._training:
            self._training.position += self._running_steps
        self._running_steps = 0

    def progress(self, caller: Caller) -> tuple[Epoch, int]:
        """The epoch that is being trained, and how many of its batches are done."""
        epoch = self._training
        if epoch is None:
            epoch = self._loader.epoch
            if epoch.prefetched and 0 < epoch.position < len(epoch.plan):
                self._warn_once(
                    "prefetched",
                    "This state counts the batches that tf.data has read ahead, so a resume may skip a few. "
                    "Take it between epochs, or pass the sequence itself to fit or to your loop.",
                )
            return epoch, epoch.position
        # A callback that is listed before ours sees the end of a step before we do.
        running = 0 if "on_train_batch_begin" in caller.functions else self._running_steps
        position = min(epoch.position + running, len(epoch.plan))
        if position >= len(epoch.plan):  # Keras cannot train an epoch that has no batch left.
            return self._loader.plan_epoch(epoch.number + 1), 0
        if not self.counting and self._served:
            advice = "Pass callbacks=[seq.callback()] to fit"
        elif epoch.permuted and position:
            advice = "Pass shuffle=False to fit"
        else:
            return epoch, position
        self._warn_once(advice, f"This state restarts the epoch, as its trained batches are unknown. {advice}.")
        return epoch, 0
