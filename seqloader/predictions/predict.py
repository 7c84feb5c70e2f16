"""Running a model over the rows, and taking its outputs back to the frame of each row's own picture."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..concurrency import progress_bar
from ..errors import ConfigError
from ..fields import Field, Picture, Values, window_matrix
from ..images import Window
from ..images.settings import Size
from ..loader import Loader
from .inputs import InputReader, Inputs, Override, Placement
from .model import (
    Tiler,
    as_pictures,
    call_model,
    crops_its_border,
    is_scaled,
    leaves,
    map_leaves,
    resized,
    with_leaves,
)


class Output(NamedTuple):
    """One of a model's outputs for one row."""

    values: np.ndarray
    is_picture: bool  # one picture, as (height, width, channels)
    target: Field | None  # that it stands for


class Prediction(NamedTuple):
    row: int
    structure: Any  # in which the model gave its outputs
    outputs: list[Output]


class Predictions:
    """For this rank's samples, or for `rows`. It reads nothing until it is run."""

    def __init__(
        self,
        loader: Loader,
        model: Any,
        tile: Any = None,
        overlap: int = 32,
        rows: Sequence[int] | None = None,
        override: Override | None = None,
    ) -> None:
        self._model = getattr(model, "predict_on_batch", model)
        if not callable(self._model):
            raise ConfigError(f"model takes a Keras model or a function of a batch, but got {model!r:.80}.")
        self._output_names = getattr(model, "output_names", None) or ()
        self.loader, self._is_overridden = loader, override is not None
        self._inputs = InputReader(loader, tile is not None, rows, override)
        self.refuse_changed_targets = self._inputs.refuse_changed_targets
        self.rows: list[int] = self._inputs.plan.rows.tolist()
        self.rows_of_all_ranks: list[int] = self._inputs.plan.order.tolist()
        self.picture = self._inputs.picture  # on which the outputs lie
        self._tiler = None
        if tile is not None:
            self._tiler = Tiler(tile, overlap, loader.settings.batch_size)
            has_points = any(field.holds_points for field in leaves(loader.layout.part("input")))
            if self.picture is None or has_points or self._inputs.has_views:
                raise ConfigError(
                    "tile= needs an Image or a Mask among the inputs, and no Points or axis of views. Drop tile=."
                )

    def with_rows(self) -> Generator[tuple[pd.Series, Any], None, None]:
        """Each row of the manifest with its outputs, in the model's own structure."""
        with closing(self.run()) as predictions:
            for row, structure, outputs in predictions:
                yield self.loader.df.iloc[row], with_leaves(structure, [output.values for output in outputs])

    def run(self, description: str = "Predicting", resize: bool = True) -> Generator[Prediction, None, None]:
        """Without `resize`, pictures only lose their padding. By way of the input's size, `Truth` would blur twice."""
        with closing(iter(self._inputs)) as batches, progress_bar(description, len(self.rows), "rows") as bar:
            for inputs in batches:
                for prediction in self._predict(inputs, resize):
                    yield prediction
                    bar.update()

    def _predict(self, inputs: Inputs, resize: bool) -> Iterator[Prediction]:
        size = inputs.size
        if self._tiler:
            outputs = self._tiler.predict(self._model, inputs.arrays, size, self._targets_of)
        else:
            outputs = call_model(self._model, inputs.arrays, len(inputs.rows))
        structure = map_leaves(lambda _: None, outputs)
        pairs = list(zip(leaves(outputs), self._targets_of(outputs), strict=True))
        for slot, (row, views) in enumerate(zip(inputs.rows, inputs.placements, strict=True)):
            if views and self._is_overridden and size != views[0].size_in_batch:
                views = [place._replace(kept=None) for place in views]
            # A view would keep its whole batch alive.
            own = [(output[slot].copy() if len(output) > 1 else output[slot], target) for output, target in pairs]
            taken_back = [self._taken_back(values, target, views, size, resize) for values, target in own]
            yield Prediction(row, structure, taken_back)

    def _taken_back(
        self, values: np.ndarray, target: Field | None, views: list[Placement], size: Size, resize: bool
    ) -> Output:
        are_points = target is not None and target.holds_points
        has_views = self._inputs.has_views and len(values.shape) == (3 if are_points else 4)
        if self.loader.settings.views and isinstance(target, Picture) and values.ndim == 4 and len(views) == 1:
            has_views, views = True, views * len(values)  # several views from one picture
        if has_views and len(values) == len(views):
            pairs = zip(values, views, strict=True)
            each = [self._taken_back(one, target, [place], size, resize).values for one, place in pairs]
            if len({one.shape for one in each}) > 1:
                raise ConfigError("The views of a sample differ in size, so their outputs are no array. Return one.")
            return Output(np.stack(each), False, target)
        if are_points and views and (values.shape[1:] == (2,) or (values.ndim == 1 and len(values) % 2 == 0)):
            return Output(_restored_points(values, views[0]), False, target)
        pictures = as_pictures(np.asarray(values)[None], size, target)
        if pictures is None or (isinstance(target, Values) and not self._tiler and pictures.shape[1:3] != size):
            return Output(values, False, target)
        if not views:
            return Output(pictures[0], True, target)
        own_size = pictures.shape[1:3]
        is_asked_for = isinstance(target, Picture) and target.size == own_size
        if not (self._tiler or is_asked_for or is_scaled(size, own_size)):
            raise crops_its_border(size, own_size)
        picture = _unpadded(pictures[0], views[0])
        if resize:
            picture = resized(picture, _full_size(picture, views[0], np.divide(own_size, size)), target)
        return Output(picture, True, target)

    def _targets_of(self, outputs: Any) -> list[Field | None]:
        """For each output the target of the same key or position, or else the first picture among the targets."""
        targets = self.loader.layout.part("target") or self.loader.layout.absent_targets
        keys = list(outputs if isinstance(outputs, dict) else self._output_names)  # Keras goes by those names too.
        if keys and isinstance(targets, dict) and set(keys) <= targets.keys():
            targets = [targets[key] for key in keys]
        fields, count = leaves(targets), len(leaves(outputs))
        if len(fields) != count:
            fields = [next((field for field in fields if isinstance(field, Picture)), None)] * count
        return fields


def _kept(place: Placement) -> Window:
    if place.kept is None:
        raise ConfigError(
            "A transform or an override crops or moves the inputs, so the model's pictures or points would not lie on "
            "their files. Predict with a sequence without it, and pass size= or tile= for a model of one size."
        )
    return place.kept


def _restored_points(points: np.ndarray, place: Placement) -> np.ndarray:
    matrix = np.array(window_matrix(place.window, _kept(place)))
    return (points.reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32).reshape(points.shape)


def _unpadded(picture: np.ndarray, place: Placement) -> np.ndarray:
    if _kept(place)[2:] != place.original_size:
        raise ConfigError(
            'fit="crop" cuts off a part of each picture, which would have no prediction. Use "pad" or "stretch".'
        )
    spans = []
    for axis in (0, 1):
        scale = picture.shape[axis] / place.size_in_batch[axis]
        first = min(round(place.window[axis] * scale), picture.shape[axis] - 1)
        spans.append(slice(first, first + max(round(place.window[axis + 2] * scale), 1)))
    return picture[tuple(spans)]


def _full_size(picture: np.ndarray, place: Placement, zoom: np.ndarray) -> Size:
    """That of the input's file, or more if the model enlarges beyond that."""
    sides = np.array(place.original_size)
    if place.window[2:] == place.original_size:
        sides = sides * np.maximum(zoom, 1)
    elif zoom.min() > 1 and (picture.shape[:2] - sides >= zoom).all():  # Less is only the rounding of `size`.
        sides = sides * min(zoom.min(), (picture.shape[:2] / sides).min())
    return round(sides[0]), round(sides[1])
