"""Running a model over every row, whole and unchanged, and undoing the resizing and padding of its inputs."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..concurrency import progress_bar
from ..errors import ConfigError
from ..fields import Field, Picture
from ..images import Window, placement, resize
from ..images.settings import Size
from ..loader import Batch, Loader, parts_of
from ..samplers import InOrder
from .model import (
    Tiler,
    as_array,
    as_pictures,
    call_model,
    holds_ids,
    leaves,
    map_leaves,
    predict_function,
    with_leaves,
)

_MAX_JOINED_BYTES = 64 << 20


class Placement(NamedTuple):
    """Where a row's first picture lies in its batch."""

    size_in_batch: Size  # with any padding
    window: Window
    original_size: Size


class Inputs(NamedTuple):
    rows: list[int]
    arrays: Any  # in the structure that the model takes
    placements: list[Placement]  # none without a picture among the inputs


class Output(NamedTuple):
    """One of a model's outputs for one row."""

    values: np.ndarray
    is_picture: bool
    target: Field | None  # the target that it stands for


class Prediction(NamedTuple):
    row: int
    structure: Any  # in which the model gave its outputs
    outputs: list[Output]


class Predictions:
    """It refuses what cannot work when it is made, and reads nothing until it is iterated over."""

    def __init__(
        self, loader: Loader, model: Any, tile: Any = None, overlap: int = 32, rows: Sequence[int] | None = None
    ) -> None:
        settings, layout = loader.settings, loader.layout
        if not callable(predict_function(model)):
            raise ConfigError(f"model takes a Keras model or a function of a batch, but got {model!r:.80}.")
        inputs = leaves(layout.part("input"))
        pictures = [field for field in inputs if field.name in loader.source.settings]
        _refuse_conflicts(loader, pictures)
        self.loader, self._model = loader, model
        self.rows = list(range(settings.rank, len(loader.df), settings.world_size) if rows is None else rows)
        self.picture = next(iter(pictures), None)  # on which the outputs lie
        self._tiler = None
        if tile is not None:
            self._tiler = Tiler(tile, overlap, settings.batch_size)
            if not pictures or any(field.holds_points for field in inputs):
                raise ConfigError("tile= needs an Image or a Mask among the inputs, and no Points. Drop tile=.")
        # Patches and transforms may be all that gave the pictures one size.
        evened_out = settings.patches or (settings.transforms and not settings.pad_to_multiple)
        self._sizes_may_differ = bool(pictures and evened_out)
        self._inputs = self._loader_of_inputs()

    def _loader_of_inputs(self) -> Loader:
        """This rank's rows, in order and unchanged. It derives from the sequence's, so classes keep their ids."""
        loader, settings = copy.copy(self.loader), self.loader.settings
        batch_size, multiple = settings.batch_size, settings.pad_to_multiple
        if settings.batch_transform is None:  # Otherwise it gets the whole batch that it was written for.
            loader.layout = loader.layout.without_targets()
            fetched = [field for field in loader.source.fields if field.name in loader.layout.fields]
            loader.source = loader.source.only(fetched)
            if self.picture is None:
                multiple = None
        if self._tiler:
            batch_size, multiple = 1, 1
        elif self._sizes_may_differ:
            batch_size, multiple = 1, multiple or 1
        return loader.with_settings(
            batch_size=batch_size,
            pad_to_multiple=multiple,
            mode="predict",
            sampler=InOrder(),
            drop_remainder=False,
            patches=None,
            transforms=(),
        )

    def with_rows(self) -> Generator[tuple[pd.Series, Any], None, None]:
        """Each row of the manifest with its outputs, in the model's own structure."""
        with closing(iter(self)) as predictions:
            for row, structure, outputs in predictions:
                yield self.loader.df.iloc[row], with_leaves(structure, [output.values for output in outputs])

    def __iter__(self) -> Generator[Prediction, None, None]:
        with closing(self._batches()) as loaded, progress_bar("Predicting", len(self.rows), "rows") as bar:
            batches: Iterable[Inputs] = loaded
            if self._sizes_may_differ and not self._tiler:
                batches = _joined(loaded, self.loader.settings.batch_size)
            for inputs in batches:
                for prediction in self._predict(inputs):
                    yield prediction
                    bar.update()

    def _batches(self) -> Generator[Inputs, None, None]:
        if not self.rows:
            return
        plan = self._inputs.reordered(self._inputs.plan(0), self.rows)
        reader = object()  # with a look-ahead of its own, so that training notices nothing
        try:
            for index in range(len(plan)):
                upcoming = ((plan, later) for later in range(index + 1, len(plan)))
                batch = self._inputs.load(plan, index, upcoming, reader)
                yield Inputs(batch.rows, map_leaves(as_array, parts_of(batch.result)[0]), self._placements(batch))
        finally:
            self._inputs.discard(reader)

    def _placements(self, batch: Batch) -> list[Placement]:
        if self.picture is None:
            return []
        name = self.picture.name
        settings, size = self.loader.source.settings[name], batch.arrays[name].shape[1:3]
        placements = []
        for slot, original_size in enumerate(batch.original_sizes[name]):
            window = Window(0, 0, *size)
            if name in batch.unpadded_sizes:
                window = Window(0, 0, *batch.unpadded_sizes[name][slot])
            elif settings.size and settings.fit == "pad" and original_size:
                window = placement(original_size, size)
            placements.append(Placement(size, window, original_size or (window.height, window.width)))
        return placements

    def _predict(self, inputs: Inputs) -> Iterator[Prediction]:
        size = _size_for_model(inputs)
        if self._tiler:
            outputs = self._tiler.predict(self._model, inputs.arrays, size, self._targets_of)
        else:
            outputs = call_model(self._model, inputs.arrays, len(inputs.rows))
        structure = map_leaves(lambda _: None, outputs)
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
            yield Prediction(row, structure, results)

    def _targets_of(self, outputs: Any) -> list[Field | None]:
        """For each output the target of the same key or position, or else the first picture among the targets."""
        targets = self.loader.layout.part("target")
        if isinstance(outputs, dict) and isinstance(targets, dict) and outputs.keys() <= targets.keys():
            targets = [targets[key] for key in outputs]
        fields, count = leaves(targets), len(leaves(outputs))
        if len(fields) != count:
            fields = [next((field for field in fields if isinstance(field, Picture)), None)] * count
        return fields


def _refuse_conflicts(loader: Loader, pictures: list[Field]) -> None:
    if loader.settings.views:
        raise ConfigError("Predictions are made row by row, which views= rules out. Use model.predict(sequence).")
    if loader.settings.training and loader.settings.batch_transform:
        raise ConfigError(
            "A batch_transform runs for predictions too, and in train mode it may mix or alter the pictures. "
            'Predict with a sequence of mode="val" whose batch_transform only prepares the inputs.'
        )
    if any(loader.source.settings[field.name].fit == "crop" for field in pictures):
        raise ConfigError(
            'fit="crop" cuts off a part of each picture, which would have no prediction. Use "pad" or "stretch".'
        )


def _joined(samples: Iterable[Inputs], batch_size: int) -> Iterator[Inputs]:
    """Neighbours of one shape as one batch."""
    held: list[Inputs] = []
    for sample in samples:
        if held and _shapes(sample) != _shapes(held[0]):
            yield _concatenated(held)
            held = []
        held.append(sample)
        held_bytes = len(held) * sum(array.nbytes for array in leaves(sample.arrays))
        if len(held) == batch_size or held_bytes >= _MAX_JOINED_BYTES:
            yield _concatenated(held)
            held = []
    if held:
        yield _concatenated(held)


def _shapes(sample: Inputs) -> list[tuple[int, ...]]:
    return [array.shape for array in leaves(sample.arrays)]


def _concatenated(samples: list[Inputs]) -> Inputs:
    if len(samples) == 1:
        return samples[0]
    columns = zip(*(leaves(sample.arrays) for sample in samples), strict=True)
    arrays = with_leaves(samples[0].arrays, [np.concatenate(column) for column in columns])
    return Inputs([sample.rows[0] for sample in samples], arrays, [sample.placements[0] for sample in samples])


def _size_for_model(inputs: Inputs) -> Size:
    """That of the first input picture, which a `batch_transform` may have resized."""
    if not inputs.placements:
        return 0, 0
    sizes = [array.shape[1:3] for array in leaves(inputs.arrays) if array.ndim == 4]
    if not sizes or inputs.placements[0].size_in_batch in sizes:
        return inputs.placements[0].size_in_batch
    return sizes[0]


def _restored(picture: np.ndarray, place: Placement, input_size: Size, target: Field | None) -> np.ndarray:
    """An output without its padding, at the original size times the model's zoom."""
    spans, sides = [], []
    for axis in (0, 1):
        start, length = place.window[axis], place.window[axis + 2]
        scale = picture.shape[axis] / place.size_in_batch[axis]
        first = min(round(start * scale), picture.shape[axis] - 1)
        spans.append(slice(first, first + max(round(length * scale), 1)))
        sides.append(max(round(place.original_size[axis] * picture.shape[axis] / input_size[axis]), 1))
    picture, size = picture[tuple(spans)], (sides[0], sides[1])
    if picture.shape[:2] == size:
        return picture
    method = "auto"
    if holds_ids(picture, target):
        method = "nearest"
    return resize(np.ascontiguousarray(picture), size, method, bands=True)
