"""The kind of batch that a pipeline fills, and its shapes and size."""

from __future__ import annotations

import math

from ..fields import Spec
from ..sources.decoding import Lap, no_timing
from .fill import Batch, Workspace
from .padded_fill import PaddedBatch
from .pipeline import Pipeline
from .plan import BatchPlan


def new_batch(pipeline: Pipeline, plan: BatchPlan, workspace: Workspace, lap: Lap = no_timing) -> Batch:
    if pipeline.recipe.pad_to_multiple or pipeline.recipe.single_samples:
        return PaddedBatch(pipeline, plan, workspace, lap)
    return Batch(pipeline, plan, workspace, lap)


def find_specs(pipeline: Pipeline, plan: BatchPlan) -> dict[str, Spec]:
    """The shape and dtype of one value of every field, from the batch's first sample unless they are known."""
    if not pipeline.specs:
        first = BatchPlan(plan.seed, plan.epoch, plan.rows[:1], plan.positions[:1])
        new_batch(pipeline, first, Workspace.new()).start()
    return pipeline.specs


def batch_bytes(pipeline: Pipeline, plan: BatchPlan) -> int:
    """At native size it is an estimate, from the first sample."""
    specs = pipeline.specs.items()
    sizes = [math.prod((*pipeline.view_axis(name), *spec.shape)) * spec.dtype.itemsize for name, spec in specs]
    return len(plan.rows) * sum(sizes)
