"""What packing costs in time, and what a cache costs in memory, on the renders at 256×256."""

from __future__ import annotations

import os
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import seqloader as sl

from .harness import machine, megabytes, print_table
from .loaders import ours, tf_data
from .workloads import BATCH_SIZE, Job, find_workloads

_COPIES = 12
_STRIDE = 20


def _linked_copies(job: Job) -> Job:
    """The pairs under new names, so that a cache holds enough for its size to stand out."""
    root = os.path.commonpath(job.workload.inputs + job.workload.targets)
    links = [job.scratch / f"copy {number}" for number in range(_COPIES)]
    for link in links:
        link.symlink_to(root)
    inputs, targets = (
        tuple(path.replace(root, str(link)) for link in links for path in paths)
        for paths in (job.workload.inputs, job.workload.targets)
    )
    return replace(job, workload=replace(job.workload, inputs=inputs, targets=targets), rows=len(inputs))


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(next(iter(find_workloads(Path(scratch)).values())), 256, Path(scratch), "uint8")
        df, rows = ours.manifest(job), []
        for codec in ("zstd", "lz4", "raw", "original"):
            start = time.perf_counter()
            shards = sl.write_shards(
                df, job.scratch / codec, size=256, fields=ours.fields(job), codec=codec, progress=False
            )
            rate = len(df) / (time.perf_counter() - start)
            rows.append((codec, f"{rate:,.0f}", f"{sum(map(os.path.getsize, shards)) / len(df) / 1000:,.1f}"))
        print_table(("codec", "pairs packed a second", "KB a pair"), rows)

        many, sizes = _linked_copies(job), {}
        caches = {
            'cache="memory"': ours.memory_cache(many),
            "tf.data .cache()": tf_data.fill_cache(many, tf_data.paths(many)).batch(BATCH_SIZE),
        }
        for name, loader in caches.items():
            # The growth while the cache fills, from when threads and buffers have settled.
            marks = [megabytes(os.getpid()) for _ in islice(loader, 0, many.rows // BATCH_SIZE - 8, _STRIDE)]
            sizes[name] = (marks[-1] - marks[1]) * 1000 / ((len(marks) - 2) * _STRIDE * BATCH_SIZE)
        largest = max(sizes.values())
        print_table(
            ("cache", "KB a pair", "share"),
            ((name, f"{size:.1f}", f"1/{largest / size:.1f}") for name, size in sizes.items()),
        )


if __name__ == "__main__":
    main()
