"""How time and memory grow from 100,000 to 1,000,000 rows. The files are links to one tiny pair."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from PIL import Image

import seqloader as sl
from seqloader import DataSequence, TFRecordSequence

from .harness import machine, print_table

_PARTS_IN_A_FOLDER = 1000
_ANGLES = 10
_SHARD_ROWS = 500


def _link_tree(scratch: Path, rows: int) -> Path:
    folder, root = scratch / "one folder", scratch / f"tree of {rows}"
    folder.mkdir(exist_ok=True)
    for part in range(_PARTS_IN_A_FOLDER):
        Image.new("L", (4, 4), part % 256).save(folder / f"part {part}.png")
    for number in range(rows // _PARTS_IN_A_FOLDER):
        for side in ("model", "wireframe"):
            link = root / f"Class {number // _ANGLES}" / side / f"Angle {number % _ANGLES}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(folder)
    return root


def _measure(action: Callable[[], Any]) -> tuple[Any, str]:
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    result = action()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return result, f"{seconds:.2f} s, {(max(*sizes, process.memory_info().rss) - sizes[0]) / 1e6:,.0f} MB"


def _plan_next_epoch(sequence: DataSequence) -> None:
    sequence.on_epoch_end()
    len(sequence)  # The plan is made when it is first needed.


def _start(sequence: DataSequence) -> DataSequence:
    sequence[0]
    _plan_next_epoch(sequence)
    return sequence


def _repeat_shards(df: Any, folder: Path) -> None:
    """Packing a million rows takes minutes, so one shard is packed and listed under many names."""
    (shard,) = sl.write_shards(df[:_SHARD_ROWS], folder)
    metadata = json.loads((folder / "seqloader.json").read_text())
    (entry,), count = metadata["shards"], len(df) // _SHARD_ROWS
    metadata["shards"] = [{**entry, "name": f"shard-{n:05}-of-{count:05}{entry['name'][20:]}"} for n in range(count)]
    for listed in metadata["shards"]:
        for suffix in ("", ".index"):
            os.link(shard + suffix, folder / (listed["name"] + suffix))
    del metadata["checksum"]
    (folder / "seqloader.json").write_text(json.dumps(metadata))


def _figures(scratch: Path, rows: int) -> dict[str, str]:
    figures = {}
    root = _link_tree(scratch, rows)
    df, figures["build_manifest"] = _measure(lambda: sl.build_manifest(root))
    _, figures["DataSequence, first batch and reshuffle"] = _measure(lambda: _start(DataSequence(df)))
    samplers = sl.ClassRuns("Class", 5), sl.Balanced("Class"), sl.Episodes("Class", 5, 1, 4)
    for sampler in (sl.Shuffle(), *samplers):
        sequence = DataSequence(df, 25, sampler=sampler)
        _, figures[f"plan {type(sampler).__name__}"] = _measure(partial(_plan_next_epoch, sequence))
    _, figures["plan for rank 3 of 64"] = _measure(partial(_plan_next_epoch, DataSequence(df, shard=(3, 64), seed=0)))

    _repeat_shards(df, scratch / "shards")
    open_before = psutil.Process().num_fds()
    name = f"TFRecordSequence on shards of {_SHARD_ROWS}, first batch and reshuffle"
    sequence, figures[name] = _measure(lambda: _start(TFRecordSequence(scratch / "shards")))
    for index in range(200):
        sequence[index]
    figures["open shards after 200 batches"] = f"{psutil.Process().num_fds() - open_before} of {rows // _SHARD_ROWS:,}"
    sequence.close()
    shutil.rmtree(scratch / "shards")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    counts = parser.parse_args().rows
    print(machine())
    warnings.simplefilter("ignore", sl.SeqloaderWarning)
    with tempfile.TemporaryDirectory() as scratch:
        columns = [_figures(Path(scratch), rows) for rows in counts]
    rows = [(step, *(column[step] for column in columns)) for step in columns[0]]
    print_table(("step", *(f"{count:,} rows" for count in counts)), rows)


if __name__ == "__main__":
    main()
