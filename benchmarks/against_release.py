"""The working tree against release 1.0.0, in turns. A ratio above 1 means that the tree is faster."""

from __future__ import annotations

import argparse
import io
import itertools
import statistics
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .harness import Arena, machine, print_table
from .photos import LANDSCAPES, LARGE_PHOTOS, SMOOTH_PHOTOS, make_landscapes, make_large_photos
from .runner import FIT, LOOP, Contestant
from .workloads import BATCH_SIZE, Job, find_workloads

_RELEASE_COMMIT = "0c5f4b1"
REPOSITORY = Path(__file__).resolve().parents[1]
_SIZE = 256
_TURN_SECONDS = 0.6
_FEWEST_ROWS = 12 * BATCH_SIZE  # or starting and draining the threads would be much of a turn


@dataclass(frozen=True)
class Source:
    """One way to read the pairs. It gives a row for each workload, plain and augmented, in a loop and through fit.

    Args:
        name: The word for it in titles and in `--only`.
        loader: A function in `loaders/ours.py`.
        dtype: That of the batches.
        pairs_per_second: Its rough speed on plain renders, which sets the length of a turn.
        packer: The function there that writes its shards.
        baseline: What the release runs in its place, if it uses an option that the release lacks.
        caches: Whether its first epoch fills a cache.
    """

    name: str
    loader: str
    dtype: str
    pairs_per_second: int
    packer: str | None = None
    baseline: Source | None = None
    caches: bool = False


FILES = Source("files", "files", "float32", 2600)
SHARDS = Source("shards", "default_shards", "uint8", 12_800, "pack_default")
LZ4_SHARDS = Source("lz4", "lz4_shards", "uint8", 16_000, "pack_lz4")
MEMORY_CACHE = Source("cache", "memory_cache", "uint8", 16_000, caches=True)
RAW_CACHE = Source("raw-cache", "raw_cache", "uint8", 24_000, baseline=MEMORY_CACHE, caches=True)
FAST_FILES = Source("fast-files", "fast_files", "float32", 100, baseline=FILES)
JPEG_SHARDS = Source("jpeg-shards", "jpeg_shards", "uint8", 2600, "pack_jpeg", baseline=SHARDS)
SOURCES = [FILES, SHARDS, LZ4_SHARDS, MEMORY_CACHE, RAW_CACHE]

# The workload, source and work of the rows that `--headline` runs. None stands for the renders.
HEADLINE = [
    (None, MEMORY_CACHE, "augmented"),
    ("chair", MEMORY_CACHE, "augmented"),
    (None, FILES, "augmented"),
    (None, FILES, "plain"),
    (None, RAW_CACHE, "plain"),
    (SMOOTH_PHOTOS, FAST_FILES, "plain"),
    (LANDSCAPES, FAST_FILES, "plain"),
    (LARGE_PHOTOS, FAST_FILES, "plain"),
    ("chair", JPEG_SHARDS, "plain"),
]


def unpack_release(folder: Path) -> None:
    command = ["git", "-C", str(REPOSITORY), "archive", _RELEASE_COMMIT, "seqloader"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def rows_in_a_turn(source: Source, job: Job) -> int:
    if source is FAST_FILES:  # Even these take seconds.
        return _FEWEST_ROWS // 2
    rate = source.pairs_per_second
    decodes_photos = job.workload.masks and source.packer == SHARDS.packer
    if job.augment or decodes_photos:
        rate = min(rate, FILES.pairs_per_second)
    return max(int(rate * _TURN_SECONDS), _FEWEST_ROWS)


def comparisons(scratch: Path, headline: bool) -> Iterator[tuple[str, Source, Job, str]]:
    """The title, source, job and way of reading of every row. Without the photos, their rows are left out."""
    workloads = find_workloads(scratch)
    renders = next(iter(workloads))
    rows = [(name or renders, source, work, "loop") for name, source, work in HEADLINE]
    if not headline:
        every_kind = itertools.product(workloads, SOURCES, ("plain", "augmented"), ("loop", "fit"))
        rows = list(dict.fromkeys([*every_kind, *rows]))
    if "chair" in workloads:
        for name in (LARGE_PHOTOS, SMOOTH_PHOTOS):
            workloads[name] = make_large_photos(workloads["chair"], scratch, name)
        workloads[LANDSCAPES] = make_landscapes(workloads["chair"], scratch)
    for name, source, work, way in rows:
        if name in workloads:
            job = Job(workloads[name], _SIZE, scratch, source.dtype, augment=work == "augmented")
            yield f"{name} {source.name} {work} {way}", source, job, {"loop": LOOP, "fit": FIT}[way]


def compare(arena: Arena, source: Source, job: Job, way: str, release: Path, rounds: int) -> list[str]:
    """The cells of one row. Each side packs and reads shards of its own."""
    rows = rows_in_a_turn(source, job)
    baseline = source
    if source.baseline is not None:
        baseline = source.baseline
    entries = []
    for name, side, root in (("release", baseline, release), ("tree", source, REPOSITORY)):
        contestant = Contestant(name, f"ours.{side.loader}", rows, side.packer, way, import_root=root)
        if side.caches:
            contestant = replace(contestant, rows_to_cache=_FEWEST_ROWS)
        entries.append((contestant, replace(job, owner=name)))
    rates = arena.take_turns(entries, rounds)
    ratios = [new / old for old, new in zip(rates["release"], rates["tree"], strict=True)]
    return [
        f"{statistics.median(rates['release']):,.0f}",
        f"{statistics.median(rates['tree']):,.0f}",
        f"{statistics.median(ratios):.2f}×",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{arena.first_epochs['release']:,.0f}",
        f"{arena.first_epochs['tree']:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help='run the rows whose title has all of these words, as in "lz4 fit"')
    parser.add_argument("--headline", action="store_true", help="run only the rows that matter most")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each side takes in a row")
    arguments = parser.parse_args()
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        release = Path(scratch) / "unpacked"
        unpack_release(release)
        for title, source, job, way in comparisons(Path(scratch), arguments.headline):
            if set(arguments.only.split()) <= set(title.split()):
                table.append([title, *compare(arena, source, job, way, release, arguments.rounds)])
                print(*table[-1], sep="  ", flush=True)
    if not table:
        parser.error(f"no row's title has all of the words {arguments.only!r}")
    later_epochs = "release, pairs/s", "tree, pairs/s", "median ratio", "range of ratios"
    print_table(("row", *later_epochs, "release, first epoch", "tree, first epoch"), table)


if __name__ == "__main__":
    main()
