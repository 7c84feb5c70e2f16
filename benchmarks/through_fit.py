"""seqloader against tf.data through `model.fit`, on the renders at 256×256."""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from .contestants import CEILING, FFCV, FROM_FILES, JPEG_SHARDS, PACKED
from .harness import Arena, Result, machine, print_results
from .runner import FIT, Contestant
from .workloads import Job, find_workloads


def race(arena: Arena, title: str, contestants: list[Contestant], job: Job, baseline: str) -> None:
    entries = []
    for contestant in contestants:
        rows = min(2 * contestant.rows, 12_800 if job.dtype == "uint8" else 6400)
        entries.append(replace(contestant, way=FIT, rows=rows, rows_to_cache=0))
    results = arena.race(entries, job)
    rates = {name: result.pairs_per_second for name, result in results.items() if isinstance(result, Result)}
    against = {f"against {baseline}": lambda result: f"{result.pairs_per_second / rates[baseline]:.2f}×"}
    print_results(title, results, rates["ceiling"], against)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("files", "uint8", "float32"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        job = Job(next(iter(find_workloads(Path(scratch)).values())), 256, Path(scratch))
        if arguments.only in (None, "files"):
            race(arena, "From files, float32", [*FROM_FILES[:3], CEILING], job, "tf.data")
        packed = [contestant for contestant in (*PACKED, CEILING) if contestant not in (JPEG_SHARDS, FFCV)]
        for dtype in ("uint8", "float32"):
            if arguments.only in (None, dtype):
                race(arena, f"Packed, {dtype}", packed, replace(job, dtype=dtype), "tf.data TFRecords")


if __name__ == "__main__":
    main()
