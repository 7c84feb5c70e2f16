"""The working tree against the last release, in turns. A ratio above 1 means that the tree is faster."""

from __future__ import annotations

import argparse
import io
import itertools
import statistics
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from .harness import Arena, machine, print_table
from .photos import LANDSCAPES, LARGE_PHOTOS, SMOOTH_PHOTOS, make_landscapes, make_large_photos
from .runner import FIT, LOOP, Contestant
from .workloads import BATCH_SIZE, Job, Workload, find_workloads

_RELEASE_COMMIT = "5de3a41"
REPOSITORY = Path(__file__).resolve().parents[1]
_SIZE = 256
_FEWEST_ROWS = 12 * BATCH_SIZE  # or starting and draining the threads would be much of a turn
_PHOTOS = (SMOOTH_PHOTOS, LARGE_PHOTOS, LANDSCAPES)


@dataclass(frozen=True)
class Source:
    """One way to read the pairs.

    Args:
        loader: A function in `loaders/ours.py`.
        pairs_per_second: Its rough speed on plain renders in uint8, which sets the length of a turn.
        packer: The function there that writes its shards.
        caches: Whether its first epoch fills a cache.
    """

    loader: str
    pairs_per_second: int
    packer: str | None = None
    caches: bool = False


SOURCES = {
    "files": Source("files", 2000),
    "cache": Source("memory_cache", 16_000, caches=True),
    "raw-cache": Source("raw_cache", 24_000, caches=True),
    "shards": Source("default_shards", 10_000, "pack_default"),
    "lz4-shards": Source("lz4_shards", 16_000, "pack_lz4"),
    "jpeg-shards": Source("jpeg_shards", 2600, "pack_jpeg"),
    "fast-files": Source("fast_files", 100),
}


class Row(NamedTuple):
    """A row of the table. These words are its title."""

    workload: str
    source: str
    work: str
    dtype: str
    way: str


def main_rows(renders: str) -> list[Row]:
    return [
        Row(renders, "files", "plain", "float32", "loop"),
        Row(renders, "files", "augmented", "float32", "loop"),
        Row(renders, "files", "plain", "float32", "fit"),
        Row(renders, "cache", "plain", "uint8", "loop"),
        Row(renders, "cache", "plain", "float32", "loop"),
        Row(renders, "cache", "augmented", "uint8", "loop"),
        Row(renders, "raw-cache", "plain", "uint8", "loop"),
        Row(renders, "shards", "plain", "uint8", "loop"),
        Row(renders, "shards", "plain", "float32", "loop"),
        Row(renders, "shards", "plain", "uint8", "fit"),
        Row("chair", "files", "plain", "float32", "loop"),
        Row("chair", "cache", "augmented", "uint8", "loop"),
        Row("chair", "jpeg-shards", "plain", "uint8", "loop"),
        Row(SMOOTH_PHOTOS, "fast-files", "plain", "float32", "loop"),
        Row(LARGE_PHOTOS, "fast-files", "plain", "float32", "loop"),
    ]


def all_rows(renders: str) -> list[Row]:
    variants = ("plain", "augmented"), ("uint8", "float32"), ("loop", "fit")
    words = [
        *itertools.product([renders, "chair"], ["files", "cache", "raw-cache", "shards", "lz4-shards"], *variants),
        *itertools.product(["chair"], ["jpeg-shards"], *variants),
        *itertools.product(_PHOTOS, ["fast-files"], ["plain"], ["float32"], ["loop"]),
    ]
    return [Row(*row) for row in words]


def add_release_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "a folder with the release's `seqloader` in it, which keeps its compiled loops; by default from git"
    parser.add_argument("--release", type=Path, metavar="FOLDER", help=meaning)


def release_folder(unpacked: Path | None, scratch: Path) -> Path:
    if unpacked is not None:
        return unpacked.resolve()
    command = ["git", "-C", str(REPOSITORY), "archive", _RELEASE_COMMIT, "seqloader"]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "unpacked", filter="data")
    return scratch / "unpacked"


def make_photos(name: str, chair: Workload, scratch: Path) -> Workload:
    if name == LANDSCAPES:
        return make_landscapes(chair, scratch)
    return make_large_photos(chair, scratch, name)


def rows_in_a_turn(row: Row, seconds: float) -> int:
    if row.workload in _PHOTOS:  # Even these take seconds.
        return _FEWEST_ROWS // 3
    rate = SOURCES[row.source].pairs_per_second
    keeps_jpeg_files = (row.workload, row.source) == ("chair", "shards")
    if row.work == "augmented" or keeps_jpeg_files:
        rate = min(rate, SOURCES["files"].pairs_per_second)
    elif row.dtype == "float32" or row.way == "fit":
        rate = min(rate, 6000)
    return max(int(rate * seconds), _FEWEST_ROWS)


def compare(arena: Arena, row: Row, job: Job, release: Path, seconds: float) -> list[str]:
    """The cells of one row. Each side packs and reads shards of its own."""
    source, rows, way = SOURCES[row.source], rows_in_a_turn(row, seconds), {"loop": LOOP, "fit": FIT}[row.way]
    entries = []
    for name, root in (("release", release), ("tree", REPOSITORY)):
        contestant = Contestant(name, f"ours.{source.loader}", rows, source.packer, way, import_root=root)
        if source.caches:
            contestant = replace(contestant, rows_to_cache=_FEWEST_ROWS)
        entries.append((contestant, replace(job, owner=name)))
    rates = arena.take_turns(entries)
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
    picks = 'run the rows whose title has all of these words, as in "shards fit"; may be given several times'
    parser.add_argument("--only", action="append", metavar="WORDS", help=picks)
    parser.add_argument("--all", action="store_true", help="every combination, in place of the main rows")
    parser.add_argument("--rounds", type=int, default=4, help="how many turns each side takes in a row")
    parser.add_argument("--seconds", type=float, default=0.5, help="roughly how long a turn takes")
    add_release_argument(parser)
    arguments = parser.parse_args()
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as folder, Arena(arguments.rounds) as arena:
        scratch = Path(folder)
        release = release_folder(arguments.release, scratch)
        workloads = find_workloads(scratch)
        renders = next(iter(workloads))
        rows = all_rows(renders) if arguments.all else main_rows(renders)
        if "chair" not in workloads:  # The photos are made from it.
            rows = [row for row in rows if row.workload == renders]
        if arguments.only:
            rows = [row for row in rows if any(set(words.split()) <= set(row) for words in arguments.only)]
        if not rows:
            parser.error("no row's title has those words; --all has more rows to choose from")
        for row in rows:
            if row.workload not in workloads:
                workloads[row.workload] = make_photos(row.workload, workloads["chair"], scratch)
            job = Job(workloads[row.workload], _SIZE, scratch, row.dtype, augment=row.work == "augmented")
            table.append([" ".join(row), *compare(arena, row, job, release, arguments.seconds)])
            print(*table[-1], sep="  ", flush=True)
    later_epochs = "release, pairs/s", "tree, pairs/s", "median ratio", "range of ratios"
    print_table(("row", *later_epochs, "release, first epoch", "tree, first epoch"), table)


if __name__ == "__main__":
    main()
