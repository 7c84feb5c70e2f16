"""Filling a batch, run by run, and dealing with the bad rows in it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import SampleError
from ..fields import Spec
from ..images.settings import Size
from ..sources.decoding import Lap, no_timing
from .batch_transform import transform_batch
from .buffers import BufferPool
from .pipeline import Pipeline, Samples
from .plan import BatchPlan
from .randomness import Purpose, SampleKeys
from .replace import Replacement
from .shared_pictures import SharedPictures

_NOT_THE_FILES_FAULT = ("size", "transform")


class Workspace(NamedTuple):
    """What the batches of one process share."""

    buffers: BufferPool
    pictures: SharedPictures

    @classmethod
    def new(cls, batch_size: int = 1) -> Workspace:
        return cls(BufferPool(), SharedPictures(batch_size))


class Batch:
    """One batch. After `start`, threads may `fill` separate slots of it at once, and the last one finishes it."""

    def __init__(self, pipeline: Pipeline, plan: BatchPlan, workspace: Workspace, lap: Lap = no_timing) -> None:
        self.plan = plan
        self.arrays: dict[str, np.ndarray] = {}
        self.result: Any = None  # in the user's structure, after any `batch_transform`
        self.rows = list(plan.rows)  # with replacements
        self.replacements: list[Replacement] = []
        self.unwanted = False
        self.unpadded_sizes: dict[str, list[Size]] = {}  # of the fields that come at native size
        self._original_sizes: dict[int, Mapping[str, Sequence[Size | None]]] = {}  # by the first slot of a run
        self._pipeline, self._workspace, self._lap = pipeline, workspace, lap
        self._unfilled = len(plan.rows)
        self._lock = threading.Lock()

    def start(self) -> range:
        """Returns the slots that are still to be filled. Call `fill` at least once, even if there are none."""
        if self._pipeline.specs:
            self._allocate(self._pipeline.specs)
            return range(len(self.rows))
        self._fill_slot(0, self._load_first)
        self._unfilled -= 1
        return range(1, len(self.rows))

    def fill(self, slots: range) -> None:
        left = slots
        while left and not self.unwanted:
            runs = math.ceil(len(left) / self._pipeline.run_length)
            length = math.ceil(len(left) / runs)
            self._fill_run(left[:length])
            left = left[length:]
        with self._lock:
            self._unfilled -= len(slots)
            is_last = self._unfilled == 0
        if is_last and not self.unwanted:
            self._finish()

    def original_sizes(self, name: str) -> list[Size | None]:
        """The size of each of a field's pictures before it was resized, where the source knows it."""
        return [size for start in sorted(self._original_sizes) for size in self._original_sizes[start][name]]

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
        key = self._pipeline.row_keys(self._keys(slots))
        for row in self._pipeline.substitutes.row_then_substitutes(self.rows[slot], key):
            try:
                load([row], slots)
            except SampleError as error:
                if error.kind in _NOT_THE_FILES_FAULT:
                    raise
                errors.append(error.at(row=row))
            else:
                self.rows[slot] = row
                self.replacements.extend([Replacement.of(error, self.plan.epoch, row) for error in errors])
                return
        errors[0].remedy = errors[0].remedy.rstrip(".") + self._pipeline.recipe.on_bad_row.hint
        raise errors[0].at()

    def _load(self, rows: list[int], slots: range) -> None:
        into = self._arrays_of(slots)
        self._store(self._read(rows, slots, into), slots, into)

    def _load_first(self, rows: list[int], slots: range) -> None:
        """The arrays cannot be made until a sample has shown their shapes."""
        samples = self._read(rows, slots, {})
        self._pipeline.learn_specs(samples)
        self._allocate(self._pipeline.specs)
        self._store(samples, slots, self._arrays_of(slots))

    def _read(self, rows: list[int], slots: range, into: dict[str, np.ndarray]) -> Samples:
        samples = self._pipeline.read(rows, self._keys(slots), into, self._workspace.pictures, self._lap)
        self._original_sizes[slots.start] = samples.original_sizes
        return samples

    def _store(self, samples: Samples, slots: range, into: dict[str, np.ndarray]) -> None:
        self._pipeline.write(samples, into)
        self._lap("scale")

    def _allocate(self, specs: dict[str, Spec]) -> None:
        for name, spec in specs.items():
            shape = (len(self.rows), *self._pipeline.view_axis(name), *spec.shape)
            self.arrays[name] = self._workspace.buffers.empty(name, shape, spec.dtype)

    def _arrays_of(self, slots: range) -> dict[str, np.ndarray]:
        """The arrays of these slots, with the views of a sample in a row."""
        arrays = {}
        for name, array in self.arrays.items():
            arrays[name] = array[slots.start : slots.stop]
            for count in self._pipeline.view_axis(name):
                arrays[name] = arrays[name].reshape(len(slots) * count, *array.shape[2:])
        return arrays

    def _keys(self, slots: range) -> SampleKeys:
        return SampleKeys(self.plan.seed, self.plan.epoch, self.plan.positions[slots.start : slots.stop])

    def _finish(self) -> None:
        batch, function = self._pipeline.layout.assemble(self.arrays), self._pipeline.recipe.batch_transform
        if function is None or not self.plan.finished:
            self.result = batch
            return
        (rng,) = self._keys(range(1)).generators(Purpose.BATCH)
        self.result = transform_batch(function, batch, rng)
