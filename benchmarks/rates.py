"""seqloader alone: every source, and the work one step beside the usual path."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .harness import Arena, machine, print_table
from .photos import LANDSCAPES, LARGE_PHOTOS, SMOOTH_PHOTOS, make_landscapes, make_large_photos
from .recipe import CROP_SIZE
from .runner import FIT, LOOP, Contestant
from .workloads import BATCH_SIZE, Job, find_workloads, reference_pixels, without_repeats

RENDERS = "cad_parts"

_SIZE = 256
_PADDED_HEIGHT = 224
_FEWEST_ROWS = 12 * BATCH_SIZE  # or starting and draining the threads would be much of a turn
_PHOTOS = (SMOOTH_PHOTOS, LARGE_PHOTOS, LANDSCAPES)


@dataclass(frozen=True)
class Source:
    """One way to read the pairs.

    Args:
        loader: A function in `loaders/ours.py`.
        pairs_per_second: Its rough speed on plain renders in uint8, which sets the length of a turn.
        packer: The function there that writes its shards.
        starts_anew: Whether each turn is the first epoch of a new loader, in which no file comes twice.
    """

    loader: str
    pairs_per_second: int
    packer: str | None = None
    starts_anew: bool = False


SOURCES = {
    "files": Source("files", 2000),
    "cache": Source("memory_cache", 16_000),
    "raw-cache": Source("raw_cache", 24_000),
    "shards": Source("default_shards", 10_000, "pack_default"),
    "lz4-shards": Source("lz4_shards", 16_000, "pack_lz4"),
    "jpeg-shards": Source("jpeg_shards", 2600, "pack_jpeg"),
    "files-after-a-fit": Source("files_after_a_fit", 1000),
    "fast-files": Source("fast_files", 1000),
    "files-first-epoch": Source("first_epochs_of_files", 2000, starts_anew=True),
    "cache-first-epoch": Source("first_epochs_of_cache", 2000, starts_anew=True),
}


class Row(NamedTuple):
    """The words of a row's title. `work` is plain, padded, augmented, noisy or recipe."""

    workload: str
    source: str
    work: str = "plain"
    dtype: str = "float32"
    way: str = "loop"

    @property
    def title(self) -> str:
        return " ".join(self)


MAIN_ROWS = [
    Row(RENDERS, "files"),
    Row(RENDERS, "files", "augmented"),
    Row(RENDERS, "cache", "augmented", "uint8"),
    Row(RENDERS, "shards", "plain", "uint8"),
    Row(RENDERS, "files", "padded"),
    Row(RENDERS, "files", "noisy"),
    Row(RENDERS, "cache-first-epoch"),
    Row(RENDERS, "cache", "plain", "uint8"),
    Row(RENDERS, "raw-cache", "plain", "uint8"),
    Row(RENDERS, "shards"),
    Row("chair", "files"),
]


def _all_rows() -> list[Row]:
    variants = ("plain", "augmented"), ("uint8", "float32"), ("loop", "fit")
    words = [
        *MAIN_ROWS,
        *itertools.product([RENDERS, "chair"], ["files", "cache", "raw-cache", "shards", "lz4-shards"], *variants),
        *itertools.product(["chair"], ["jpeg-shards"], *variants),
        *itertools.product(_PHOTOS, ["fast-files"]),
    ]
    return list(dict.fromkeys(Row(*row) for row in words))


class Entries:
    """Makes the contestant and the job of a row, and the photos that they need."""

    def __init__(self, scratch: Path, seconds: float) -> None:
        self._scratch, self._seconds = scratch, seconds
        self._workloads = find_workloads(scratch)
        self._workloads.setdefault(RENDERS, next(iter(self._workloads.values())))

    def has_data(self, row: Row) -> bool:
        return row.workload == RENDERS or "chair" in self._workloads  # All photos are made from it.

    def entry(self, row: Row) -> tuple[Contestant, Job]:
        if row.workload == LANDSCAPES and LANDSCAPES not in self._workloads:
            self._workloads[LANDSCAPES] = make_landscapes(self._workloads["chair"], self._scratch)
        elif row.workload not in self._workloads:
            self._workloads[row.workload] = make_large_photos(self._workloads["chair"], self._scratch, row.workload)
        job = Job(
            self._workloads[row.workload],
            {"padded": _PADDED_HEIGHT, "recipe": CROP_SIZE}.get(row.work, _SIZE),
            self._scratch,
            row.dtype,
            augment=row.work in ("augmented", "noisy"),
            noisy=row.work == "noisy",
            padded=row.work == "padded",
            recipe=row.work == "recipe",
        )
        source, rows = SOURCES[row.source], self._rows_in_a_turn(row)
        if source.starts_anew:
            reference_pixels(job)  # Of every pair, before some are left out or copied.
            job = without_repeats(job, rows)
        way = {"loop": LOOP, "fit": FIT}[row.way]
        return Contestant("seqloader", f"ours.{source.loader}", rows, source.packer, way), job

    def _rows_in_a_turn(self, row: Row) -> int:
        if row.workload in _PHOTOS:  # Even these take seconds.
            return 2 * BATCH_SIZE
        rate = SOURCES[row.source].pairs_per_second
        keeps_jpeg_files = row.workload == "chair" and row.source in ("files", "shards")
        if row.work == "noisy" or keeps_jpeg_files:
            rate = min(rate, 1000)
        elif row.work == "augmented":
            rate = min(rate, 4000)
        elif row.dtype == "float32" or row.way == "fit":
            rate = min(rate, 6000)
        return max(int(rate * self._seconds), _FEWEST_ROWS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    picks = 'run the rows whose title has all of these words, as in "shards uint8"; may be given several times'
    parser.add_argument("--only", action="append", metavar="WORDS", help=picks)
    parser.add_argument("--rounds", type=int, default=4, help="how many turns each loader takes in a row")
    parser.add_argument("--seconds", type=float, default=0.5, help="roughly how long a turn takes")


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    add_arguments(parser)
    parser.add_argument("--all", action="store_true", help="every combination, in place of the main rows")
    return parser.parse_args()


def is_chosen(title: str, only: list[str] | None) -> bool:
    return not only or any(set(words.split()) <= set(title.split()) for words in only)


def chosen_rows(arguments: argparse.Namespace, entries: Entries) -> list[Row]:
    rows = _all_rows() if arguments.all else MAIN_ROWS
    return [row for row in rows if entries.has_data(row) and is_chosen(row.title, arguments.only)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments = parse_arguments(parser)
    print(machine())
    table = []
    with tempfile.TemporaryDirectory() as scratch, Arena(arguments.rounds) as arena:
        entries = Entries(Path(scratch), arguments.seconds)
        for row in chosen_rows(arguments, entries):
            contestant, job = entries.entry(row)
            result = arena.race([contestant], job)[contestant.name]
            table.append([row.title, result if isinstance(result, str) else f"{result.pairs_per_second:,.0f}"])
    if not table:
        parser.error("no row's title has those words; --all has more rows to choose from")
    print_table(("row", "pairs/s"), table)


if __name__ == "__main__":
    main()
