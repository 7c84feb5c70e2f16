"""NVIDIA DALI on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from ..recipe import MEAN, RATIO, SCALE, STD
from ..workloads import BATCH_SIZE, CORES, JITTER, MOST_DEGREES, Job

# Each operator still runs on all cores. Running ahead would only load batches between turns, off the clock.
_IN_STEP = {"exec_pipelined": False, "exec_async": False, "exec_dynamic": False, "prefetch_queue_depth": 1}
_define = pipeline_def(batch_size=BATCH_SIZE, num_threads=CORES, device_id=None, **_IN_STEP)


@_define
def _recipe(job: Job) -> tuple[Any, Any]:
    """It decodes only the window. On the CPU it has no reduced decoding."""
    paths = [path for path, _ in job.samples]
    data, number = fn.readers.file(files=paths, labels=job.order.tolist(), random_shuffle=True, initial_fill=BATCH_SIZE)
    window = fn.decoders.image_random_crop(data, random_area=SCALE, random_aspect_ratio=RATIO)
    photo = fn.resize(window, size=(job.size, job.size))
    levels = {"mean": [255 * value for value in MEAN], "std": [255 * value for value in STD]}
    return fn.crop_mirror_normalize(photo, mirror=fn.random.coin_flip(), output_layout="HWC", **levels), number


@_define
def _pipeline(job: Job) -> tuple[Any, Any]:
    masks = job.workload.masks
    target_method = types.INTERP_NN if masks else types.INTERP_LINEAR

    def load(side: int, color: Any, method: Any) -> Any:
        # Both readers shuffle with one seed, which keeps the pairs together.
        data, _ = fn.readers.file(files=[pair[side] for pair in job.pairs], random_shuffle=True, seed=1)
        return fn.resize(fn.decoders.image(data, output_type=color), size=(job.size, job.size), interp_type=method)

    picture, target = load(0, types.RGB, types.INTERP_LINEAR), load(1, types.GRAY, target_method)
    if job.augment:
        mirror, angle = fn.random.coin_flip(), fn.random.uniform(range=(-MOST_DEGREES, MOST_DEGREES))

        def move(pixels: Any, method: Any, fill: int) -> Any:
            flipped = fn.flip(pixels, horizontal=mirror)
            return fn.rotate(flipped, angle=angle, keep_size=True, fill_value=fill, interp_type=method)

        picture, target = move(picture, types.INTERP_LINEAR, 255), move(target, target_method, 0 if masks else 255)
        amounts = {
            name: fn.random.uniform(range=(1 - JITTER, 1 + JITTER)) for name in ("brightness", "contrast", "saturation")
        }
        picture = fn.color_twist(picture, **amounts)
    scale = np.float32(1 / 255)
    return picture * scale, fn.cast(target > 0, dtype=types.UINT8) if masks else target * scale


class Files:
    def __init__(self, job: Job) -> None:
        define = _pipeline
        if job.recipe:
            define = _recipe
        self.batches, self.pipeline = job.rows // BATCH_SIZE, define(job)
        self.pipeline.build()

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        for _ in range(self.batches):
            yield tuple(output.as_array() for output in self.pipeline.run())
