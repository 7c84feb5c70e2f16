"""Filling a batch whose pictures differ in size, and are padded to the largest."""

from __future__ import annotations

import numpy as np

from ..fields import Spec
from ..sources.decoding import Lap, no_timing
from .fill import Batch, Workspace
from .padding import batch_sizes, padded
from .pipeline import Pipeline, Samples
from .plan import BatchPlan


class PaddedBatch(Batch):
    """A batch at native size. Its shapes are known only once all samples are there, so it holds them until then."""

    def __init__(self, pipeline: Pipeline, plan: BatchPlan, workspace: Workspace, lap: Lap = no_timing) -> None:
        super().__init__(pipeline, plan, workspace, lap)
        self._held: dict[int, Samples] = {}  # by their first slot

    def _allocate(self, specs: dict[str, Spec]) -> None:
        pass

    def _store(self, samples: Samples, slots: range, into: dict[str, np.ndarray]) -> None:
        self._held[slots.start] = samples

    def _finish(self) -> None:
        pipeline, layout = self._pipeline, self._pipeline.layout
        runs = [self._held.pop(start) for start in sorted(self._held)]
        values = {name: [np.asarray(value) for run in runs for value in run.values[name]] for name in layout.fields}
        rows = {name: [row for run in runs for row in run.rows[name]] for name in layout.fields}
        del runs
        varying = [name for name in values if pipeline.has_native_size(name, values[name][0])]
        sizes = {name: [value.shape[:2] for value in values[name]] for name in varying}
        self.unpadded_sizes = sizes
        for name, size in batch_sizes(sizes, pipeline.recipe.pad_to_multiple or 1, self.plan.parity).items():
            for number, value in enumerate(values[name]):
                values[name][number] = padded(value, size, layout.fields[name], layout.roles[name])
        super()._allocate({name: field.batch_spec(values[name][0]) for name, field in layout.fields.items()})
        pipeline.write(Samples(values, rows, {}), self._arrays_of(range(len(self.rows))))
        super()._finish()
