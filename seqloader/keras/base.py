"""The one Sequence implementation. Its subclasses only choose the source."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import keras
import pandas as pd

from .. import preview
from ..errors import require_count
from ..loader.batch_transform import parts_of
from ..loader.state import load_state, save_state
from ..predictions import Predictor, predict_function, save_predictions
from ..storage import PathLike
from .attributes import ManifestAttributes
from .callback import StepCounter
from .hooks import route_epoch_end, route_getitem, route_len
from .mistakes import refuse_assignment

if TYPE_CHECKING:
    import PIL.Image
    import tensorflow as tf


class BaseSequence(ManifestAttributes):
    """What users do with a sequence besides reading it: resuming, showing, predicting, converting and closing."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, route in (("__getitem__", route_getitem), ("__len__", route_len), ("on_epoch_end", route_epoch_end)):
            setattr(cls, name, route(getattr(cls, name)))

    def __setattr__(self, name: str, value: Any) -> None:
        attribute = getattr(BaseSequence, name, None)
        if isinstance(attribute, property) and attribute.fset is None and getattr(type(self), name) is attribute:
            refuse_assignment(self, name)
        super().__setattr__(name, value)

    # Rows

    def rows(self, index: int) -> pd.DataFrame:
        """Return the manifest rows of a batch, one for each sample and in the same order.

        A bad row that was replaced shows as its replacement. With `views=`, these are the rows of view 0.

        Args:
            index: This is the number of the batch in the current epoch, from 0.
        """
        return self._loader.rows(index, self._visible_epoch)

    @property
    def replaced(self) -> pd.DataFrame:
        """A DataFrame of the bad rows that `on_error="replace"` has met, each with its latest replacement."""
        return self._loader.bad_rows.table()

    # The position in the data

    @property
    def seed(self) -> int:
        """The seed: the one passed, drawn, or adopted from a state."""
        return self._loader.planner.seed

    @property
    def epoch(self) -> int:
        """The number of the current pass over the data, from 0. It counts on through every `fit`."""
        read = self._reading.get().read
        if read is None:
            return self._loader.number
        return read.epoch.number

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of any epoch, with the order, noise and transforms that belong to it.

        Args:
            epoch: This is the number of the epoch, from 0.
        """
        self._loader.set_epoch(epoch)

    def callback(self, max_rows: int | None = None) -> keras.callbacks.Callback:
        """Return a callback for `fit` that tells this sequence which batches have been trained on.

        It makes `state_dict()` exact in the middle of an epoch, and lets a later `fit` go on from where this one
        stopped. With it, a fresh sequence also follows `initial_epoch`.

        Args:
            max_rows: For data that grows during the `fit`, this is the most rows that any epoch will have. Keras
                fixes the length of an epoch when `fit` starts, so it must be told.
        """
        max_batches = 0
        if max_rows is not None:
            planner = self._loader.planner
            max_batches = math.ceil(require_count("max_rows", max_rows) / (planner.batch_size * planner.world_size))
        return StepCounter(self._router, max_batches)

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the data, as a small dict that JSON can hold.

        To be exact in the middle of an epoch of `fit`, it needs `callback()` among the callbacks.
        """
        return save_state(self._loader, *self._router.position())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position, with the very same rows, noise and transforms.

        The saved seed is adopted, unless this sequence was given another.

        Args:
            state: This is a dict that `state_dict()` returned. One from other data or settings is refused with a
                `ConfigError` that names the difference.
        """
        load_state(self._loader, state)

    # Looking, converting and closing

    def show(self, index: int = 0, *, model: Any = None, overlay: bool = False, count: int = 8) -> PIL.Image.Image:
        """Draw a batch as a Pillow image, with a column for each sample and a row for each picture field.

        It shows the batch before any `batch_transform`, and does not move the position in the data.

        Args:
            index: This is the number of the batch in the current epoch, from 0.
            model: The outputs of this Keras model, or function of a batch of inputs, are drawn below the targets.
            overlay: If true, the other pictures of a sample are drawn over its first one, to show whether they line
                up.
            count: At most this many samples are drawn, from the start of the batch.
        """
        batch, predictions = self._look(index, finished=False), None
        if model is not None:
            finished = batch
            if self._loader.options.recipe.batch_transform:
                finished = self._look(index)
            predictions = predict_function(model)(parts_of(finished)[0])
        return preview.draw_batch(self._loader, index, batch, predictions, overlay, count)

    def predictions(
        self, model: Any, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> Iterator[tuple[pd.Series, Any]]:
        """Yield each manifest row, once and in order, with the model's output for it.

        Resizing and padding are undone, so a predicted picture lies on the row's first input picture, at that
        picture's own size times the model's zoom. Transforms and patches are left out, and the epoch does not move.
        Under `shard=`, each rank gives its share.

        Args:
            model: This is a Keras model, or a function that takes a batch of inputs.
            tile: The model runs on overlapping windows of this `(height, width)`, or of this one number for both, and
                the results are blended. By default it gets whole pictures.
            overlap: Neighbouring windows share at least this many pixels. It applies only with `tile`.
        """
        return Predictor(self._loader, model, tile, overlap).with_rows()

    def save_predictions(
        self, model: Any, pattern: PathLike, tile: int | tuple[int, int] | None = None, overlap: int = 32
    ) -> pd.DataFrame:
        """Save each of the `predictions` as a file, and return the manifest with a `Prediction` column of paths.

        The scaling of the target field is undone. For a `Mask`, the likeliest id is saved.

        Args:
            model: This is a Keras model, or a function that takes a batch of inputs.
            pattern: This path or URL names the files, with columns in braces, as in "out/{Class}/{Angle}/{Name}.png".
                Its suffix chooses the format: .png, .tif, .npy, .webp, .bmp or .jpg. Two rows with one name are
                refused before anything is written.
            tile: The model runs on overlapping windows of this `(height, width)`, or of this one number for both, and
                the results are blended. By default it gets whole pictures.
            overlap: Neighbouring windows share at least this many pixels. It applies only with `tile`.
        """
        return save_predictions(Predictor(self._loader, model, tile, overlap), pattern)

    def to_tf_dataset(self) -> tf.data.Dataset:
        """Return this sequence as a `tf.data.Dataset`. Each new pass over it is the next epoch."""
        from ..tfdata.wrapped import wrap_sequence

        return wrap_sequence(self, self._loader, self._loop, self._look)

    def __repr__(self) -> str:
        if "_loader" not in vars(self):
            return super().__repr__()
        return preview.summary_text(type(self).__name__, self._loader)

    def _repr_html_(self) -> str:
        return preview.summary_html(type(self).__name__, self._loader)

    def close(self) -> None:
        """End the threads and close the files. Reading again starts them anew."""
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # A shallow copy would share the epoch, and move with the original.
