"""PyTorch's DataLoader, with OpenCV in its worker processes."""

from __future__ import annotations

import multiprocessing

from torch.utils.data import DataLoader, Dataset

from ..workloads import BATCH_SIZE, CORES, Job
from .opencv_work import Pair, load_pair


class Pairs(Dataset):
    def __init__(self, job: Job) -> None:
        self.job, self.pairs = job, job.samples

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, row: int) -> Pair:
        return load_pair(self.job, self.pairs[row])


def files(job: Job) -> DataLoader:
    forking = multiprocessing.get_context("fork")  # The default on Linux, but not inside a spawned process.
    options = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": forking}
    return DataLoader(Pairs(job), BATCH_SIZE, shuffle=True, **options)
