"""Filling a batch, run by run, and dealing with the bad rows in it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..errors import SampleError
from ..fields import Spec
from ..sources.decoding import Lap, no_timing
from .buffers import BufferPool
from .pipeline import Pipeline
from .plan import BatchPlan
from .randomness import SampleKeys
from .replace import Replacement

_NOT_THE_FILES_FAULT = ("size", "transform")


class Batch:
    """The arrays of one batch. After `start`, threads may `fill` separate slots of it at once."""

    def __init__(self, pipeline: Pipeline, order: BatchPlan, buffers: BufferPool, lap: Lap = no_timing) -> None:
        self.order = order
        self.arrays: dict[str, np.ndarray] = {}
        self.rows = list(order.rows)  # with replacements
        self.replacements: list[Replacement] = []
        self.unwanted = False
        self._pipeline, self._buffers, self._lap = pipeline, buffers, lap

    def start(self) -> range:
        """Make the arrays, and return the slots that are still to be filled."""
        if self._pipeline.specs:
            self._allocate()
            return range(len(self.rows))
        self._fill_slot(0, self._load_first)
        return range(1, len(self.rows))

    def fill(self, slots: range) -> None:
        while slots and not self.unwanted:
            length = self._pipeline.run_length
            self._fill_run(slots[:length])
            slots = slots[length:]

    def _fill_run(self, slots: range) -> None:
        if len(slots) > 1:
            try:
                self._load(self.rows[slots.start : slots.stop], slots)
                return
            except SampleError as error:  # One at a time, the bad rows show themselves.
                if error.kind in _NOT_THE_FILES_FAULT:
                    raise
        for slot in slots:
            self._fill_slot(slot, self._load)

    def _fill_slot(self, slot: int, load: Callable[[list[int], range], None]) -> None:
        """With its own row, or else with the first substitute that loads."""
        slots, errors = range(slot, slot + 1), []
        for row in self._pipeline.substitutes.row_then_substitutes(self.rows[slot], self._keys(slots)):
            try:
                load([row], slots)
            except SampleError as error:
                if error.kind in _NOT_THE_FILES_FAULT:
                    raise
                errors.append(error.at(row=row))
            else:
                self.rows[slot] = row
                self.replacements.extend([Replacement.of(error, self.order.epoch, row) for error in errors])
                return
        errors[0].remedy = errors[0].remedy.rstrip(".") + self._pipeline.on_bad_row.hint
        raise errors[0].at()

    def _load(self, rows: list[int], slots: range) -> None:
        into = self._views(slots)
        run = self._pipeline.read(rows, self._keys(slots), into, self._lap)
        self._pipeline.write(run, rows, into)
        self._lap("scale")

    def _load_first(self, rows: list[int], slots: range) -> None:
        """The arrays cannot be made until a sample has shown their shapes."""
        run = self._pipeline.read(rows, self._keys(slots), None, self._lap)
        self._pipeline.learn_specs(run, rows[0])
        self._allocate()
        self._pipeline.write(run, rows, self._views(slots))
        self._lap("scale")

    def _allocate(self) -> None:
        for name, spec in self._pipeline.specs.items():
            self.arrays[name] = self._buffers.empty(name, (len(self.rows), *spec.shape), spec.dtype)

    def _views(self, slots: range) -> dict[str, np.ndarray]:
        return {name: array[slots.start : slots.stop] for name, array in self.arrays.items()}

    def _keys(self, slots: range) -> SampleKeys:
        return SampleKeys(self.order.seed, self.order.epoch, self.order.positions[slots.start : slots.stop])


def find_specs(pipeline: Pipeline, order: BatchPlan) -> dict[str, Spec]:
    """The shape and dtype of every field, from the batch's first sample unless they are known."""
    if not pipeline.specs:
        Batch(pipeline, BatchPlan(order.seed, order.epoch, order.rows[:1], order.positions[:1]), BufferPool()).start()
    return pipeline.specs


def batch_bytes(pipeline: Pipeline, order: BatchPlan) -> int:
    return len(order.rows) * sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in pipeline.specs.values())
