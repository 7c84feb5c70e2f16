"""The two sequences that users make."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import keras
import pandas as pd

from .. import preview
from ..config import Config, config_of, keywords_of, open_loader
from ..errors import ConfigError, require_count
from ..fields import Structure
from ..loader import BatchTransform, Loader, Patches, Plan, Views, checked_index
from ..loader.position import Epoch
from ..loader.state import load_state, save_state
from ..predictions import Override, Predictions, save_predictions
from ..samplers import Sampler
from ..storage import PathLike
from ..tfrecord.discover import Location
from ..tfrecord.records import RecordSet
from .fit import RowLimit
from .hand_written import HandWrittenSequence, Read, batch_key
from .serving import ServingSequence, find_caller, to_tf_dataset

if TYPE_CHECKING:
    import PIL.Image
    import tensorflow as tf

Init = TypeVar("Init", bound=Callable[..., None])

_KERAS_KEYWORDS = {
    "shuffle": 'mode="train" to shuffle, or mode="val" or sampler=sl.InOrder() not to',
    "target_size": "size=(height, width)",
    "image_size": "size=(height, width)",
}


def _name_replacements(init: Init) -> Init:
    """Makes `__init__` say what replaces a keyword of Keras's image utilities."""

    @wraps(init)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> None:
        for name in keywords.keys() & _KERAS_KEYWORDS.keys():
            raise TypeError(f"{type(self).__name__} takes no {name}=. Pass {_KERAS_KEYWORDS[name]}.")
        init(self, *arguments, **keywords)

    return cast(Init, checked)


class DataSequence(ServingSequence):
    """A Keras Sequence of batches from the pictures that a manifest names or holds.

    Pass it to `fit`, `evaluate` or `predict`, loop over it, or index it. A batch depends only on the data, the
    settings, the seed, the epoch and its index.

    Args:
        df: The manifest, a DataFrame with one row for each sample. The sequence keeps a copy of it.
        batch_size: The samples in a batch. The last one of an epoch may have fewer.
        mode: "train" gives a new order, new noise and new transforms in each epoch. "val", "validation", "test" and
            "predict" give the same batches in every epoch, by default in manifest order.
        size: The `(height, width)`, or one number for both, of every picture whose field has no size of its own. By
            default nothing is resized, so the pictures of a field must come out at one size. "native" resizes
            nothing either, but pads each batch at the bottom and right to its largest picture.
        fit: How a picture of other proportions gets that size. "stretch", the default, distorts it, "pad" adds a
            border around it, and "crop" keeps its middle.
        inputs: The first part of a batch: a field such as `Image("Photo")`, or a tuple or dict of fields. By default
            it is the column `Model` or `Image`, in RGB.
        targets: The second part, in the same form. With None, a batch is `(inputs,)`. By default it is `Wireframe` in
            gray, `Mask` as class ids, `Depth` as bands, or `Target`, in gray if its files are. With `Image` alone, or
            in predict mode, there may be none.
        weights: A third part in the same form, which Keras takes as sample weights.
        sampler: Plans the rows of each epoch: a sampler such as `Balanced("Class")`, or any function `(df, epoch,
            rng) -> row positions`. The default is `Shuffle()` in train mode, and `InOrder()` otherwise.
        transform: Changes each sample after resizing, in any mode: a transform such as `RandomFlip()`, any function
            `(sample, rng) -> sample`, or a list of those.
        cache: With "memory" or a local folder, each picture is decoded and resized once, and then kept there.
        cache_limit: The most bytes in the cache, by default 4 GiB in memory and 50 GiB in a folder. What does not fit
            is read again in each epoch.
        cache_codec: "lz4", the default, or "raw", which is faster and takes more room.
        seed: Fixes the order, the noise and the transforms. By default it is drawn from NumPy's global state in train
            mode, and is 0 otherwise.
        shard: With `(rank, world_size)`, the sequence gives only that process's share of each epoch. In train mode,
            every rank needs the same `seed`.
        drop_remainder: If true, a last batch that is short is left out.
        on_error: With "raise", a bad file raises a `SampleError`. With "replace", another row takes its place in
            training, and `replaced` lists it.
        max_bad_rows: "replace" raises an error once more than this many rows are bad. The default is 5% of the rows
            or 10, whichever is more, but at most a third of the rows.
        threads: How many threads load the batches. By default one for each core, and at least 32 for URLs.
        workers: Keras's name for `threads`. It counts if it is above 1 and `threads` is not given.
        use_multiprocessing: A keyword of Keras that is accepted and ignored, because no process is ever started.
        max_queue_size: The most batches that are loaded ahead. The default is 3, or more if the threads need more to
            stay busy.
        pad_to_multiple: With `size="native"`, the height and width of a batch are rounded up to a multiple of this.
        patches: A `Patches` cuts several samples from each picture.
        views: A `Views` makes each sample of several rows.
        batch_transform: A function `(batch, rng) -> batch` that gets each finished batch in the loader's threads, and
            may return any structure, shape or dtype.
    """

    @_name_replacements
    def __init__(
        self,
        df: pd.DataFrame,
        batch_size: int = 32,
        mode: str = "train",
        *,
        size: tuple[int, int] | int | str | None = None,
        fit: str | None = None,
        inputs: Structure | EllipsisType = ...,
        targets: Structure | EllipsisType | None = ...,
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
        loader = open_loader(
            df,
            batch_size=batch_size,
            mode=mode,
            size=size,
            fit=fit,
            inputs=inputs,
            targets=targets,
            weights=weights,
            sampler=sampler,
            transform=transform,
            cache=cache,
            cache_limit=cache_limit,
            cache_codec=cache_codec,
            seed=seed,
            shard=shard,
            drop_remainder=drop_remainder,
            on_error=on_error,
            max_bad_rows=max_bad_rows,
            threads=threads,
            max_queue_size=max_queue_size,
            pad_to_multiple=pad_to_multiple,
            patches=patches,
            views=views,
            batch_transform=batch_transform,
        )
        super().__init__(loader)

    # The config

    def get_config(self) -> dict[str, Any]:
        """Return the settings and what was learned of the columns, as a dict for `json.dumps`.

        It holds the seed, but no rows, position, cache or threads. Your own functions are stored by name.
        """
        return config_of(self._predicting_loader(), type(self).__name__ if self._overrides_inputs() else None)

    @classmethod
    def from_config(
        cls,
        config: Config,
        df: Any,
        mode: str | None = None,
        custom_objects: Mapping[str, Any] | None = None,
        **changes: Any,
    ) -> Self:
        """Make a sequence that prepares these rows as the config's sequence prepared its own.

        Args:
            config: What `get_config()` returned, or the path of a JSON file that holds it.
            df: The manifest, or for a `TFRecordSequence` the files.
            mode: By default the config's own. Going from "train" to another leaves out the sampler, patches, random
                transforms, `shard` and `drop_remainder`. A `RandomResizedCrop` leaves its size as `size`, and a
                function of your own is refused until `transform=` or `batch_transform=` settles it.
            custom_objects: Your own functions and an `Albumentations`, by the names that the config has for them.
            **changes: Keywords of the sequence that replace those of the config.
        """
        return cls(df, **keywords_of(config, mode, custom_objects, changes, cls._overrides_inputs()))

    # Rows

    def rows(self, index: int) -> pd.DataFrame:
        """Return the manifest rows of that batch of this epoch, one for each sample and in the same order.

        A bad row that was replaced shows as its replacement. With `views=`, these are the rows of view 0.
        """
        return self._loader.rows(self._epoch.plan, index)

    def update(self, df: pd.DataFrame) -> None:
        """Use another manifest from the next epoch on, or at once if nothing of the current epoch has been read.

        Classes keep their ids. On TFRecords, the files must hold the rows. If the data grows during a `fit`, also pass
        `callback(max_rows=)` to it.
        """
        self._position.update(df)

    @property
    def replaced(self) -> pd.DataFrame:
        """A DataFrame of the bad rows that `on_error="replace"` has met, each with its latest replacement."""
        return self._loader.bad_rows.table()

    # The position in the data

    @property
    def seed(self) -> int:
        """The seed: the one passed, drawn, or adopted from a state."""
        return self._loader.settings.seed

    @property
    def epoch(self) -> int:
        """The number of the current pass over the data, from 0. It counts on through every loop and `fit`."""
        return self._epoch.number

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of any epoch, from 0, with the order, noise and transforms that belong to it."""
        self._position.set_epoch(require_count("The epoch", epoch, 0))

    def callback(self, max_rows: int | None = None) -> keras.callbacks.Callback:
        """Return a callback that lets the data grow during `fit`, which fixes the length of an epoch when it starts.

        Args:
            max_rows: The most rows that any epoch will have.
        """
        limit, settings = RowLimit(), self._loader.settings
        if max_rows is not None:
            limit.max_batches = math.ceil(require_count("max_rows", max_rows) / (self.bsz * settings.world_size))
        return limit

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the data, as a small dict that JSON can hold.

        It counts the batches that `fit` has trained, or that a loop has handed out. Where those cannot be known, as
        under a generator that Keras reads ahead, it raises a `ConfigError`.
        """
        place = self._position.place
        if place.doubt and not (place.is_end and find_caller().callback in ("on_epoch_end", "on_train_end")):
            raise ConfigError(place.doubt)
        return save_state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict()` returned, with the very same rows, noise and transforms.

        The saved seed is adopted, unless this sequence was given another. A state of other data or settings is refused
        with a `ConfigError` that names the difference.
        """
        load_state(self._position, state)

    # Looking, predicting, converting and closing

    def show(
        self,
        index: int = 0,
        *,
        rows: pd.DataFrame | None = None,
        model: Any = None,
        overlay: bool = False,
        count: int | None = None,
    ) -> PIL.Image.Image:
        """Draw a batch as a Pillow image, with a column for each sample and a row for each picture field.

        It shows the batch before any `batch_transform`, and does not move the position in the data.

        Args:
            index: The batch's number in the current epoch, from 0.
            rows: Rows of the manifest to draw in place of a batch, such as the worst of `scores`.
            model: A Keras model, or a function of a batch of inputs, whose predictions and their errors are drawn
                below the targets. The rows are then drawn as their files hold them, as `rows` are.
            overlay: If true, the other pictures of a sample are drawn over its first one, to show whether they line
                up.
            count: The most samples to draw. By default, the first 8 of a batch, or up to 32 `rows`.
        """
        if count is None:
            count = 8 if rows is None else 32
        if rows is None:
            epoch = self._epoch
            index = checked_index(index, len(epoch.plan))
            if model is None:
                plain = epoch.with_settings(batch_transform=None) if epoch.loader.settings.batch_transform else epoch
                batch = self._serve(Read(plain, index))
                return preview.draw_batch(epoch.loader, epoch.plan, index, batch, overlay, count)
            rows = epoch.loader.rows(epoch.plan, index)
        predictions_of = None if model is None else lambda positions: self._predictions(model, rows=positions)
        return preview.draw_rows(self._predicting_loader(), rows, predictions_of, overlay, count)

    def predictions(
        self, model: Any, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> Iterator[tuple[pd.Series, Any]]:
        """Yield each manifest row, once and in order, with the model's output for it.

        Resizing and padding are undone, so a predicted picture lies on the row's first input picture, at that
        picture's own size unless the model enlarges beyond it. Patches, and in train mode the transforms, are left
        out, and the epoch does not move. Under `shard=`, each rank gives its share.

        Args:
            model: A Keras model, or a function that takes a batch of inputs.
            tile: The `(height, width)`, or one number for both, of overlapping windows that the model runs on. The
                results are blended. By default it gets whole pictures.
            overlap: The fewest pixels that neighbouring windows share. It applies only with `tile`.
        """
        return self._predictions(model, tile, overlap).with_rows()

    def save_predictions(
        self,
        model: Any,
        pattern: PathLike,
        tile: int | tuple[int, int] | None = None,
        overlap: int = 32,
        *,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """Save each of the `predictions` as a file, and return the manifest with a `Prediction` column of paths.

        The scaling of the target field is undone. A `Mask` is coded like the targets' files.

        Args:
            model: A Keras model, or a function that takes a batch of inputs.
            pattern: A path or URL that names the files, with columns in braces, as in
                "out/{Class}/{Angle}/{Name}.png". Its suffix chooses the format: .png, .tif, .npy, .webp, .bmp or .jpg.
                Two rows with one name are refused before anything is written.
            tile: As in `predictions`.
            overlap: As in `predictions`.
            overwrite: If true, files that exist are replaced, except those that the sequence reads.
        """
        return save_predictions(self._predictions(model, tile, overlap), pattern, overwrite)

    def scores(
        self, model: Any, metrics: Any = None, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> pd.DataFrame:
        """Return the manifest with a column for each score, which compares a row's prediction with its target's file.

        Args:
            model: A Keras model, or a function that takes a batch of inputs.
            metrics: A list of names, or a dict of `name: function(target, prediction)`. By default they are "mae",
                "psnr" and "ssim" for an `Image`, with "line_f1" for line drawings; "iou", "dice" and "accuracy" for a
                `Mask`; "mae" and "rmse" for bands; and "predicted" and "correct" for a `Label`.
            tile: As in `predictions`.
            overlap: As in `predictions`.
        """
        from ..predictions.scores import score_rows

        return score_rows(self._predictions(model, tile, overlap), metrics)

    def _predictions(
        self, model: Any, tile: Any = None, overlap: int = 32, rows: Sequence[int] | None = None
    ) -> Predictions:
        override = None
        if self._overrides_inputs() or self._overrides("get_batch_Wireframes"):
            override = Override(self._overridden, self._overrides_inputs())
        return Predictions(self._predicting_loader(), model, tile, overlap, rows, override)

    def _predicting_loader(self) -> Loader:
        """Only in train mode does an update wait for the next epoch."""
        return self._loader if self._loader.settings.training else self._position.loader

    @classmethod
    def _overrides_inputs(cls) -> bool:
        return cls._overrides("__getitem__") or cls._overrides("get_batch_Models")

    @classmethod
    def _overrides(cls, name: str) -> bool:
        return inspect.unwrap(getattr(cls, name)) is not getattr(HandWrittenSequence, name)

    def _overridden(self, loader: Loader, plan: Plan, index: int) -> Any:
        epoch = Epoch(loader, 0, 0, given_plan=plan)
        batch = self._serve(Read(epoch, index))
        if self._thread.get().loaded != batch_key(epoch, index):
            raise ConfigError(
                f"{type(self).__name__} overrides __getitem__ or get_batch_Models without taking that batch from "
                "super(), so its rows are unknown. Build on super(), or use model.predict(sequence)."
            )
        return batch

    def to_tf_dataset(self) -> tf.data.Dataset:
        """Return this sequence as a `tf.data.Dataset`. Each pass over it is a loop over the sequence."""
        return to_tf_dataset(self)

    def __repr__(self) -> str:
        if "_thread" not in vars(self):
            return super().__repr__()
        return preview.summary_text(type(self).__name__, self._loader, self._epoch.plan)

    def _repr_html_(self) -> str:
        return preview.summary_html(type(self).__name__, self._loader, self._epoch.plan)

    def close(self) -> None:
        """End the threads and close the files. Reading again starts them anew."""
        self._loader.close()
        if self._position.update_waits:
            self._position.loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # A shallow copy would share the position, and move with the original.


class TFRecordSequence(DataSequence):
    """A Keras Sequence of batches from TFRecord files, with random access to every record.

    It reads the shards that `write_shards` wrote, and other people's files if the fields name their keys.

    Args:
        path_or_glob: The folder that `write_shards` wrote, a file, a pattern such as "train-*", or a list of
            those. Each may be a URL.
        **keywords: These, `batch_size` and `mode` are those of `DataSequence`. `size` and `fit` are by default as in
            the shards, and shards of resized pictures allow no other size.
    """

    def __init__(self, path_or_glob: Location, batch_size: int = 32, mode: str = "train", **keywords: Any) -> None:
        super().__init__(RecordSet(path_or_glob), batch_size, mode, **keywords)
