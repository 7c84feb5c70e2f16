"""The epochs of a `fit` that reads through a wrapper."""

from __future__ import annotations

from collections.abc import Callable

from .epoch import Epoch
from .loader import Loader
from .schedule import Schedule
from .training import Training


class WrappedTraining(Training):
    """A `fit` on the user's own Sequence around ours. That reads by index, so all that moves is the epoch."""

    def __init__(self, loader: Loader, schedule: Schedule) -> None:
        super().__init__(loader, schedule)
        self._has_read = False
        self._start_epoch()

    def _start_epoch(self) -> None:
        self._moves = self.loader.moves
        self._rounds = self._reads = self._trained_steps = 0
        self._in_order = True

    def note_read(self, index: int) -> None:
        if self.overridden:
            self._start_epoch()
        if index != self._reads:
            self._in_order = False
        self._reads += 1
        self._has_read = True
        self.loader.progress.started = self.loader.progress.trained = True

    def cut_to_rest(self, wrapper_length: Callable[[], int]) -> None:
        """After a resume, shorten the epoch to its rest. That is exact if the wrapper's length follows ours."""
        loader = self.loader
        whole, position, length = loader.epoch, loader.progress.resume_at, wrapper_length()
        if not position:
            return
        if self.schedule.round_steps is None and not self.schedule.pass_per_round:
            loader.enter(whole.without_first(position))
            if wrapper_length() == length - position:
                return
        loader.enter(whole)
        loader.warn_once(
            "wrapper resume",
            f"This wrapper cannot resume in mid-epoch, so {position} batches are trained again. "
            "Pass the sequence itself to fit, and subclass it to change its batches.",
        )

    def end_step(self) -> None:
        self._trained_steps += self._running_steps
        self._running_steps = 0

    def end_round(self, pass_length: int, restarts: bool) -> None:
        """`pass_length` is the wrapper's, and `restarts` says that Keras reads it anew in every round."""
        self._running_steps = 0
        if self._has_read and not self._reads and not self._rounds:
            return  # Keras may end a round twice.
        self._rounds += 1
        steps = self.schedule.round_steps
        if steps and self._rounds * steps < len(self.schedule.share.of(0, pass_length)):
            if not restarts:
                self.loader.progress.trained = True
                return
            self.loader.warn_once(
                "wrapper steps",
                "Keras starts this wrapper anew after steps_per_epoch, so some rows come again before others have "
                "come. Pass the sequence itself to fit, and subclass it to change its batches.",
            )
        self.loader.finish_epoch()
        self._start_epoch()

    def position(self, with_running_step: bool) -> tuple[Epoch, int] | None:
        epoch = self.loader.epoch
        position = self._trained_steps
        if with_running_step:
            position += self._running_steps
        if self.overridden or not (self._reads or self._rounds or position):
            return None
        if not (self.counted and self._in_order and self._reads):
            self._warn_of_restart("Pass the sequence itself to fit, not a wrapper, with callbacks=[seq.callback()]")
            return epoch, 0
        if position >= len(epoch.plan):
            return self.loader.plan_epoch(epoch.number + 1), 0
        return epoch, position
