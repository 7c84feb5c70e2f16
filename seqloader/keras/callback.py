"""The callback that tells a sequence which batches have been trained on."""

from __future__ import annotations

from typing import Any

import keras

from .passes import Passes


class StepCounter(keras.callbacks.Callback):
    """Reading a batch is not training on it: Keras reads ahead."""

    def __init__(self, passes: Passes) -> None:
        super().__init__()
        self._passes = passes

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._passes.step_began(self.model.steps_per_execution)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._passes.step_ended()
