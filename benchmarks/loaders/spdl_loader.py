"""SPDL, with OpenCV in its threads."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial

import numpy as np
from spdl.pipeline import PipelineBuilder

from ..workloads import BATCH_SIZE, CORES, Job
from .opencv_work import Pair, load_pair


def _stacked(pairs: list[Pair]) -> Pair:
    return np.stack([pair[0] for pair in pairs]), np.stack([pair[1] for pair in pairs])


class Files:
    def __init__(self, job: Job) -> None:
        self.job = job

    def __iter__(self) -> Iterator[Pair]:
        builder = PipelineBuilder().add_source(random.sample(self.job.samples, self.job.rows))
        builder = builder.pipe(partial(load_pair, self.job), concurrency=2 * CORES).aggregate(BATCH_SIZE)
        pipeline = builder.pipe(_stacked).add_sink(3).build(num_threads=CORES + 1)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator()
