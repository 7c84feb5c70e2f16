"""Where the time goes on a user's own data, and what a cache or shards would gain."""

from __future__ import annotations

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .concurrency import usable_cores
from .errors import SampleError
from .fields import Layout, Picture
from .images import decode, prepare, read_image_file
from .images.kernels import png_decoder
from .loader import Loader, parse_options
from .packing import write_shards
from .sources import FileSource, ShardSource, Source, cached
from .tfrecord.records import RecordSet
from .transforms import Sample, Transform

T = TypeVar("T")

_STAGED_ROWS = 64
_SECONDS_FOR_EACH_SOURCE = 1.0


@dataclass(frozen=True)
class Timing:
    rows: int
    cores: int
    decoder: str
    stage_microseconds: dict[str, float]  # for one row, on one core
    rows_per_second: dict[str, float]  # by source
    file_bytes_per_row: float
    shard_bytes_per_row: float

    def __str__(self) -> str:
        total, from_files = sum(self.stage_microseconds.values()), self.rows_per_second["files"]
        return "\n".join(
            [
                f"One row on one core (PNG decoder: {self.decoder}):",
                *(f"  {name:<10}{us:>9,.0f} µs {us / total:>5.0%}" for name, us in self.stage_microseconds.items()),
                f"Rows a second on {self.cores} cores, from {self.rows:,} rows that were read before:",
                *(
                    f"  {name:<16}{rate:>9,.0f} {rate / from_files:>6.1f}×"
                    for name, rate in self.rows_per_second.items()
                ),
                f"A row takes {self.file_bytes_per_row / 1e3:,.1f} KB as files "
                f"and {self.shard_bytes_per_row / 1e3:,.1f} KB in shards.",
            ]
        )


def time_loading(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, transforms: Sequence[Transform], most_rows: int
) -> Timing:
    df = df.sample(most_rows, random_state=0) if len(df) > most_rows else df
    layout = Layout(fields[0], tuple(fields[1:]) or None, None)
    files = FileSource(df, fields, size, "stretch")
    options = parse_options(32, "train", transform=list(transforms), seed=0)
    decoder = png_decoder()
    stages, file_bytes = _time_stages(files, layout, transforms)  # First, while the files may still be cold.
    with tempfile.TemporaryDirectory() as folder:
        shards = write_shards(df[list(files.paths)], folder, size=size, fields=tuple(fields))
        sources: dict[str, Source] = {
            "files": files,
            'cache="memory"': cached(files, "memory", None),
            "shards": ShardSource(RecordSet(folder), fields, size, None),
        }
        rates = {name: _rate(Loader(source, layout, options)) for name, source in sources.items()}
        shard_bytes = sum(map(os.path.getsize, shards)) / len(df)
    return Timing(len(df), usable_cores(), decoder, stages, rates, file_bytes, shard_bytes)


def _time_stages(source: FileSource, layout: Layout, transforms: Sequence[Transform]) -> tuple[dict[str, float], float]:
    seconds: dict[str, float] = dict.fromkeys(("read", "decode", "resize", "transform", "scale"), 0.0)
    sizes: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., T], *arguments: Any) -> T:
        start = time.perf_counter()
        result = function(*arguments)
        seconds[stage] += time.perf_counter() - start
        return result

    rows, rng = min(len(source.df), _STAGED_ROWS), np.random.default_rng(0)
    for row in range(rows):
        sample: Any = {}
        for field in source.fields:
            path = source.path(field, row)
            try:
                data = timed("read", read_image_file, path)
                pixels = timed("resize", prepare, timed("decode", decode, data), source.settings[field.name])
            except SampleError as error:
                raise error.at(path=path, column=field.column) from None
            sample[field.name] = pixels
            sizes[path] = len(data)
        for transform in transforms:
            sample = timed("transform", transform, Sample(sample, layout.fields, layout.roles), rng)
        for field in source.fields:
            timed("scale", field._write, np.ones(sample[field.name].shape, field.dtype), sample[field.name])
    return {stage: total / rows * 1e6 for stage, total in seconds.items()}, sizes.total() / rows


def _rate(loader: Loader) -> float:
    def run_epoch() -> None:
        for index in loader.indices():
            loader.load(index)
        loader.next_epoch()

    run_epoch()
    start, epochs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS_FOR_EACH_SOURCE:
        run_epoch()
        epochs += 1
    loader.close()
    return epochs * len(loader.df) / elapsed
