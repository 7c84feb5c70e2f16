"""seqloader against every peer in a plain loop: two workloads, two sizes, with and without augmentation."""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from .chart import draw_chart
from .harness import Arena, Result, machine, print_results
from .runner import Contestant
from .workloads import Job, find_workloads

FROM_FILES = [
    Contestant("seqloader", "ours.files", 1408),
    Contestant("hand-written Sequence", "hand_written.HandWritten", 128),
    Contestant("tf.data", "tf_data.files", 416),
    Contestant("Grain", "grain_loader.files", 448),
    Contestant("Grain, no antialiasing", "grain_loader.files_without_antialiasing", 448),
    Contestant("PyTorch DataLoader", "torch_loader.files", 448),
    Contestant("SPDL", "spdl_loader.Files", 416),
    Contestant("DALI", "dali_loader.Files", 320),
]
PACKED = [
    Contestant("seqloader shards", "ours.default_shards", 12_800, "pack_default"),
    Contestant("seqloader LZ4 shards", "ours.lz4_shards", 12_800, "pack_lz4"),
    Contestant("seqloader memory cache", "ours.memory_cache", 12_800),
    Contestant("tf.data TFRecords", "tf_data.encoded_records", 1920, "pack_encoded"),
    Contestant("tf.data raw TFRecords", "tf_data.raw_records", 3840, "pack_bare"),
    Contestant("tf.data cache", "tf_data.cache", 12_800),
    Contestant("FFCV", "ffcv_loader.packed", 32_000, "pack_beton"),
]
CEILING = Contestant("ceiling", "ceiling.Copying", 19_200)
_DTYPES = {"files": "float32", "packed": "uint8"}


def contestants_for(job: Job, packed: bool) -> list[Contestant]:
    """Slower work gets shorter epochs."""
    if not packed:
        chosen = list(FROM_FILES)
    else:
        chosen = []
        for contestant in PACKED:
            most_rows = contestant.rows
            if job.workload.masks and contestant.packer == "pack_default":  # It decodes photos.
                most_rows = 1120
            elif job.augment and "seqloader" in contestant.name:
                most_rows = 2240
            elif job.augment:
                most_rows = 800
            chosen.append(replace(contestant, rows=min(contestant.rows, most_rows)))
    if not job.augment:
        chosen.append(CEILING)
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the races whose title has all of these words")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("build/bench"), help="for peers.json and peers.png")
    arguments = parser.parse_args()
    print(machine())
    races = {}
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        workloads = find_workloads(Path(scratch)).values()
        ceiling = float("nan")
        races_to_run = itertools.product(_DTYPES, workloads, (256, 224), ("as-is", "augmented"))
        for source, workload, size, work in races_to_run:
            job = Job(workload, size, Path(scratch), _DTYPES[source], augment=work == "augmented")
            title = f"{workload.name} {source} {size} {work}"
            if set(arguments.only.split()) <= set(title.split()):
                results = arena.race(contestants_for(job, packed=source == "packed"), job)
                ceiling = getattr(results.get("ceiling"), "pairs_per_second", ceiling)
                first_batch = {"first batch, s": lambda result: f"{result.first_batch_seconds:.2f}"}
                print_results(f"{title}, {job.dtype}", results, ceiling, first_batch)
                races[title] = {name: asdict(result) for name, result in results.items() if isinstance(result, Result)}
    arguments.output.mkdir(parents=True, exist_ok=True)
    (arguments.output / "peers.json").write_text(json.dumps(races, indent=1))
    draw_chart(races, machine(), arguments.output / "peers.png")
    print(f"Wrote {arguments.output / 'peers.png'}.")


if __name__ == "__main__":
    main()
