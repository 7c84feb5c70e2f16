"""The Sequence that people write by hand, on Keras's `load_img`."""

from __future__ import annotations

import random

import keras
import numpy as np
from PIL import Image

from ..workloads import BATCH_SIZE, Job
from .opencv_work import augment, scaled


class HandWritten(keras.utils.Sequence):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.pairs = job, job.pairs
        self.on_epoch_end()

    def __len__(self) -> int:
        return len(self.pairs) // BATCH_SIZE

    def on_epoch_end(self) -> None:
        random.shuffle(self.pairs)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        samples = [self._load(*pair) for pair in self.pairs[index * BATCH_SIZE : (index + 1) * BATCH_SIZE]]
        return np.stack([sample[0] for sample in samples]), np.stack([sample[1] for sample in samples])

    def _load(self, input_path: str, target_path: str) -> tuple[np.ndarray, np.ndarray]:
        job, size = self.job, (self.job.size, self.job.size)
        picture = keras.utils.load_img(input_path, target_size=size, interpolation="bilinear")
        if job.workload.masks:
            target = Image.open(target_path).resize(size, Image.Resampling.NEAREST)
        else:
            target = keras.utils.load_img(target_path, "grayscale", size, "bilinear")
        pair = np.asarray(picture), np.asarray(target)
        if job.augment:
            pair = augment(job, *pair)
        return scaled(job, *pair)
