"""NVIDIA DALI on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from ..workloads import BATCH_SIZE, CORES, JITTER, MOST_DEGREES, Job


@pipeline_def(batch_size=BATCH_SIZE, num_threads=CORES, device_id=None)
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
        self.batches, self.pipeline = job.rows // BATCH_SIZE, _pipeline(job)
        self.pipeline.build()

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        for _ in range(self.batches):
            yield tuple(output.as_array() for output in self.pipeline.run())
