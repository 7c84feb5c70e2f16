"""Grain, with OpenCV in its threads."""

from __future__ import annotations

from functools import partial
from typing import Any

import cv2
import grain

from ..workloads import BATCH_SIZE, CORES, Job
from .opencv_work import load_pair


def files(job: Job, method: int = cv2.INTER_AREA) -> Any:
    pairs = grain.MapDataset.source(job.samples).shuffle(seed=0).map(partial(load_pair, job, method=method))
    return pairs.batch(BATCH_SIZE).to_iter_dataset(grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES))


def files_without_antialiasing(job: Job) -> Any:
    """OpenCV's default resize is faster, but skips pixels and so breaks thin lines."""
    return files(job, cv2.INTER_LINEAR)
