"""Following a call of `fit`, so that the position is that of the batches which were trained, not read.

docs/contributing.md states the order in which Keras calls a sequence. A *round* is what Keras calls an epoch: with
`steps_per_epoch`, that is not a pass over the data.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from ..errors import ConfigError
from ..loader.position import Epoch, Mover, Place
from .caller import CALLBACK_BASES, SEQUENCE_BASES, Caller, calls_under_way
from .readers import Read, Reader

if TYPE_CHECKING:
    from .serving import ServingSequence

_USE_THE_SEQUENCE = "Pass the sequence itself to fit, and subclass it to change its batches."


class RowLimit(*CALLBACK_BASES):  # type: ignore[misc]
    """What `callback()` returns. It has no hooks: a `Fit` finds it among the arguments of `fit`."""

    def __init__(self, sequence: ServingSequence, max_batches: int) -> None:
        super().__init__()
        self.sequence, self.max_batches = sequence, max_batches

    def __deepcopy__(self, memo: dict[int, Any]) -> RowLimit:
        """A copy speaks of the same sequence, unless that is being copied with it."""
        return RowLimit(memo.get(id(self.sequence), self.sequence), self.max_batches)


class _StepCounter(*CALLBACK_BASES):  # type: ignore[misc]
    """Puts itself first among Keras's callbacks, so that all others see a position that includes their step."""

    def __init__(self, fit: Fit, callbacks: Any) -> None:
        super().__init__()
        self._fit, self._callbacks = fit, weakref.ref(callbacks)
        callbacks.callbacks = [self, *callbacks.callbacks]  # A new list, since Keras may be going through the old one.
        if fit.is_legacy:
            callbacks._should_call_train_batch_hooks = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._fit.enter_round(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._fit.begin_step(batch)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._fit.count_up_to(self._fit.whole_executions(batch + 1))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._fit.end_round()

    def on_train_end(self, logs: Any = None) -> None:
        self._fit.finish()
        self._leave()

    def on_train_begin(self, logs: Any = None) -> None:
        self._leave()  # The user's own CallbackList has kept it from a call that was interrupted.

    def _leave(self) -> None:
        if callbacks := self._callbacks():
            callbacks.callbacks = [callback for callback in callbacks.callbacks if callback is not self]


class Fit(Reader):
    """One call of `fit`. Until its first round begins, Keras only looks at the length and at shapes."""

    trains = True

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__(sequence, caller, call)
        arguments = call.variables
        self.is_legacy = caller.is_legacy
        self.steps_per_execution = int(arguments["self"].steps_per_execution or 1)
        self.steps = self._steps_of_round(arguments.get("steps_per_epoch"))
        self._begun_steps = self._counted_steps = self._first_step = 0  # of this round
        self._round: int | None = None  # None until Keras's first round begins
        self._has_backup = False
        self._keras_iterator: Any = lambda: None
        self._ends = self._unknown_reads = 0
        self._lock = threading.RLock()  # tf.data reads in its own threads.

        position, measure = self.position, sequence._measure
        place = position.start(Mover.TRAINER, measure, sequence._follow)
        self._jumps = position.jumps
        callbacks = arguments.get("callbacks")
        self._has_lone_callback = isinstance(callbacks, keras.callbacks.Callback) and not hasattr(
            callbacks, "callbacks"
        )
        limits = [limit for limit in _flatten(callbacks) if isinstance(limit, RowLimit)]
        lengths = [measure(place.epoch), *(limit.max_batches for limit in limits if limit.sequence is sequence)]
        if place.epoch.earlier or position.update_waits:
            lengths.append(measure(position.planned(place.epoch.number + 1)))
        self.longest = max(lengths)  # Keras keeps the first length that it hears for the whole call.
        self.refuse_uneven_batches(place.epoch, training=True)

    def _steps_of_round(self, steps: int | None) -> int | None:
        if not self.is_legacy and (limit := getattr(keras.config, "max_steps_per_epoch", lambda: None)()):
            steps = min(steps or limit, limit)
        if steps is None or steps < 1:
            return None
        if self.is_legacy:
            return steps
        return self.whole_executions(steps)

    def whole_executions(self, steps: int) -> int:
        return math.ceil(steps / self.steps_per_execution) * self.steps_per_execution

    # What Keras's adapter calls

    def length(self, caller: Caller) -> int:
        if not self._is_training(caller):
            return self._declared_length(caller)
        with self._lock:
            if caller.in_pass or self.is_legacy:  # Legacy Keras asks anew before each round.
                self._begin()
            return self._length(caller)

    def read(self, caller: Caller, index: int) -> Read:
        if caller.in_pass and self._is_training(caller):
            with self._lock:
                return self._read(index)
        if caller.in_pass and self._ends:
            self._unknown_reads += 1
            doubt = "This release of Keras hides which batches it has trained. Take the state between epochs."
            self.position.place = self.position.place._replace(is_read=True, doubt=doubt)
        return self.probe(caller, index)

    def begin(self, caller: Caller) -> None:
        if self._is_training(caller):
            with self._lock:
                self._begin()

    def end(self, caller: Caller) -> None:
        if self._is_training(caller):
            self.end_round()
        elif self._unknown_reads:  # A Keras that is not recognised still gets new epochs.
            self._leave_epoch()
        self._ends, self._unknown_reads = self._ends + 1, 0

    def _is_training(self, caller: Caller) -> bool:
        """Whether the first round has begun. That is when the callbacks exist, and the round's number is known."""
        with self._lock:
            if self._round is None and (call := fit_of(caller)):
                self._join(call.variables)
            return self._round is not None

    def _join(self, variables: Any) -> None:
        callbacks, handler = variables.get("callbacks"), variables.get("data_handler")
        if not hasattr(callbacks, "callbacks") or ("epoch" not in variables and handler is None):
            return
        if self.is_legacy:  # Its BackupAndRestore may also start in the middle of a round.
            first_round, self._first_step = handler._initial_epoch, variables.get("step", handler._initial_step)
        else:
            first_round = variables["epoch"]
        if iterator := handler or variables.get("epoch_iterator"):
            self._keras_iterator = weakref.ref(iterator)
        self._has_backup = any(type(callback).__name__ == "BackupAndRestore" for callback in callbacks.callbacks)
        _StepCounter(self, callbacks)
        if self._has_lone_callback:  # Keras would run it in the background, where it would get a later step's state.
            callbacks._async_train = False
        self._round, self._counted_steps = first_round, self._first_step
        self._begun_steps = self._first_step + self.steps_per_execution

        last = self.sequence._readers.get().backed_up
        if self._has_backup and last and last[:2] == (first_round, self.position.jumps):
            self.position.train_to(last[2])  # The model has gone back to the start of that round.
        elif (first_round or self._first_step) and not self.position.is_set:
            self.position.train_to(self._skip(first_round))

    # What the counter calls

    def enter_round(self, number: int) -> None:
        with self._lock:
            if number != self._round:
                self._round, self._begun_steps, self._counted_steps = number, 0, 0
                self._note_backup()

    def begin_step(self, step: int) -> None:
        with self._lock:
            self.count_up_to(step)  # Keras may report the end of a step late, from another thread.
            self._begun_steps = step + self.steps_per_execution
            self._begin()  # On JAX, a refusal from inside the step could cost the model its weights.

    def count_up_to(self, steps: int) -> None:
        with self._lock:
            while self._counted_steps < steps:
                self._counted_steps += 1
                self._count_step()

    def end_round(self) -> None:
        """Keras's hook and the counter both call this: a wrapper may not forward the one, and a stop skips it."""
        with self._lock:
            self.count_up_to(self._begun_steps)
            self._first_step = 0
            self._end()

    def finish(self) -> None:
        self.sequence._readers.get().backed_up = None
        self.position.loader.discard("fit")

    # For both kinds of `fit`

    def _note_backup(self) -> None:
        if self._has_backup:
            self.sequence._readers.get().backed_up = self._round, self.position.jumps, self.position.place

    def _take_position(self) -> Place:
        position = self.position
        place = position.place
        if place.mover is Mover.TRAINER and not (place.step or place.is_read or place.epoch.is_reordered):
            # Someone may have looked at this epoch before the callbacks ran that its sampler listens to.
            position.place = place._replace(epoch=position.planned(place.epoch.number))
        position.start(Mover.TRAINER, self.sequence._measure, self.sequence._follow)
        position.note_read()
        self._jumps = position.jumps
        self.refuse_uneven_batches(position.epoch, training=True)
        return position.place

    def _leave_epoch(self) -> None:
        self.position.train_to(Place(self.sequence._follow(self.position.epoch), mover=Mover.TRAINER))

    def _expect(self, batches: int) -> None:
        """Tell Keras how long a pass is. It would find a short one's end by reading past it, and some releases warn."""
        iterator = self._keras_iterator()
        if hasattr(iterator, "_num_batches"):
            iterator._num_batches = self.share.steps(batches)
        elif hasattr(iterator, "_inferred_steps") and not self.steps:
            iterator._inferred_steps = batches

    def _declared_length(self, caller: Caller) -> int:
        raise NotImplementedError

    def _skip(self, rounds: int) -> Place:
        """Where an unbroken run would be after that many rounds."""
        raise NotImplementedError

    def _begin(self) -> None:
        """Keras is about to read. This may be called again, and then does nothing."""
        raise NotImplementedError

    def _length(self, caller: Caller) -> int:
        raise NotImplementedError

    def _read(self, index: int) -> Read:
        raise NotImplementedError

    def _count_step(self) -> None:
        raise NotImplementedError

    def _end(self) -> None:
        raise NotImplementedError


class DirectFit(Fit):
    """A `fit` on the sequence itself. It gets the planned batches in order, whichever it asks for.

    Keras is told that the sequence is as long as a round. So it reads nothing ahead of a round's callbacks, and never
    cuts a round short.
    """

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__(sequence, caller, call)
        # Outside train mode, Keras's shuffling would be the only one.
        self._shuffles = bool(call.variables.get("shuffle")) and not self.position.loader.settings.training
        self._cursor, self._epoch_length = self.position.place, 0  # after the last batch that was read
        self._trained: Place | None = None
        self._untrained: deque[Place] = deque()  # the place after each step that was read
        self._round_length: int | None = None  # None between rounds
        self._left = 0

    def _declared_length(self, caller: Caller) -> int:
        length = self.longest
        if self.steps:
            length = self.steps * self.share.processes
        if caller.adapter_method == "get_tf_dataset" and length:  # It takes two batches to show which sides vary.
            return max(length, 2)
        return length

    def _skip(self, rounds: int) -> Place:
        epoch, step = self.position.epoch, self._first_step
        if self.steps:
            step += rounds * self.steps * self.share.processes
            while 0 < (length := self.sequence._measure(epoch)) <= step:
                epoch, step = self.sequence._follow(epoch), step - length
        else:
            epoch = self.sequence._epoch_after(rounds)
        return Place(self._shuffled(epoch), step, Mover.TRAINER)

    def _shuffled(self, epoch: Epoch) -> Epoch:
        if not self._shuffles:
            return epoch
        rng = np.random.default_rng([epoch.loader.settings.seed, epoch.number])
        return replace(epoch, given_plan=epoch.plan, batch_order=rng.permutation(self.sequence._measure(epoch)))

    def _enter(self, place: Place) -> None:
        if not place.step:
            place = place._replace(epoch=self._shuffled(place.epoch))
        self._cursor, self._epoch_length = place, self.sequence._measure(place.epoch)

    def _begin(self) -> None:
        has_jumped = self._jumps != self.position.jumps
        if self._round_length is not None and (self._left < self._round_length or not has_jumped):
            return
        if self._trained and not has_jumped:  # Its own pass goes on, also if a callback has run another `fit`.
            self._enter(self._trained)
        else:
            self._enter(self._take_position())
        self._note_backup()
        if self.steps:
            length = self.steps * self.share.processes - self._first_step
        else:
            length = self._epoch_length - self._cursor.step
            if length > self.longest and not self.is_legacy:
                rows = len(self._cursor.epoch.plan.rows) * self.position.loader.settings.world_size
                raise ConfigError(
                    f"The data has grown to {length} batches, but Keras was told of {self.longest} when fit began. "
                    f"So that it skips none, pass callbacks=[seq.callback(max_rows={rows})] or more."
                )
            self._expect(self._first_step + length)
        self._round_length = self._left = length

    def _length(self, caller: Caller) -> int:
        if self._round_length is None:
            return self._declared_length(caller)
        if caller.in_pass:
            return self._round_length
        return self._first_step + self._round_length

    def _read(self, index: int) -> Read:
        if not self._left:  # tf.data reads on for a moment after a stop.
            return Read(self._cursor.epoch, 0)
        if self._jumps != self.position.jumps:
            self._enter(self._take_position())
            self._untrained = deque([self._cursor] * len(self._untrained))
        dealt = [self._advance() for _ in range(min(self.share.processes, self._left))]
        self._left -= len(dealt)
        if self._left <= self.share.process:  # The last batches go to other processes.
            for _ in range(self._left):
                self._advance()
            self._left = 0
        self._untrained.append(self._cursor)
        epoch, step = dealt[self.share.process]
        indices: Any = epoch.batch_order
        if indices is None:
            indices = range(max(self._epoch_length, step + 1))
        upcoming = indices[step + self.share.processes :: self.share.processes]
        return Read(epoch, int(indices[step]), upcoming, "fit")

    def _advance(self) -> tuple[Epoch, int]:
        if self._cursor.step >= self._epoch_length:
            self._enter(Place(self.sequence._follow(self._cursor.epoch)))
            self.refuse_uneven_batches(self._cursor.epoch, training=True)
        epoch, step = self._cursor[:2]
        self._cursor = Place(epoch, step + 1, Mover.TRAINER, True, step + 1 == self._epoch_length)
        return epoch, step

    def _count_step(self) -> None:
        if self._untrained:
            self._trained = self._untrained.popleft()
            if self._jumps == self.position.jumps:
                self.position.train_to(self._trained)

    def _end(self) -> None:
        self._round_length, self._left = None, 0
        self._untrained.clear()
        if not (self.steps or self.is_legacy):
            self._expect(self.longest)
        if self._trained and self._trained.is_end:
            if self.position.place is self._trained:
                self._leave_epoch()
            self._trained = None


class WrappedFit(Fit):
    """A `fit` on the user's own Sequence, which reads ours by index. Its passes are as long as it says."""

    def __init__(self, sequence: ServingSequence, caller: Caller, call: Caller) -> None:
        super().__init__(sequence, caller, call)
        self.wrapper = wrapper = caller.dataset
        self._has_workers = has_workers(caller, call)
        # Then Keras starts the wrapper anew in each round.
        self._restarts = self._has_workers or (self.is_legacy and self.steps is not None)
        self._told = 0
        self._pass_length: int | None = None  # None between passes
        self._is_exact = False  # Its steps can be our batches, one for one.
        self._trained_steps = self._reads_in_order = 0
        self._left_round: int | None = None
        self._first_round = call.variables.get("initial_epoch") or 0
        has_own_end = all(type(wrapper).on_epoch_end is not base.on_epoch_end for base in SEQUENCE_BASES)
        if self._has_workers and self._is_wrapped and not has_own_end:
            raise ConfigError(
                f"{type(wrapper).__name__} has workers, so it would get the same epoch for ever. "
                "Give it an on_epoch_end that calls the sequence's, or drop workers=: the sequence has its own threads."
            )

    def open(self) -> None:
        self._told = self._wrapper_length()
        place = self.position.place
        if self._has_workers:  # They read before anything else tells that training has begun.
            if self._first_round and not self.position.is_set:
                self.position.train_to(self._skip(self._first_round))
            self._cut_to_rest(self.position.place)
        elif place.step and place.mover is Mover.USER:  # A trial, so that a refusal comes before the first step.
            longest, self.longest = self.longest, len(place.epoch.plan) - place.step
            self._cut_to_rest(place)
            self.longest, self.position.place = longest, place

    def _wrapper_length(self) -> int:
        if hasattr(self.wrapper, "num_batches"):
            return self.wrapper.num_batches or 0  # None is endless.
        return len(self.wrapper)

    def _declared_length(self, caller: Caller) -> int:
        return self.longest

    def _skip(self, rounds: int) -> Place:
        if self._has_workers and rounds != self._first_round:
            raise ConfigError(f"A wrapper with workers cannot resume from a backup. {_USE_THE_SEQUENCE}")
        passes, step = rounds, 0
        if self.steps and not self._restarts and self._told:  # Keras cuts a round short at the end of a pass.
            passes, rest = divmod(rounds, math.ceil(self.share.steps(self._told) / self.steps))
            step = rest * self.steps * self.share.processes
        return Place(self.sequence._epoch_after(passes), step, Mover.TRAINER)

    def _begin(self) -> None:
        if self._pass_length is not None or self._left_round == self._round:
            return
        self._pass_length = 0  # Asking for the wrapper's length leads back here.
        self._trained_steps = self._reads_in_order = 0
        if self.position.in_loop:  # The wrapper loops over the sequence, which needs no help.
            return
        self._cut_to_rest(self._take_position())
        self._note_backup()
        self._pass_length = length = self._wrapper_length()
        if length > self._told and not self.is_legacy:
            raise ConfigError(
                f"The wrapper has grown to {length} batches, but Keras was told of {self._told} when fit began. "
                "So that it skips none, pass callbacks=[seq.callback(max_rows=...)], or call fit again after growth."
            )
        self._is_exact = length == len(self.position.epoch.plan) and not self._has_workers and self.share.processes == 1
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
                f"{type(self.wrapper).__name__} cannot resume from a state in mid-epoch: for that, a wrapper must "
                f"take its length from the sequence and have no workers. {_USE_THE_SEQUENCE}"
            )
        self._leave_epoch()

    def _length(self, caller: Caller) -> int:
        return self.sequence._measure(self.position.epoch)

    def _read(self, index: int) -> Read:
        self._begin()
        self.position.note_read()
        if index == self._reads_in_order and self._is_exact:
            self._reads_in_order += 1
        elif index != self._reads_in_order - 1:  # It may ask for inputs and targets apart.
            self._is_exact = False
        return self.sequence._read_by_index(index)

    def _count_step(self) -> None:
        if self._pass_length is None or self.position.in_loop:
            return
        self._trained_steps += 1
        is_end = 0 < self.share.steps(self._pass_length) <= self._trained_steps
        doubt = None
        if not is_end and (self._trained_steps > self._reads_in_order or self._jumps != self.position.jumps):
            doubt = (
                "A state in mid-epoch cannot tell which batches a wrapper has taken, unless it reads them in order, "
                f"as under fit(shuffle=False). {_USE_THE_SEQUENCE}"
            )
        self.position.train_to(Place(self.position.epoch, self._trained_steps, Mover.TRAINER, True, is_end, doubt))

    def _end(self) -> None:
        if self._left_round == self._round or self.position.in_loop:
            return
        is_endless = not self._pass_length
        if self._restarts or is_endless or self.position.place.is_end:
            self._leave_epoch()
            self._pass_length, self._left_round = None, self._round
            if self._told:
                self._expect(self._told)


def has_workers(caller: Caller, call: Caller) -> bool:
    """Whether Keras reads from a pool of its own, by index and far ahead."""
    if caller.is_legacy:
        workers, forks = call.variables.get("workers", 1), call.variables.get("use_multiprocessing")
    else:
        workers, forks = caller.dataset.workers, caller.dataset.use_multiprocessing
    return bool(workers > 1 or (workers and forks))


def fit_of(caller: Caller) -> Caller | None:
    """The call of `fit` whose training data the caller's adapter may be reading."""
    calls = [caller]
    if not caller.method:
        calls = calls_under_way()
    return next((call for call in calls if call.method == "fit" and call.variables.get("x") is caller.dataset), None)


def new_reader(sequence: ServingSequence, caller: Caller) -> Reader:
    call = fit_of(caller)
    # `fit` also makes the adapter for validation, but only after its first round.
    if call is None or ("epoch" in call.variables and not caller.in_pass):
        return Reader(sequence, caller, caller)
    if caller.dataset is sequence and not has_workers(caller, call):
        return DirectFit(sequence, caller, call)
    return WrappedFit(sequence, caller, call)


def _flatten(callbacks: Any) -> Iterator[Any]:
    """The argument of `fit` may be one callback, nested lists or a CallbackList."""
    callbacks = getattr(callbacks, "callbacks", callbacks)
    if isinstance(callbacks, list | tuple):
        for callback in callbacks:
            yield from _flatten(callback)
    else:
        yield callbacks
