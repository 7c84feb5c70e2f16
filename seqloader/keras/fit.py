"""Following a call of `fit`, so that the position is that of the batches which were trained, not read.

docs/contributing.md states the order in which Keras calls a sequence. A *round* is what Keras calls an epoch: with
`steps_per_epoch`, that is not a pass over the data.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from ..errors import ConfigError
from ..loader.position import Epoch, Mover, Place
from . import CALLBACK_BASES, SEQUENCE_BASES
from .hand_written import Read
from .readers import USE_THE_SEQUENCE, Reader, skip_trained_rounds

if TYPE_CHECKING:
    from .serving import Caller, ServingSequence


class RowLimit(*CALLBACK_BASES):  # type: ignore[misc]
    """What `callback()` returns. It has no hooks: a `Fit` finds it among the arguments of `fit`."""

    max_batches = 0


class Fit(Reader, *CALLBACK_BASES):  # type: ignore[misc]
    """One call of `fit` on the sequence itself. It gets the planned batches in order, whichever it asks for.

    Keras is told that the sequence is as long as a round, so it reads nothing ahead of a round's callbacks and never
    cuts a round short. Once the first round begins, this is also the first of its callbacks, and counts the steps.
    """

    trains = True

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__(sequence, caller, call)
        arguments, position = call.variables, self.position
        self._is_legacy = caller.is_legacy
        self._steps_per_execution = int(arguments["self"].steps_per_execution or 1)
        self._steps = max(arguments.get("steps_per_epoch") or 0, 0)  # of a round, or 0 if it is a pass
        if not self._is_legacy:
            limit = getattr(keras.config, "max_steps_per_epoch", lambda: None)()
            self._steps = self._whole_executions(min(self._steps or limit, limit) if limit else self._steps)
        self._runs_on = bool(self._steps)  # Passes run on across rounds.
        # Outside train mode, Keras's shuffling would be the only one.
        self._shuffles = arguments.get("shuffle") and not position.loader.settings.training
        # Keras runs a callback that is not in a list in the background, where it would get a later step's state.
        self._is_synchronous = isinstance(arguments.get("callbacks"), keras.callbacks.Callback)
        self._has_backup = bool(call.callbacks_named("BackupAndRestore"))
        self._lock = threading.RLock()  # tf.data reads in its own threads.
        self._keras_iterator: Any = lambda: None
        self._ends = self._unknown_reads = 0  # of a Keras whose rounds are not recognised

        self._round: int | None = None  # None until the first one begins
        self._begun_steps = self._counted_steps = self._first_step = 0  # of this round
        self._length: int | None = None  # of Keras's pass, or None between two
        self._left = 0  # to be read of it
        self._cursor = place = position.start(Mover.TRAINER, sequence._measure, sequence._follow)  # after the reads
        self._epoch_length, self._jumps = sequence._measure(place.epoch), position.jumps
        self._untrained: deque[Place] = deque()  # the place after each step that was read
        self._trained: Place | None = None

        lengths = [self._epoch_length, *(limit.max_batches for limit in call.callbacks_named("RowLimit"))]
        if place.epoch.earlier or position.update_waits:
            lengths.append(sequence._measure(position.planned(place.epoch.number + 1)))
        self._longest = max(lengths)  # Keras keeps the first length that it hears for the whole call.
        self.refuse_uneven_batches(place.epoch)

    def _whole_executions(self, steps: int) -> int:
        return math.ceil(steps / self._steps_per_execution) * self._steps_per_execution

    def _own_steps(self, batches: int) -> int:
        return len(range(self.process, batches, self.processes))

    # What Keras's adapter calls

    def length(self, caller: Caller) -> int:
        with self._lock:
            # Legacy Keras asks anew before each round.
            if self._is_training(caller) and (caller.in_pass or self._is_legacy):
                self._begin()
            return self._length_for(caller)

    def read(self, caller: Caller, index: int) -> Read:
        with self._lock:
            if caller.in_pass and self._is_training(caller):
                return self._read(index)
        if caller.in_pass and self._ends:
            self._unknown_reads += 1
            doubt = "This release of Keras hides which batches it has trained. Take the state between epochs."
            self.position.place = self.position.place._replace(is_read=True, doubt=doubt)
        return self.probe(caller, index)

    def begin(self, caller: Caller) -> None:
        with self._lock:
            if self._is_training(caller):
                self._begin()

    def end(self, caller: Caller) -> None:
        with self._lock:
            if self._is_training(caller):
                self.on_epoch_end()
            elif self._unknown_reads:
                self._leave_epoch()
            self._ends, self._unknown_reads = self._ends + 1, 0

    def _is_training(self, caller: Caller) -> bool:
        """Whether the first round has begun. Until then, Keras only looks at the length and at shapes."""
        if self._round is None and (call := caller.fit()):
            self._join(call.variables)
        return self._round is not None

    def _join(self, variables: Any) -> None:
        callbacks, handler = variables.get("callbacks"), variables.get("data_handler")
        if not hasattr(callbacks, "callbacks") or ("epoch" not in variables and handler is None):
            return
        if self._is_legacy:  # Its BackupAndRestore may also start in the middle of a round.
            first_round, self._first_step = handler._initial_epoch, variables.get("step", handler._initial_step)
            callbacks._should_call_train_batch_hooks = True
        else:
            first_round = variables["epoch"]
        if iterator := handler or variables.get("epoch_iterator"):
            self._keras_iterator = weakref.ref(iterator)
        self._callbacks = weakref.ref(callbacks)
        callbacks.callbacks = [self, *callbacks.callbacks]  # A new list, since Keras may be going through the old one.
        if self._is_synchronous:
            callbacks._async_train = False
        self._round, self._counted_steps = first_round, self._first_step
        self._begun_steps = self._first_step + self._steps_per_execution

        last = self.sequence._backed_up
        if self._has_backup and last and last[:2] == (first_round, self.position.jumps):
            self.position.train_to(last[2])  # The model has gone back to the start of that round.
        elif (first_round or self._first_step) and not self.position.is_set:
            self._skip(first_round)

    def _skip(self, rounds: int) -> None:
        """Go to where an unbroken run would be after that many rounds."""
        epoch, step = self.position.epoch, self._first_step
        if self._runs_on:
            step += rounds * self._steps * self.processes
            while 0 < (length := self._batches_of_pass(epoch)) <= step:
                epoch, step = self.sequence._follow(epoch), step - length
        else:
            for _ in range(rounds):
                epoch = self.sequence._follow(epoch)
        self.position.train_to(Place(self._shuffled(epoch), step, Mover.TRAINER))

    # What Keras calls on its callbacks

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        with self._lock:
            if epoch != self._round:
                self._round, self._begun_steps, self._counted_steps = epoch, 0, 0
                self._note_backup()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        with self._lock:
            self._count_up_to(batch)  # Keras may report the end of a step late, from another thread.
            self._begun_steps = batch + self._steps_per_execution
            self._begin()  # On JAX, a refusal from inside the step could cost the model its weights.

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        with self._lock:
            self._count_up_to(self._whole_executions(batch + 1))

    def on_epoch_end(self, epoch: int = 0, logs: Any = None) -> None:
        """The adapter's hook leads here too. A wrapper may not forward that one, and a stop skips it."""
        with self._lock:
            self._count_up_to(self._begun_steps)
            self._first_step = 0
            self._end()

    def on_train_end(self, logs: Any = None) -> None:
        self.sequence._backed_up = None
        self.position.loader.discard("fit")
        self.on_train_begin()

    def on_train_begin(self, logs: Any = None) -> None:
        """Leave the list. The user's own CallbackList may have kept this from a call that was interrupted."""
        if callbacks := self._callbacks():
            callbacks.callbacks = [callback for callback in callbacks.callbacks if callback is not self]

    # Moving the position

    def _count_up_to(self, steps: int) -> None:
        while self._counted_steps < steps:
            self._counted_steps += 1
            self._count_step()

    def _note_backup(self) -> None:
        if self._has_backup:
            self.sequence._backed_up = self._round, self.position.jumps, self.position.place

    def _take_position(self) -> Place:
        position, place = self.position, self.position.place
        if place.mover is Mover.TRAINER and not (place.step or place.is_read or place.epoch.is_reordered):
            # Someone may have looked at this epoch before the callbacks ran that its sampler listens to.
            position.place = place._replace(epoch=position.planned(place.epoch.number))
        position.start(Mover.TRAINER, self.sequence._measure, self.sequence._follow)
        position.note_read()
        self._jumps = position.jumps
        self.refuse_uneven_batches(position.epoch)
        return position.place

    def _leave_epoch(self) -> None:
        self.position.train_to(Place(self.sequence._follow(self.position.epoch), mover=Mover.TRAINER))

    def _expect(self, batches: int) -> None:
        """Tell Keras how long a pass is. It would find a short one's end by reading past it, and some releases warn."""
        if batches > self._longest and not self._is_legacy:
            rows = batches * self.sequence.bsz * self.position.loader.settings.world_size
            raise ConfigError(
                f"The data has grown to {batches} batches, but Keras was told of {self._longest} when fit began. "
                f"So that it skips none, pass callbacks=[seq.callback(max_rows={rows})] or more, or call fit again."
            )
        iterator = self._keras_iterator()
        if hasattr(iterator, "_num_batches"):
            iterator._num_batches = self._own_steps(batches)
        elif hasattr(iterator, "_inferred_steps") and not self._steps:
            iterator._inferred_steps = batches

    def _shuffled(self, epoch: Epoch) -> Epoch:
        if not self._shuffles:
            return epoch
        rng = np.random.default_rng([epoch.loader.settings.seed, epoch.number])
        return replace(epoch, given_plan=epoch.plan, batch_order=rng.permutation(self.sequence._measure(epoch)))

    def _enter(self, place: Place) -> None:
        if not place.step:
            place = place._replace(epoch=self._shuffled(place.epoch))
        self._cursor, self._epoch_length = place, self.sequence._measure(place.epoch)

    def _advance(self) -> Place:
        if self._cursor.step >= self._epoch_length:
            self._enter(Place(self.sequence._follow(self._cursor.epoch)))
            self.refuse_uneven_batches(self._cursor.epoch)
        step = self._cursor.step + 1
        self._cursor = Place(self._cursor.epoch, step, Mover.TRAINER, True, step == self._epoch_length)
        return self._cursor

    # Where a `WrappedFit` differs

    def _batches_of_pass(self, epoch: Epoch) -> int:
        return self.sequence._measure(epoch)

    def _length_for(self, caller: Caller) -> int:
        if self._length is not None:
            return self._length if caller.in_pass else self._first_step + self._length
        length = self._steps * self.processes or self._longest
        if caller.adapter_method == "get_tf_dataset" and length:  # It takes two batches to show which sides vary.
            return max(length, 2)
        return length

    def _begin(self) -> None:
        """Keras is about to read. This may be called again, and then does nothing."""
        has_jumped = self._jumps != self.position.jumps
        if self._length is not None and (self._left < self._length or not has_jumped):
            return
        if self._trained and not has_jumped:  # Its own pass goes on, also if a callback has run another `fit`.
            self._enter(self._trained)
        else:
            self._enter(self._take_position())
        self._note_backup()
        if self._steps:
            length = self._steps * self.processes - self._first_step
        else:
            length = self._epoch_length - self._cursor.step
            self._expect(self._first_step + length)
        self._length = self._left = length

    def _read(self, index: int) -> Read:
        if not self._left:  # tf.data reads on for a moment after a stop.
            return Read(self._cursor.epoch, 0)
        if self._jumps != self.position.jumps:
            self._enter(self._take_position())
            self._untrained = deque([self._cursor] * len(self._untrained))
        count = self.processes
        if self._left - count <= self.process:  # The last batches go to other processes.
            count = self._left
        dealt = [self._advance() for _ in range(count)]
        self._left -= count
        self._untrained.append(self._cursor)
        epoch, step, *_ = dealt[self.process]
        order: Any = epoch.batch_order
        if order is None:
            order = range(max(self._epoch_length, step))
        own = order[step - 1 :: self.processes]
        return Read(epoch, int(own[0]), own[1:], "fit")

    def _count_step(self) -> None:
        if self._untrained:
            self._trained = self._untrained.popleft()
            if self._jumps == self.position.jumps:
                self.position.train_to(self._trained)

    def _end(self) -> None:
        self._length, self._left = None, 0
        self._untrained.clear()
        if not (self._steps or self._is_legacy):
            self._expect(self._longest)
        if self._trained and self._trained.is_end:
            if self.position.place is self._trained:
                self._leave_epoch()
            self._trained = None


class WrappedFit(Fit):
    """A `fit` on the user's own Sequence, which reads ours by index. Its passes are as long as it says."""

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__(sequence, caller, call)
        self._wrapper, self._name = caller.dataset, type(caller.dataset).__name__
        # Then Keras starts the wrapper anew in each round.
        self._restarts = self.has_workers or (self._is_legacy and bool(self._steps))
        self._runs_on, self._shuffles = bool(self._steps) and not self._restarts, False
        self._is_synchronous |= self._runs_on
        self._declared, self._longest = self._longest, 0  # our own length, and the wrapper's that follows from it
        self._is_exact = False  # Its steps can be our batches, one for one.
        self._trained_steps = self._reads_in_order = 0
        self._left_round: int | None = None
        has_own_end = all(type(self._wrapper).on_epoch_end is not base.on_epoch_end for base in SEQUENCE_BASES)
        if self.has_workers and self.is_wrapped and not has_own_end:
            raise ConfigError(
                f"{self._name} has workers, so it would get the same epoch for ever. "
                "Give it an on_epoch_end that calls the sequence's, or drop workers=: the sequence has its own threads."
            )

    def open(self, call: Caller) -> None:
        self._longest = self._wrapper_length()
        self._refuse_short_rounds(self._own_steps(self._longest))
        place = self.position.place
        if self.has_workers:  # They read before anything else tells that training has begun.
            skip_trained_rounds(self.sequence, call, rounds_are_passes=True)
            self._cut_to_rest(self.position.place)
        elif place.step and place.mover is Mover.USER:  # A trial, so that a refusal comes before the first step.
            declared, self._declared = self._declared, len(place.epoch.plan) - place.step
            self._cut_to_rest(place)
            self._declared, self.position.place = declared, place

    def _wrapper_length(self) -> int:
        if hasattr(self._wrapper, "num_batches"):
            return self._wrapper.num_batches or 0  # None is endless.
        return len(self._wrapper)

    def _refuse_short_rounds(self, length: int) -> None:
        if not length or self._steps in (0, self._whole_executions(length)):
            return
        if self._is_legacy:
            is_cut = self._steps > length
        else:
            is_cut = self.has_workers or length % self._steps_per_execution > 0
        if is_cut:
            raise ConfigError(
                f"Keras would cut epochs of {self._steps} steps short at the end of each pass over {self._name}, given "
                f"workers, steps_per_execution or legacy Keras. Drop steps_per_epoch. Or: {USE_THE_SEQUENCE}"
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Keras would end the round with the wrapper's pass, so the next pass is begun here, as Keras would."""
        super().on_train_batch_end(batch)
        iterator = self._keras_iterator()
        if not (self._runs_on and self._counted_steps < self._steps and hasattr(iterator, "_steps_seen")):
            return
        if iterator._num_batches and iterator._steps_seen >= iterator._num_batches:  # Another sequence may be first.
            iterator.data_adapter.on_epoch_end()
            iterator.data_adapter.on_epoch_begin()
            iterator._current_iterator, iterator._steps_seen = iter(iterator._get_iterator()), 0
        if not iterator._steps_seen:
            with self._lock:
                self._end()
                self._left_round = None

    def _batches_of_pass(self, epoch: Epoch) -> int:
        return self._whole_executions(self._own_steps(self._longest)) * self.processes or self._steps * self.processes

    def _length_for(self, caller: Caller) -> int:
        if self._round is None:
            return self._declared
        return self.sequence._measure(self.position.epoch)

    def _begin(self) -> None:
        if self._length is not None or self._left_round == self._round:
            return
        self._length = 0  # Asking for the wrapper's length leads back here.
        self._trained_steps = self._reads_in_order = 0
        if self.position.in_loop:  # The wrapper loops over the sequence, which needs no help.
            return
        self._cut_to_rest(self._take_position())
        if not self._counted_steps:
            self._note_backup()
        self._length = length = self._wrapper_length()
        self._is_exact = length == len(self.position.epoch.plan) and not self.has_workers and self.processes == 1
        if length:
            self._expect(length)

    def _cut_to_rest(self, place: Place) -> None:
        """In mid-epoch, shorten the epoch to its rest. That is exact if the wrapper's length follows ours."""
        if not place.step:
            return
        if not self._restarts:
            rest = replace(place.epoch, given_plan=place.epoch.plan, cut=place.step)
            self.position.place = place._replace(epoch=rest, step=0)
            if self._wrapper_length() == len(rest.plan):
                return
            self.position.place = place
        if place.mover is Mover.USER:
            raise ConfigError(
                f"{self._name} cannot resume from a state in mid-epoch: for that, a wrapper must take its length from "
                f"the sequence and have no workers. {USE_THE_SEQUENCE}"
            )
        self._leave_epoch()

    def _read(self, index: int) -> Read:
        self._begin()
        self.position.note_read()
        if index == self._reads_in_order and self._is_exact:
            self._reads_in_order += 1
        elif index != self._reads_in_order - 1:  # It may ask for inputs and targets apart.
            self._is_exact = False
        return self.sequence._read_by_index(index)

    def _count_step(self) -> None:
        if self._length is None or self.position.in_loop:
            return
        self._trained_steps += 1
        is_end = 0 < self._own_steps(self._length) <= self._trained_steps
        doubt = None
        if not is_end and (self._trained_steps > self._reads_in_order or self._jumps != self.position.jumps):
            doubt = (
                "A state in mid-epoch cannot tell which batches a wrapper has taken, unless it reads them in order, "
                f"as under fit(shuffle=False). {USE_THE_SEQUENCE}"
            )
        self.position.train_to(Place(self.position.epoch, self._trained_steps, Mover.TRAINER, True, is_end, doubt))

    def _end(self) -> None:
        if self._left_round == self._round or self.position.in_loop:
            return
        is_endless = not self._length
        if self._restarts or is_endless or self.position.place.is_end:
            self._leave_epoch()
            self._length, self._left_round = None, self._round
            if self._longest:
                self._expect(self._longest)
