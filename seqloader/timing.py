"""Where the time goes on a user's own data, and what a cache or shards would gain."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .concurrency import usable_cores
from .errors import SampleError
from .fields import Layout, Picture, pictures_among
from .images import MASK
from .loader import Loader, parse_settings
from .manifest import evenly_spaced_rows
from .packing import read_pictures, write_shards
from .sources import MEMORY_LIMIT, ManifestSource, Source, cached, open_source, surveyed
from .tfrecord.records import RecordSet
from .transforms import Sample, Transform, apply_transforms, settled

_STAGES = ("read", "decode", "resize", "transform", "scale")
_STAGED_ROWS = 64
_SECONDS_FOR_EACH_SOURCE = 1.0
_SAMPLED_ROWS = 8
_WORTHWHILE_GAIN = 1.25  # Less may be the noise of so short a run.


@dataclass(frozen=True)
class Timing:
    rows: int
    cores: int
    stage_microseconds: dict[str, float]  # for one row, on one core
    rows_per_second: dict[str, float]  # by source
    file_bytes_per_row: float
    shard_bytes_per_row: float
    option_gains: dict[str, float]  # by option that suits the data: its rate over that of the same source without it
    recommendations: list[str]

    def __str__(self) -> str:
        total, from_files = sum(self.stage_microseconds.values()), self.rows_per_second["files"]
        lines = ["One row on one core:"]
        lines += [f"  {name:<10}{us:>9,.0f} µs {us / total:>5.0%}" for name, us in self.stage_microseconds.items()]
        lines.append(f"Rows a second on {self.cores} cores, from {self.rows:,} rows that were read before:")
        lines += [
            f"  {name:<16}{rate:>9,.0f} {rate / from_files:>6.1f}×" for name, rate in self.rows_per_second.items()
        ]
        files, shards = self.file_bytes_per_row / 1e3, self.shard_bytes_per_row / 1e3
        lines.append(f"A row takes {files:,.1f} KB as files and {shards:,.1f} KB in shards.")
        return "\n".join([*lines, *self.recommendations])


def time_loading(
    df: pd.DataFrame, fields: Sequence[Picture], size: Any, transforms: Sequence[Transform], most_rows: int
) -> Timing:
    all_rows = len(df)
    _, layout = surveyed(ManifestSource(df, fields, size, "stretch"), Layout.first_as_input(fields))
    fields = pictures_among(list(layout.fields.values()))  # They know what their whole columns mean.
    if len(df) > most_rows:
        df = df.sample(most_rows, random_state=0)
    files = ManifestSource(df, fields, size, "stretch")
    settings = parse_settings(32, "train", transform=list(transforms), seed=0)
    stages, file_bytes = _time_stages(files, layout, transforms)  # While the files may be cold.
    photos, pixel_bytes = _photos_and_pixel_bytes(files)

    def rate_of(source: Source, fields: Sequence[Picture] = fields) -> float:
        return _rate(Loader(source, Layout.first_as_input(fields), settings))

    with tempfile.TemporaryDirectory() as folder:
        pack = partial(write_shards, df[list(files.cells())], folder, size=size, fields=tuple(fields))
        shards = pack()
        sources: dict[str, Source] = {
            "files": files,
            'cache="memory"': cached(files, "memory", None),
            "shards": open_source(RecordSet(folder), fields, size, None),
        }
        rates = {name: rate_of(source) for name, source in sources.items()}
        shard_bytes = sum(map(os.path.getsize, shards)) / len(df)
        gains: dict[str, float] = {}
        advice = []

        def consider(option: str, gain: float, what: str, cost: str) -> None:
            gains[option] = gain
            if gain >= _WORTHWHILE_GAIN:
                advice.append(f"Try {option}: it reads {what} {gain:.1f}× as fast, and {cost}.")

        room = f"takes {pixel_bytes * all_rows / 1e6:,.0f} MB for all rows"
        if pixel_bytes * all_rows > MEMORY_LIMIT:
            room += ", so raise cache_limit if that fits"
        raw_rate = rate_of(cached(files, "memory", None, codec="raw"))
        consider('cache_codec="raw"', raw_rate / rates['cache="memory"'], "the cache", room)
        if photos:
            fast = [field.with_fast_resize() if field.name in photos else field for field in fields]
            fast_rate = rate_of(ManifestSource(df, fast, size, "stretch"), fast)
            cost = "changes values by a few levels, and by more on thin lines"
            consider('resize="fast"', fast_rate / rates["files"], "the files", cost)
            pack(codec="jpeg")
            jpeg_rate = rate_of(open_source(RecordSet(folder), fields, size, None))
            consider('codec="jpeg"', jpeg_rate / rates["shards"], "shards", "compresses photos again, at quality 95")
    return Timing(len(df), usable_cores(), stages, rates, file_bytes, shard_bytes, gains, advice)


def _photos_and_pixel_bytes(source: ManifestSource) -> tuple[set[str], float]:
    """The fields that resize JPEG photos, and the bytes of a row's pixels, judged by a few rows."""
    rows = evenly_spaced_rows(len(source.df), _SAMPLED_ROWS)
    photos, total = set(), 0
    for row in rows:
        for field, picture in zip(source.fields, read_pictures(source, row), strict=True):
            settings = source.settings[field.name]
            if picture.lossy and settings.size and settings.color_mode != MASK:
                photos.add(field.name)
            total += picture.pixels.nbytes
    return photos, total / len(rows)


def _time_stages(source: Source, layout: Layout, transforms: Sequence[Transform]) -> tuple[dict[str, float], float]:
    """The microseconds that a row spends in each stage, in this thread, and the bytes of its files."""
    seconds, rng = dict.fromkeys(_STAGES, 0.0), np.random.default_rng(0)

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[stage] += time.perf_counter() - start

    def load(row: int) -> int:
        with timed("read"):
            values = {name: value for name, (value,) in source.fetch([row]).items()}
        arrays = {}
        for field in source.fields:
            try:
                with timed("decode"):
                    decoded = values[field.name].as_stored()
                with timed("resize"):
                    arrays[field.name] = values[field.name].prepare(decoded)
            except SampleError as error:
                raise error.at(path=source.path(field, row), row=row, column=field.column) from None
        with timed("transform"):
            sample = apply_transforms(transforms, Sample(arrays, layout.fields, layout.roles), rng)
            arrays = {name: settled([sample], name)[0] for name in arrays}
        for field in source.fields:
            out = np.ones(*field.batch_spec(arrays[field.name]))  # Touched already, as a batch's memory is.
            with timed("scale"):
                field.write(out, arrays[field.name])
        return sum({id(value.data): value.nbytes for value in values.values()}.values())  # Two may share a file.

    rows = min(len(source.df), _STAGED_ROWS)
    load(len(source.df) - 1)  # The first row also loads the compiled loops.
    seconds.update(dict.fromkeys(_STAGES, 0.0))
    file_bytes = sum(map(load, range(rows)))
    return {stage: total / rows * 1e6 for stage, total in seconds.items()}, file_bytes / rows


def _rate(loader: Loader) -> float:
    def run_epoch(epoch: int) -> None:
        plan = loader.plan(epoch)
        for index in range(len(plan)):
            loader.load(plan, index, ((plan, later) for later in range(index + 1, len(plan))))

    with closing(loader):
        run_epoch(0)
        start, epochs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _SECONDS_FOR_EACH_SOURCE:
            epochs += 1
            run_epoch(epochs)
    return epochs * len(loader.df) / elapsed
