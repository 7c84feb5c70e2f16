"""Running a model over every row, and undoing the resizing and padding of its inputs."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..concurrency import progress_bar
from ..errors import ConfigError
from ..fields import Field, Picture
from ..images import resize
from ..images.settings import Size
from ..loader import Loader
from .arrays import as_pictures, call_model, holds_ids, leaves, predict_function, with_leaves
from .reading import InputReader, Inputs, Placement
from .tiles import Tiler


class Output(NamedTuple):
    """One of a model's outputs for one row."""

    values: np.ndarray
    is_picture: bool
    target: Field | None  # the picture among the targets that it stands for


class Predictor:
    """It refuses what cannot work when it is made, and reads nothing until it is asked for predictions."""

    def __init__(self, loader: Loader, model: Any, tile: Any, overlap: int) -> None:
        if not callable(predict_function(model)):
            raise ConfigError(f"model takes a Keras model or a function of a batch, but got {model!r:.80}.")
        self._model, self._layout = model, loader.layout
        self.reader = InputReader(loader, tiled=tile is not None)
        self._tiler = None
        if tile is not None:
            self._tiler = Tiler(tile, overlap, loader.planner.batch_size)
            if self.reader.picture is None or any(field.holds_points for field in leaves(self._layout.part("input"))):
                raise ConfigError("tile= needs an Image or a Mask among the inputs, and no Points. Drop tile=.")

    def with_rows(self) -> Generator[tuple[pd.Series, Any], None, None]:
        """Each row of the manifest with its outputs, in the model's own structure."""
        with closing(self.outputs()) as predictions:
            for row, structure, outputs in predictions:
                yield self.reader.source.df.iloc[row], with_leaves(structure, [output.values for output in outputs])

    def outputs(self) -> Generator[tuple[int, Any, list[Output]], None, None]:
        """Each row's position, the structure of its outputs, and the outputs."""
        with (
            closing(self.reader.batches()) as batches,
            progress_bar("Predicting", len(self.reader.rows), "rows") as bar,
        ):
            for inputs in batches:
                for prediction in self._predict(inputs):
                    yield prediction
                    bar.update()

    def _predict(self, inputs: Inputs) -> Iterator[tuple[int, Any, list[Output]]]:
        size = _size_for_model(inputs)
        if self._tiler:
            outputs = self._tiler.predict(self._model, inputs.arrays, size, self._targets_of)
        else:
            outputs = call_model(self._model, inputs.arrays, len(inputs.rows))
        structure = with_leaves(outputs, [None] * len(leaves(outputs)))
        stacks = [(output, as_pictures(output, size)) for output in leaves(outputs)]
        targets = self._targets_of(outputs)
        for slot, row in enumerate(inputs.rows):
            results = []
            for (output, pictures), target in zip(stacks, targets, strict=True):
                if pictures is None:
                    values = output[slot]
                elif inputs.placements:
                    values = _restored(pictures[slot], inputs.placements[slot], size, target)
                else:
                    values = pictures[slot]
                if len(inputs.rows) > 1 and isinstance(values, np.ndarray):
                    values = values.copy()  # A view would keep its whole batch alive.
                results.append(Output(values, pictures is not None, target))
            yield row, structure, results

    def _targets_of(self, outputs: Any) -> list[Field | None]:
        """For each output the target of the same key or position, or else the first picture among the targets."""
        targets = self._layout.part("target")
        if isinstance(outputs, dict) and isinstance(targets, dict) and outputs.keys() <= targets.keys():
            targets = [targets[key] for key in outputs]
        fields, count = leaves(targets), len(leaves(outputs))
        if len(fields) != count:
            fields = [next((field for field in fields if isinstance(field, Picture)), None)] * count
        return [field if isinstance(field, Picture) else None for field in fields]


def _size_for_model(inputs: Inputs) -> Size:
    """That of the first input picture, which a `batch_transform` may have resized."""
    if not inputs.placements:
        return 0, 0
    sizes = [array.shape[1:3] for array in leaves(inputs.arrays) if array.ndim == 4]
    if not sizes or inputs.placements[0].size_in_batch in sizes:
        return inputs.placements[0].size_in_batch
    return sizes[0]


def _restored(picture: np.ndarray, placement: Placement, input_size: Size, target: Field | None) -> np.ndarray:
    """An output without its padding, at the original size times the model's zoom."""
    spans, sides = [], []
    for axis in (0, 1):
        start, length = placement.window[axis], placement.window[axis + 2]
        scale = picture.shape[axis] / placement.size_in_batch[axis]
        first = min(round(start * scale), picture.shape[axis] - 1)
        spans.append(slice(first, first + max(round(length * scale), 1)))
        sides.append(max(round(placement.original_size[axis] * picture.shape[axis] / input_size[axis]), 1))
    picture, size = picture[tuple(spans)], (sides[0], sides[1])
    if picture.shape[:2] == size:
        return picture
    method = "auto"
    if holds_ids(picture, target):
        method = "nearest"
    return resize(np.ascontiguousarray(picture), size, method, bands=True)
