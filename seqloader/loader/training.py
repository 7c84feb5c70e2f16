"""The cursor of one `fit`, which follows what is trained rather than what is read.

`schedule.py` says what rounds and passes are.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from ..concurrency import PerProcess
from .cursor import Cursor, Read
from .epoch import Epoch
from .loader import Loader
from .schedule import Schedule

Measure = Callable[[Epoch], int]  # The length of an epoch, which a subclass may define.

UNRECOGNISED = (
    "Keras is reading this sequence in a way that seqloader does not recognise, so rows may be repeated or skipped. "
    "Pass no workers= to fit, upgrade seqloader, or train on seq.to_tf_dataset()."
)


class Training:
    """What every `fit` has, whether it reads the sequence itself or a wrapper around it."""

    def __init__(self, loader: Loader, schedule: Schedule) -> None:
        self.loader, self.schedule = loader, schedule
        self.frozen_length = 0  # The batches of a pass, as Keras was told when it began.
        self.counted = False  # The callback reports the steps.
        self.finished = False  # The callback has seen it end.
        self._fresh = loader.number == 0 and not loader.resumed
        self._moves = loader.moves
        self._running_steps = 0

    @property
    def overridden(self) -> bool:
        """Whether the user has moved the sequence since the last read."""
        return self._moves != self.loader.moves

    def skip_rounds(self, rounds: int) -> None:
        """Go to where an unbroken run would be after that many rounds, unless the sequence has its own position."""
        loader, steps = self.loader, self.schedule.round_steps
        if not rounds or not self._fresh or loader.moves:
            return
        if steps is None:
            loader.enter(loader.plan_epoch(rounds))
            return
        epoch, position = loader.epoch, 0
        for _ in range(rounds):
            position += steps * self.schedule.share.count
            while not self.schedule.share.of(position, len(epoch.plan)):
                if self.schedule.pass_per_round:
                    position -= len(epoch.plan)
                else:
                    position = 0  # Keras cuts a round short at the end of a pass.
                epoch = loader.plan_epoch(epoch.number + 1)
                if position == 0:
                    break
        loader.enter(epoch, position)

    def begin_step(self, steps: int) -> None:
        self.counted, self._running_steps = True, steps

    def end_step(self) -> None:
        raise NotImplementedError

    def position(self, with_running_step: bool) -> tuple[Epoch, int] | None:
        """The epoch in training and its trained batches, or None if the loader's own position holds.

        A callback that is listed before ours sees the end of a step first, and so needs `with_running_step`.
        """
        raise NotImplementedError

    def _warn_of_restart(self, advice: str) -> None:
        self.loader.warn_once(advice, f"This state restarts the epoch, as its trained batches are unknown. {advice}.")


class DirectTraining(Training):
    """Gives a `fit` the batches of each epoch in order, whichever it asks for."""

    def __init__(self, loader: Loader, schedule: Schedule) -> None:
        super().__init__(loader, schedule)
        self._cursor: Cursor | None = None  # None between epochs
        self._untrained: deque[tuple[Epoch, int]] = deque()  # handed out, with the position before each
        self._left_in_pass = 0
        self._in_round = False
        self._has_read = False
        self._by_index = False  # Outside train mode, Keras's shuffling is the only one, so it stays.
        self._permuted = False
        self._lock = PerProcess(threading.RLock)  # tf.data reads in its own threads.

    @property
    def between_epochs(self) -> bool:
        return self._cursor is None or self.overridden

    def begin_round(self) -> None:
        with self._lock.get():
            self._in_round = True
            if self.between_epochs:
                self.loader.settle_plan()
            elif self._cursor and self._cursor.epoch.number == self.loader.number:
                self.loader.progress.trained = True

    def remaining(self, measure: Measure) -> int:
        """The batches of the epoch that the next read belongs to, from that read on."""
        with self._lock.get():
            if self._cursor and not self.overridden:
                return self._cursor.stop - self._cursor.position
            return measure(self.loader.epoch) - self.loader.progress.resume_at

    def begin_pass(self, measure: Measure) -> int:
        """Returns how many batches the pass has, for all processes together."""
        with self._lock.get():
            if self._untrained or self._left_in_pass:
                self.loader.warn_once("unrecognised", UNRECOGNISED)
                self._untrained.clear()
                self._move_loader()
            if self.schedule.pass_per_round:
                self.begin_round()
            cursor = self._open_cursor(measure)
            length = self._pass_length(cursor)
            self._left_in_pass = len(self.schedule.share.of(0, length))
            self._by_index = not self.loader.planner.training and length == cursor.stop and not cursor.position
            self._permuted = False
            return length

    def _pass_length(self, cursor: Cursor) -> int:
        """A pass that is longer than the rest of the epoch runs on into the next."""
        schedule, steps = self.schedule, self.schedule.round_steps
        if schedule.pass_per_round:
            return steps or self.frozen_length
        remaining = cursor.stop - cursor.position
        if steps and (cursor.position or cursor.epoch.earlier):
            own_steps = schedule.whole_executions(len(schedule.share.of(0, remaining)))
            if own_steps % steps == 0:  # Keras would find the end only by starting a round with no batch in it.
                return self.frozen_length
        return min(remaining, self.frozen_length)

    def read(self, asked: int, measure: Measure) -> Read:
        """The next batch. `asked` is the index that Keras wants."""
        with self._lock.get():
            if not self._left_in_pass:
                self.begin_pass(measure)
            cursor, share = self._open_cursor(measure), self.schedule.share
            batches = share.of(cursor.position, cursor.stop)
            self._untrained.append((cursor.epoch, cursor.position))
            cursor.position += share.count
            self._left_in_pass -= 1
            self._has_read = True
            if self._by_index and asked != batches[0]:
                self._permuted = True
                return Read(cursor.epoch, asked, (), "fit")
            return Read(cursor.epoch, batches[0], batches[1:], "fit")

    def _open_cursor(self, measure: Measure) -> Cursor:
        """The cursor, moved to the next epoch if it has no batch left."""
        loader, cursor = self.loader, self._cursor
        if self.overridden:
            cursor, self._moves = None, loader.moves
        if cursor and self._has_batches(cursor):
            return cursor
        if cursor and loader.number <= cursor.epoch.number:
            epoch, position = loader.plan_epoch(cursor.epoch.number + 1), 0  # The loader waits for the training.
        else:
            loader.leave_spent_epoch()
            epoch, position = loader.epoch.snapshot(), loader.progress.resume_at
            loader.progress.started, loader.progress.trained = True, self._in_round
        self._cursor = Cursor(epoch, position, measure(epoch))
        return self._cursor

    def _has_batches(self, cursor: Cursor) -> bool:
        return bool(self.schedule.share.of(cursor.position, cursor.stop))

    def end_step(self) -> None:
        with self._lock.get():
            self._count_trained(self._running_steps)
            self._running_steps = 0

    def end_round(self) -> None:
        with self._lock.get():
            if self._in_round and not self._has_read and self._cursor is None:
                self.loader.warn_once("unrecognised", UNRECOGNISED)
                self.loader.finish_epoch()
            if self._in_round and not self.counted:
                self._count_trained(self.schedule.round_steps or len(self._untrained))
            self._in_round, self._running_steps = False, 0
            self._move_loader()

    def _count_trained(self, steps: int) -> None:
        for _ in range(min(steps, len(self._untrained))):
            self._untrained.popleft()

    def _move_loader(self) -> None:
        """Make the loader's epoch the one that is being trained."""
        loader, cursor = self.loader, self._cursor
        if cursor is None or self.overridden:
            return
        epoch, position = self._position_after(cursor, 0)
        if epoch.number > loader.number:
            loader.enter(epoch)
            loader.progress.started, loader.progress.trained = True, position > 0
        if not self._untrained and not self._has_batches(cursor):
            self._cursor = None
            if loader.number == epoch.number:  # Else another `fit` has gone further.
                loader.finish_epoch()

    def _position_after(self, cursor: Cursor, steps: int) -> tuple[Epoch, int]:
        """Where training stands once that many more steps are done."""
        if steps < len(self._untrained):
            return self._untrained[steps]
        return cursor.epoch, cursor.position

    def position(self, with_running_step: bool) -> tuple[Epoch, int] | None:
        with self._lock.get():
            cursor = self._cursor
            if cursor is None or self.overridden:
                return None
            steps = 0
            if with_running_step:
                steps = self._running_steps
            epoch, position = self._position_after(cursor, steps)
            if epoch is cursor.epoch and not self.schedule.share.of(position, cursor.stop):
                return self.loader.plan_epoch(epoch.number + 1), 0  # Keras cannot train an epoch with no batch left.
            if self._permuted:
                self._warn_of_restart('Train on a sequence with mode="train"')
                return epoch, 0
            if self._in_round and not self.counted and self._untrained:
                self._warn_of_restart("Pass callbacks=[seq.callback()] to fit")
            return epoch, position
