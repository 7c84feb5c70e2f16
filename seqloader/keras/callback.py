"""The callback that tells a sequence which batches have been trained on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import keras

from . import legacy

if TYPE_CHECKING:
    from .readers import Fit
    from .router import Router


class StepCounter(keras.callbacks.Callback, *legacy.CALLBACK_BASES):  # type: ignore[misc]
    """Reading a batch is not training on it: Keras reads ahead. `max_batches` is the longest epoch to come."""

    def __init__(self, router: Router, max_batches: int) -> None:
        super().__init__()
        self.router, self.max_batches = router, max_batches
        self._fit: Fit | None = None
        self._has_begun = False

    def __deepcopy__(self, memo: dict[int, Any]) -> StepCounter:
        """A copy counts on the same sequence, unless that is being copied with it."""
        return StepCounter(memo.get(id(self.router), self.router), self.max_batches)

    def on_train_begin(self, logs: Any = None) -> None:
        self._fit, self._has_begun = self.router.fit_of(self.model), False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._fit and not self._has_begun:
            self._fit.start_at(epoch)
        self._has_begun = True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._fit:
            self.router.training = self._fit.training
            self._fit.training.begin_step(self._fit.training.schedule.steps_per_execution)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._fit:
            self._fit.training.end_step()

    def on_train_end(self, logs: Any = None) -> None:
        if self._fit:
            self._fit.finish()
        self._fit = None
