"""Where the time goes on a user's own data, and what a cache or shards would gain."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from .concurrency import usable_cores
from .fields import Layout, Picture
from .images import MASK
from .loader import Loader, parse_options
from .loader.fill import Batch, Workspace
from .loader.pipeline import Pipeline
from .loader.plan import BatchPlan
from .manifest import evenly_spaced_rows
from .packing import write_shards
from .sources import ManifestSource, Source, cached, open_records
from .sources.cache import MEMORY_LIMIT
from .sources.decoding import Decoder
from .transforms import Transform

_STAGES = ("read", "decode", "resize", "transform", "scale")
_RAW, _FAST, _JPEG = 'cache_codec="raw"', 'resize="fast"', 'codec="jpeg"'
_STAGED_ROWS = 64
_SECONDS_FOR_EACH_SOURCE = 1.0
_SAMPLED_ROWS = 8
_WORTHWHILE_GAIN = 1.25  # Less may be the noise of so short a run.


@dataclass(frozen=True)
class Timing:
    rows: int
    cores: int
    decoder: str
    stage_microseconds: dict[str, float]  # for one row, on one core
    rows_per_second: dict[str, float]  # by source
    file_bytes_per_row: float
    shard_bytes_per_row: float
    option_gains: dict[str, float]  # by option that suits the data: its rate over that of the same source without it
    recommendations: list[str]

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
                *self.recommendations,
            ]
        )


def time_loading(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, transforms: Sequence[Transform], most_rows: int
) -> Timing:
    all_rows = len(df)
    if len(df) > most_rows:
        df = df.sample(most_rows, random_state=0)
    layout = Layout.first_as_input(fields)
    files = ManifestSource(df, fields, size, "stretch")
    options = parse_options(32, "train", transform=list(transforms), seed=0)
    decoder = "libdeflate and Numba"
    stages = _time_stages(Pipeline(files, layout, options.recipe))  # First, while the files may still be cold.
    photos, pixel_bytes = _photos_and_pixel_bytes(files)

    def rate_of(source: Source, fields: Sequence[Picture] = fields) -> float:
        return _rate(Loader(source, Layout.first_as_input(fields), options))

    with tempfile.TemporaryDirectory() as folder:
        pack = partial(write_shards, df[list(files.cells())], folder, size=size, fields=tuple(fields))
        shards = pack()
        sources: dict[str, Source] = {
            "files": files,
            'cache="memory"': cached(files, "memory", None),
            "shards": open_records(folder, list(fields), size, None),
        }
        rates = {name: rate_of(source) for name, source in sources.items()}
        shard_bytes = sum(map(os.path.getsize, shards)) / len(df)
        gains = {_RAW: rate_of(cached(files, "memory", None, codec="raw")) / rates['cache="memory"']}
        if photos:
            fast = [field.with_fast_resize() if field.name in photos else field for field in fields]
            gains[_FAST] = rate_of(ManifestSource(df, fast, size, "stretch"), fast) / rates["files"]
            pack(codec="jpeg")
            gains[_JPEG] = rate_of(open_records(folder, list(fields), size, None)) / rates["shards"]
    advice = _recommendations(gains, pixel_bytes * all_rows)
    return Timing(
        len(df), usable_cores(), decoder, stages, rates, _file_bytes_per_row(files), shard_bytes, gains, advice
    )


def _photos_and_pixel_bytes(source: ManifestSource) -> tuple[set[str], float]:
    """The fields that resize JPEG photos, and the bytes of a row's pixels, judged by a few rows."""
    rows = evenly_spaced_rows(len(source.df), _SAMPLED_ROWS)
    columns = Decoder().decode(source, rows, source.fetch(rows))
    photos = set()
    for name, settings in source.settings.items():
        is_lossy = any(origin and origin.lossy for origin in columns[name].origins)
        if is_lossy and settings.size and settings.color_mode != MASK:
            photos.add(name)
    return photos, sum(pixels.nbytes for column in columns.values() for pixels in column.values) / len(rows)


def _recommendations(gains: dict[str, float], raw_bytes: float) -> list[str]:
    """A sentence for each option that paid. `raw_bytes` is the size of the whole manifest's pixels."""
    room = f"and takes {raw_bytes / 1e6:,.0f} MB for all rows"
    if raw_bytes > MEMORY_LIMIT:
        room += ", so raise cache_limit if that fits"
    effects = {
        _RAW: ("the cache", room),
        _FAST: ("the files", "and moves pixels by a few levels"),
        _JPEG: ("shards", "and compresses photos again, at quality 95"),
    }
    return [
        f"Try {option}: it reads {effects[option][0]} {gain:.1f}× as fast, {effects[option][1]}."
        for option, gain in gains.items()
        if gain >= _WORTHWHILE_GAIN
    ]


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(_STAGES, 0.0)
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self._last
        self._last = now


def _time_stages(pipeline: Pipeline) -> dict[str, float]:
    """The microseconds that a row spends in each stage, with the loader's own code in this thread."""
    rows, workspace, stopwatch = min(len(pipeline.source.df), _STAGED_ROWS), Workspace.new(), _Stopwatch()
    for row in range(rows):
        batch = Batch(pipeline, BatchPlan(0, 0, (row,), (row,)), workspace, stopwatch.lap)
        batch.fill(batch.start())
    return {stage: seconds / rows * 1e6 for stage, seconds in stopwatch.seconds.items()}


def _file_bytes_per_row(source: ManifestSource) -> float:
    rows, total = min(len(source.df), _STAGED_ROWS), 0
    for row in range(rows):
        by_file = {id(value.data): value.nbytes for (value,) in source.fetch([row])}
        total += sum(by_file.values())
    return total / rows


def _rate(loader: Loader) -> float:
    def run_epoch() -> None:
        for read in loader.loop():
            loader.load(read)
        loader.next_epoch()

    run_epoch()
    start, epochs = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS_FOR_EACH_SOURCE:
        run_epoch()
        epochs += 1
    loader.close()
    return epochs * len(loader.df) / elapsed
