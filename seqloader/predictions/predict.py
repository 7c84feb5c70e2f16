"""Running a model over the rows, and taking its outputs back to the frame of each row's own picture."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..concurrency import progress_bar
from ..errors import ConfigError
from ..fields import window_matrix
from ..images.settings import Size
from ..loader import Loader
from .inputs import InputReader, Override, Placement
from .model import Model, Output, Tiler, leaves, resized, with_leaves

_MOVED = (
    "A transform, batch_transform or override crops or moves the inputs, so the model's pictures or points would not "
    "lie on their files. Predict with a sequence without it, and pass size= or tile= for a model of one size."
)


class Prediction(NamedTuple):
    row: int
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
        self.loader, self._model = loader, Model(model, loader, tile is not None)
        self.inputs = InputReader(loader, tile is not None, rows, override)
        self._tiler = None
        if tile is not None:
            self._tiler = Tiler(self._model, tile, overlap, loader.settings.batch_size)
            has_points = any(field.holds_points for field in leaves(loader.layout.part("input")))
            if self.inputs.picture is None or has_points or self.inputs.has_views:
                raise ConfigError(
                    "tile= needs an Image or a Mask among the inputs, and no Points or axis of views. Drop tile=."
                )

    def with_rows(self) -> Generator[tuple[pd.Series, Any], None, None]:
        """Each row of the manifest with its outputs, in the model's own structure."""
        with closing(self.run()) as predictions:
            for row, outputs in predictions:
                yield self.loader.df.iloc[row], with_leaves(self._model.structure, [each.values for each in outputs])

    def run(self, description: str = "Predicting", resize: bool = True) -> Generator[Prediction, None, None]:
        """Without `resize`, pictures only lose their padding. By way of the input's size, `Truth` would blur twice."""
        with (
            closing(iter(self.inputs)) as batches,
            progress_bar(description, len(self.inputs.plan.rows), "rows") as bar,
        ):
            for inputs in batches:
                (rows, arrays, placements), size = inputs, inputs.size
                outputs = (
                    self._tiler.predict(arrays, size) if self._tiler and size else self._model(arrays, len(rows), size)
                )
                for slot, (row, views) in enumerate(zip(rows, placements, strict=True)):
                    own = [_of_sample(output, slot) for output in outputs]
                    if size:
                        own = [each._replace(values=_taken_back(each, views, size, resize)) for each in own]
                    yield Prediction(row, own)
                    bar.update()


def _of_sample(output: Output, slot: int) -> Output:
    """It is a copy, since a view would keep its whole batch alive."""
    return output._replace(values=output.values[slot].copy() if len(output.values) > 1 else output.values[slot])


def _taken_back(output: Output, views: list[Placement], size: Size, resize: bool) -> np.ndarray:
    """One row's values in the frame of its file. `size` is that at which the model got the picture."""
    values, is_picture, target = output
    are_points = target is not None and target.holds_points
    if (is_picture and values.ndim == 4) or (are_points and values.ndim == 3 and len(values) == len(views)):
        places = views if len(views) == len(values) else views[:1] * len(values)  # Views may come from one picture.
        pairs = zip(values, places, strict=True)
        each = [_taken_back(output._replace(values=one), [place], size, resize) for one, place in pairs]
        if len({one.shape for one in each}) > 1:
            raise ConfigError("The views of a sample differ in size, so their outputs are no array. Return one.")
        return np.stack(each)
    place = views[0]
    if are_points and (values.shape[1:] == (2,) or (values.ndim == 1 and len(values) % 2 == 0)):
        if place.is_moved() or size != place.size_in_batch:
            raise ConfigError(_MOVED)
        matrix = np.array(window_matrix(place.window, place.kept))
        return (values.reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32).reshape(values.shape)
    if not is_picture:
        return values
    picture = _unpadded(values, place)
    if resize:
        return resized(picture, _full_size(picture, place, np.divide(values.shape[:2], size)), target)
    return picture


def _unpadded(picture: np.ndarray, place: Placement) -> np.ndarray:
    if place.is_moved():
        raise ConfigError(_MOVED)
    if place.kept[2:] != place.original_size:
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
