"""Who is calling a sequence.

`fit(shuffle=False)` and `evaluate` make the very same calls, with no arguments to tell them apart, so the call stack
has to. Only public things are looked for: the module that defines `PyDataset`, where Keras makes one adapter object
for each reader, and `fit`, `evaluate` and `predict` with their arguments.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import keras

from . import legacy

_ADAPTER_MODULES = {keras.utils.PyDataset.__module__, legacy.ADAPTER_MODULE}
_DATASET_TYPES = (keras.utils.PyDataset, *legacy.SEQUENCE_BASES)
_KERAS_PACKAGES = ("keras.", "tf_keras.")
_METHODS = ("fit", "evaluate", "predict")


class Caller(NamedTuple):
    adapter: Any = None  # the object through which Keras reads, if it is Keras that reads
    in_pass: bool = False  # from the adapter's generator, whose batches go to the model
    in_callback: bool = False  # from the user's own code, inside `fit`, `evaluate` or `predict`
    by_dataloader: bool = False  # from PyTorch's DataLoader


def find_caller() -> Caller:
    """This runs for every batch. Under Keras it stops at the adapter, which is a frame or two away."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if module in _ADAPTER_MODULES:
            owner = frame.f_locals.get("self")
            if owner is not None and not isinstance(owner, _DATASET_TYPES):
                return Caller(owner, in_pass=bool(frame.f_code.co_flags & inspect.CO_GENERATOR))
        elif frame.f_code.co_name in _METHODS and module.startswith(_KERAS_PACKAGES):
            return Caller(in_callback=True)
        elif module.startswith("torch.utils.data."):
            return Caller(by_dataloader=True)
        frame = frame.f_back
    return Caller()


def find_method() -> FrameType | None:
    """The frame of the innermost `fit`, `evaluate` or `predict`. In tf.data's threads there is none."""
    for frame in _stack():
        if frame.f_code.co_name in _METHODS and is_keras(frame):
            return frame
    return None


def before_step() -> bool:
    """Whether a callback is being told that a training step begins."""
    return any(frame.f_code.co_name == "on_train_batch_begin" for frame in _stack())


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def is_keras(frame: FrameType) -> bool:
    return module_of(frame).startswith(_KERAS_PACKAGES)


def is_legacy(adapter: Any) -> bool:
    return type(adapter).__module__ == legacy.ADAPTER_MODULE


def dataset_of(adapter: Any) -> Any:
    """The Sequence that an adapter reads: one of ours, or the user's wrapper around it."""
    return next((value for value in vars(adapter).values() if isinstance(value, _DATASET_TYPES)), None)


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
