"""TurboLoader, which does the photo recipe in one pass of C++, and reads its photos from a tar file."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator

import numpy as np
import turboloader

from ..workloads import BATCH_SIZE, CORES, Job


def pack_tar(job: Job) -> None:
    job.stored_at("pack_tar").mkdir(exist_ok=True)
    with tarfile.open(job.stored_at("pack_tar") / "photos.tar", "w", tarfile.USTAR_FORMAT, dereference=True) as tar:
        for row, (path, _) in enumerate(job.samples):
            tar.add(path, f"{row:06}.jpg")


class Recipe:
    def __init__(self, job: Job) -> None:
        self._numbers, self._epoch = job.order, 0
        self._loader = turboloader.DataLoader(
            str(job.stored_at("pack_tar") / "photos.tar"),
            BATCH_SIZE,
            CORES,
            shuffle=True,
            transform=turboloader.ImageNetNormalize(),
            image_size=job.size,
            output_format="pytorch",
            train_aug=True,
        )

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self._loader.set_epoch(self._epoch)
        self._epoch += 1
        for crops, details in self._loader:
            # Only a view: channels first is its own layout, and it should not pay for ours.
            yield crops.transpose(0, 2, 3, 1), self._numbers[details["indices"]]
