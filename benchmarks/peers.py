"""seqloader against every peer in a plain loop: pairs as they are, augmented pairs, and the usual photo recipe."""

from __future__ import annotations

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .contestants import contestants_for
from .harness import Arena, machine
from .peer_tables import Race, print_tables
from .photos import make_large_photos
from .recipe import CROP_SIZE
from .workloads import Job, find_workloads

_DTYPES = {"files": "float32", "packed": "uint8"}


def races_to_run(scratch: Path, sizes: list[int]) -> Iterator[tuple[Race, Job]]:
    workloads = find_workloads(scratch)
    for source, workload, size, work in itertools.product(_DTYPES, workloads.values(), sizes, ("as-is", "augmented")):
        job = Job(workload, size, scratch, _DTYPES[source], augment=work == "augmented")
        yield Race(workload.name, source, size, work), job
    if chair := workloads.get("chair"):
        for source, workload in itertools.product(_DTYPES, (chair, make_large_photos(chair, scratch))):
            yield Race(workload.name, source, CROP_SIZE, "recipe"), Job(workload, CROP_SIZE, scratch, recipe=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='run the races whose title has all of these words: "chair recipe"')
    parser.add_argument("--rounds", type=int, default=3, help="how many epochs follow the first")
    parser.add_argument("--longer", type=int, default=1, help="make every epoch so many times as long")
    parser.add_argument("--sizes", type=int, nargs="+", default=[256], help="of the pairs; the recipe's is 224")
    arguments = parser.parse_args()
    print(machine())
    races = {}
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        for race, job in races_to_run(Path(scratch), arguments.sizes):
            if set(arguments.only.split()) <= set(race.title.split()):
                start = time.perf_counter()
                contestants = contestants_for(job, packed=race.source == "packed")
                races[race] = arena.race([replace(one, rows=one.rows * arguments.longer) for one in contestants], job)
                print(f"{race.title}: {time.perf_counter() - start:.0f} s", flush=True)
                for name, result in races[race].items():
                    if isinstance(result, str):
                        print(f"  {name} has no result: {result}", flush=True)
                    else:
                        print(f"  {name}: {result.pairs_per_second:,.0f}", flush=True)
    if not races:
        parser.error(f"no race's title has all of the words {arguments.only!r}")
    print_tables(races)


if __name__ == "__main__":
    main()
