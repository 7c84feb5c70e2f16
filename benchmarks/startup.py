"""How long the first batch takes in a fresh install, where Numba has to compile, and in a later process."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from .harness import machine, print_table
from .runner import REPOSITORY, import_seqloader_from
from .workloads import Job, find_workloads


def _time_first_batch(job: Job, root: Path, loops: Path) -> float:
    os.environ.update(NUMBA_CACHE_DIR=str(loops), TF_CPP_MIN_LOG_LEVEL="3")
    importlib.import_module("keras")  # A program that trains pays for this with any loader.
    start = time.perf_counter()
    import_seqloader_from(root)
    from .loaders import ours

    sequence = ours.files(replace(job, rows=len(job.workload.inputs)))
    sequence[0]
    seconds = time.perf_counter() - start
    sequence.close()
    return seconds


def seconds_to_first_batch(job: Job, root: Path, loops: Path) -> float:
    """From importing the seqloader in `root`, in a new process that keeps its compiled loops in the folder `loops`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_time_first_batch, job, root, loops).result()


def main() -> None:
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        workload = next(iter(find_workloads(scratch).values()))
        for work in ("plain", "augmented"):
            job = Job(workload, 256, scratch, augment=work == "augmented")
            fresh, later = (seconds_to_first_batch(job, REPOSITORY, scratch / work) for _ in range(2))
            table.append([f"{workload.name} {work}", f"{fresh:.1f}", f"{later:.1f}"])
    print_table(("seconds to the first batch", "fresh install", "later process"), table)


if __name__ == "__main__":
    main()
