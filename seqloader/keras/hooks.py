"""Wrappers around the methods that Keras calls, so that we see each call before a subclass's override does."""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from ..loader.cursor import Read
from ..loader.training import UNRECOGNISED
from . import legacy
from .caller import Caller, find_caller, is_keras, module_of

if TYPE_CHECKING:
    from .serving import ServingSequence


class ThreadState(threading.local):
    """What one thread is in the middle of."""

    def __init__(self) -> None:
        self.read: Read | None = None  # Until it is served, the sequence shows this thread that read's epoch.
        self.ending: Caller | None = None  # Who has called a subclass's `on_epoch_end`.
        self.has_ended = False  # It has called ours.
        self.spare_key: object = None
        self.spare_parts: dict[int, Any] = {}


def route_getitem(getitem: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    """Lets the reader choose the batch, so that a subclass gets the index of the batch that is trained."""

    @wraps(getitem)
    def routed(self: ServingSequence, index: int) -> Any:
        if type(self).__getitem__ is not routed or self._reading.get().read is not None:
            return getitem(self, index)
        caller, index = find_caller(), operator.index(index)
        if index < 0 and -len(self) <= index:
            index += len(self)
        if caller.adapter is not None:
            read = self._router.reader(caller, self).read(caller, index, self._measure)
            if not caller.in_pass:  # Keras fixes every side on which its first two batches agree.
                read = read._replace(parity=index % 2)
            return self._serve(read)
        batch = self._serve(Read(self._loader.epoch, index))
        if not caller.in_callback:
            self._router.by_index.note_read(index, caller.by_dataloader)
            self._loader.progress.count(index)
        return batch

    return routed


def route_len(length: Callable[[Any], int]) -> Callable[[Any], int]:
    """Legacy Keras and PyTorch ask `len` where Keras 3 asks `num_batches`."""

    @wraps(length)
    def routed(self: ServingSequence) -> int:
        frame = sys._getframe(1)
        module = module_of(frame)
        if module == legacy.ADAPTER_MODULE:
            return self._length_for(find_caller())
        if module == "torch.utils.data.sampler" and frame.f_code.co_name in ("__iter__", "num_samples"):
            self._router.by_index.note_dataloader()
        return length(self)

    return routed


def route_epoch_end(on_epoch_end: Callable[[Any], None]) -> Callable[[Any], None]:
    """Ends the epoch also when a subclass only reshuffles. Its order stays, but noise and updates move on."""

    @wraps(on_epoch_end)
    def routed(self: ServingSequence, *arguments: Any, **keywords: Any) -> None:
        thread, loader = self._reading.get(), self._loader
        if thread.ending is not None:
            return on_epoch_end(self, *arguments, **keywords)
        caller, number = find_caller(), loader.number
        if caller.in_pass:  # A wrapper ends the epoch by itself, in the middle of a read.
            caller = Caller()
        if caller.adapter is not None:
            self._router.reader(caller, self)  # A new reader may leave a spent epoch, and must do so first.
            number = loader.number
        elif is_keras(sys._getframe(1)) and loader.planner.training:
            loader.warn_once("unrecognised", UNRECOGNISED)
        was_read = loader.progress.started
        thread.ending, thread.has_ended = caller, False
        try:
            on_epoch_end(self, *arguments, **keywords)
            # A hand-written `__init__` often calls the hook for its first order, which ends nothing.
            if not thread.has_ended and loader.number == number and (was_read or caller.adapter is not None):
                _end_keeping_order(self)
        finally:
            thread.ending = None

    return routed


def _end_keeping_order(sequence: ServingSequence) -> None:
    loader = sequence._loader
    before = loader.epoch
    sequence._end_epoch()
    if loader.number != before.number and loader.pipeline is before.pipeline and not before.plan.is_the_samplers:
        loader.set_rows(before.plan.rows)
