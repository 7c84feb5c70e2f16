"""The two sequences that users make."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..errors import ConfigError
from ..fields import DEFAULT_INPUTS, DEFAULT_TARGETS, Field, Layout, Structure
from ..images import kernels
from ..images.settings import is_native
from ..loader import Loader, Patches, Views, parse_options
from ..loader.recipe import BatchTransform
from ..samplers import Sampler
from ..sources import ManifestSource, Source, cached, open_records
from ..storage import PathLike
from ..tfrecord.discover import Location
from .base import BaseSequence
from .mistakes import explain_arguments

kernels.load()  # With the other slow imports, and not in a loader thread or before the first batch.


class DataSequence(BaseSequence):
    """Batches from the image files that a manifest names.

    Args:
        df: the manifest, with one row for each sample.
        batch_size: the samples in a batch.
        mode: "train" shuffles; "val", "validation", "test" and "predict" give the same batches every epoch.
        size: `(height, width)` of every picture that has no size of its own. "native" resizes nothing, and pads
            each batch at the bottom and right to its largest picture.
        fit: how pictures of other proportions get that size: "stretch" (the default), "pad" or "crop".
        inputs, targets, weights: each a field, or a tuple or dict of fields.
        sampler: plans each epoch's rows; a function `(df, epoch, rng) -> row positions`.
        transform: changes each sample; a function `(sample, rng) -> sample`, or a list of them.
        cache: "memory" or a folder, which holds at most `cache_limit` bytes.
        cache_codec: how the cache holds pixels: "lz4" (the default), or "raw", which is faster and takes more room.
        seed: by default drawn from NumPy's global state.
        shard: `(rank, world_size)`.
        drop_remainder: leave out the short last batch.
        on_error: "replace" swaps a bad training sample for another, until more than `max_bad_rows` are bad.
        threads: by default one for each core, and 32 for object storage.
        workers, use_multiprocessing, max_queue_size: Keras's keywords. They set the threads and the number
            of batches loaded ahead; no process is ever started.
        pad_to_multiple: at native size, the padded sides are rounded up to a multiple of this.
        patches: a `Patches`, which cuts several samples from each picture.
        views: a `Views`, which makes each sample of several rows.
        batch_transform: a function `(batch, rng) -> batch` that gets the finished `(inputs, targets)` in the
            loader's threads, and may return any structure.
    """

    @explain_arguments
    def __init__(
        self,
        df: pd.DataFrame,
        batch_size: int = 32,
        mode: str = "train",
        *,
        size: tuple[int, int] | int | str | None = None,
        fit: str | None = None,
        inputs: Structure = DEFAULT_INPUTS,
        targets: Structure | None = DEFAULT_TARGETS,
        weights: Structure | None = None,
        sampler: Sampler | None = None,
        transform: Any = None,
        cache: PathLike | None = None,
        cache_limit: int | None = None,
        cache_codec: str | None = None,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
        drop_remainder: bool = False,
        on_error: str = "raise",
        max_bad_rows: int | None = None,
        threads: int | None = None,
        workers: int = 1,
        use_multiprocessing: bool = False,
        max_queue_size: int | None = None,
        pad_to_multiple: int = 1,
        patches: Patches | None = None,
        views: Views | None = None,
        batch_transform: BatchTransform | None = None,
    ) -> None:
        if threads is None and workers > 1:
            threads = workers
        layout = Layout(inputs, targets, weights)
        options = parse_options(
            batch_size,
            mode,
            sampler=sampler,
            transform=transform,
            seed=seed,
            shard=shard,
            drop_remainder=drop_remainder,
            on_error=on_error,
            max_bad_rows=max_bad_rows,
            threads=threads,
            look_ahead=max_queue_size,
            patches=patches,
            views=views,
            native=is_native(size),
            pad_to_multiple=pad_to_multiple,
            batch_transform=batch_transform,
        )
        if is_native(size) and fit is not None:
            raise ConfigError(f'size="native" resizes nothing, so fit={fit!r} has no meaning. Drop one of the two.')
        source = self._open(df, list(layout.fields.values()), size, fit)
        super().__init__(Loader(cached(source, cache, cache_limit, layout.roles, cache_codec), layout, options))

    def _open(self, data: Any, fields: list[Field], size: Any, fit: str | None) -> Source:
        return ManifestSource(data, fields, size, fit or "stretch")


class TFRecordSequence(DataSequence):
    """Batches from TFRecord files: the folder that `write_shards` wrote, a pattern, a file, or a list of those.

    It takes every keyword of `DataSequence`. `size` and `fit` default to the stored ones. For other people's
    files, name their keys in the fields.
    """

    @explain_arguments
    def __init__(self, path_or_glob: Location, batch_size: int = 32, mode: str = "train", **keywords: Any) -> None:
        super().__init__(path_or_glob, batch_size, mode, **keywords)

    def _open(self, data: Any, fields: list[Field], size: Any, fit: str | None) -> Source:
        return open_records(data, fields, size, fit)
