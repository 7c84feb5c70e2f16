"""The two sequences that users make."""

from __future__ import annotations

import inspect
from typing import Any

import pandas as pd

from ..errors import ConfigError
from ..fields import DEFAULT_INPUTS, DEFAULT_TARGETS, Field, Layout, Structure
from ..images.settings import is_native
from ..loader import Loader, Patches, Views, parse_options
from ..loader.batch_transform import BatchTransform
from ..samplers import Sampler
from ..sources import ManifestSource, Source, cached, open_records
from ..storage import PathLike
from ..tfrecord.discover import Location
from .base import BaseSequence
from .mistakes import explain_arguments


class DataSequence(BaseSequence):
    """A Keras Sequence of batches from the pictures that a manifest names or holds.

    Pass it to `fit`, `evaluate` or `predict`, loop over it, or index it. A batch depends only on the data, the
    settings, the seed, the epoch and its index.

    Args:
        df: The manifest is a DataFrame with one row for each sample. The sequence keeps a copy of it.
        batch_size: A batch has this many samples. The last one of an epoch may have fewer.
        mode: "train" gives a new order, new noise and new transforms in each epoch. "val", "validation", "test" and
            "predict" give the same batches in every epoch, by default in manifest order.
        size: Every picture whose field has no size of its own is resized to this `(height, width)`, or to this one
            number for both. By default nothing is resized, so the pictures of a field must come out at one size.
            "native" resizes nothing either, but pads each batch at the bottom and right to its largest picture.
        fit: This says how a picture of other proportions gets that size. "stretch", the default, distorts it, "pad"
            adds a border around it, and "crop" keeps its middle.
        inputs: The first part of a batch comes from this field, such as `Image("Photo")`, or from this tuple or dict
            of fields.
        targets: The second part comes from this field, or tuple or dict of fields. With None, a batch is `(inputs,)`.
        weights: This field, or tuple or dict of fields, adds a third part, which Keras takes as sample weights.
        sampler: This plans the rows of each epoch. It is a sampler such as `Balanced("Class")`, or any function `(df,
            epoch, rng) -> row positions`. The default is `Shuffle()` in train mode, and `InOrder()` otherwise.
        transform: This changes each sample after resizing, in any mode. It is a transform such as `RandomFlip()`, any
            function `(sample, rng) -> sample`, or a list of those.
        cache: With "memory" or a local folder, each picture is decoded and resized once, and then kept there.
        cache_limit: The cache holds at most this many bytes, by default 4 GiB in memory and 50 GiB in a folder. What
            does not fit is read again in each epoch.
        cache_codec: The cache holds pixels as "lz4", the default, or as "raw", which is faster and takes more room.
        seed: This fixes the order, the noise and the transforms. By default it is drawn from NumPy's global state.
        shard: With `(rank, world_size)`, the sequence gives only that process's share of each epoch. In train mode,
            every rank needs the same `seed`.
        drop_remainder: If true, a last batch that is short is left out.
        on_error: With "raise", a bad file raises a `SampleError`. With "replace", another row takes its place in
            training, and `replaced` lists it.
        max_bad_rows: "replace" raises an error once more than this many rows are bad. The default is 5% of the rows
            or 10, whichever is more, but at most a third of the rows.
        threads: This many threads load the batches. By default there is one for each core, and at least 32 for URLs.
        workers: This is Keras's name for `threads`. It counts if it is above 1 and `threads` is not given.
        use_multiprocessing: This keyword of Keras is accepted and ignored, because no process is ever started.
        max_queue_size: At most this many batches are loaded ahead. The default is 3, or more if the threads need more
            to stay busy.
        pad_to_multiple: With `size="native"`, the height and width of a batch are rounded up to a multiple of this.
        patches: A `Patches` cuts several samples from each picture.
        views: A `Views` makes each sample of several rows.
        batch_transform: This function `(batch, rng) -> batch` gets each finished batch in the loader's threads, and
            may return any structure, shape or dtype.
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
    """A Keras Sequence of batches from TFRecord files, with random access to every record.

    It reads the shards that `write_shards` wrote, and other people's files if the fields name their keys.

    Args:
        path_or_glob: This is the folder that `write_shards` wrote, a file, a pattern such as "train-*", or a list of
            those. Each may be a URL.
        batch_size: A batch has this many samples. The last one of an epoch may have fewer.
        mode: "train" gives a new order, new noise and new transforms in each epoch. "val", "validation", "test" and
            "predict" give the same batches in every epoch, by default in manifest order.
        **keywords: These are the keywords of `DataSequence`, which follow.
        size: Every picture whose field has no size of its own is resized to this `(height, width)`, or to this one
            number for both. It is the stored size by default, and shards of resized pictures allow no other. "native"
            resizes nothing, but pads each batch at the bottom and right to its largest picture.
        fit: This says how a picture of other proportions gets that size: "stretch", "pad" or "crop". By default it is
            as in the shards, or else "stretch".
    """

    @explain_arguments
    def __init__(self, path_or_glob: Location, batch_size: int = 32, mode: str = "train", **keywords: Any) -> None:
        super().__init__(path_or_glob, batch_size, mode, **keywords)

    def _open(self, data: Any, fields: list[Field], size: Any, fit: str | None) -> Source:
        return open_records(data, fields, size, fit)


def _explain_shared_keywords() -> None:
    """Add the entries from `inputs` on to the docstring of `TFRecordSequence`, so that `help()` shows them."""
    own, shared = inspect.getdoc(TFRecordSequence), DataSequence.__doc__
    if own and shared:  # `python -OO` drops docstrings.
        shared = inspect.cleandoc(shared)
        TFRecordSequence.__doc__ = own + shared[shared.index("\n    inputs: ") :]


_explain_shared_keywords()
