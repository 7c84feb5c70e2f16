"""The batches that a model predicts on: every row once, whole and unchanged."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError
from ..images import Window, placement
from ..images.settings import Size
from ..loader import Loader
from ..loader.batch_transform import parts_of
from ..loader.fill import Batch
from ..loader.pipeline import Pipeline
from ..loader.plan import BatchPlan
from ..loader.prefetch import Prefetcher
from ..loader.recipe import Recipe
from .arrays import as_array, leaves, map_leaves, with_leaves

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


class InputReader:
    """Reads a sequence's rows with a pipeline and threads of its own, so that training notices nothing."""

    def __init__(self, loader: Loader, tiled: bool) -> None:
        recipe, planner, layout = loader.options.recipe, loader.planner, loader.layout
        earlier = loader.newest_pipeline
        if planner.training:  # A waiting update applies only from the next epoch on.
            earlier = loader.pipeline
        self.source, self._loader = earlier.source, loader
        self.rows = range(planner.rank, len(self.source.df), planner.world_size)
        pictures = [name for name in layout.fields if name in self.source.settings and layout.roles[name] == "input"]
        self.picture = None
        if pictures:
            self.picture = layout.fields[pictures[0]]
        self._refuse_conflicts(recipe, pictures)

        if recipe.batch_transform is None:  # Otherwise it gets the whole batch that it was written for.
            layout = layout.without_targets()
        source = self.source.only([field for field in self.source.fields if field.name in layout.fields])
        # Patches and transforms may be all that gave the pictures one size.
        evened_out = recipe.patches or (recipe.transforms and not recipe.pad_to_multiple)
        self._one_by_one = bool(pictures and (tiled or evened_out))
        self._tiled = tiled
        pad_to_multiple = None
        if pictures and not tiled:
            pad_to_multiple = recipe.pad_to_multiple
        whole = Recipe(
            pad_to_multiple=pad_to_multiple,
            batch_transform=recipe.batch_transform,
            single_samples=self._one_by_one or (bool(recipe.pad_to_multiple) and not pictures),
        )
        self._pipeline = Pipeline(source.with_original_sizes(), layout, whole, earlier)

    def _refuse_conflicts(self, recipe: Recipe, pictures: list[str]) -> None:
        if recipe.views:
            raise ConfigError("Predictions are made row by row, which views= rules out. Use model.predict(sequence).")
        if recipe.training and recipe.batch_transform:
            raise ConfigError(
                "A batch_transform runs for predictions too, and in train mode it may mix or alter the pictures. "
                'Predict with a sequence of mode="val" whose batch_transform only prepares the inputs.'
            )
        if any(self.source.settings[name].fit == "crop" for name in pictures):
            raise ConfigError(
                'fit="crop" cuts off a part of each picture, which would have no prediction. Use "pad" or "stretch".'
            )

    def batches(self) -> Generator[Inputs, None, None]:
        loader = self._loader
        length, look_ahead = loader.planner.batch_size, loader.look_ahead
        if self._pipeline.recipe.single_samples:
            length, look_ahead = 1, loader.threads
        with closing(Prefetcher(loader.threads, length)) as prefetcher:
            loaded = self._load(prefetcher, length, look_ahead)
            if self._one_by_one and not self._tiled:
                loaded = _joined(loaded, loader.planner.batch_size)
            yield from loaded

    def _load(self, prefetcher: Prefetcher, length: int, look_ahead: int) -> Iterator[Inputs]:
        def plan(start: int) -> BatchPlan:
            rows = tuple(self.rows[start : start + length])
            return BatchPlan(self._loader.planner.seed, 0, rows, rows)

        starts = range(0, len(self.rows), length)
        for number, start in enumerate(starts):
            upcoming = [plan(later) for later in starts[number + 1 : number + 1 + look_ahead]]
            batch = prefetcher.load(self._pipeline, plan(start), upcoming)
            arrays = parts_of(batch.result)[0]
            yield Inputs(batch.rows, map_leaves(as_array, arrays), self._placements(batch))

    def _placements(self, batch: Batch) -> list[Placement]:
        if self.picture is None:
            return []
        name = self.picture.name
        settings, size = self.source.settings[name], batch.arrays[name].shape[1:3]
        placements = []
        for slot, original_size in enumerate(batch.original_sizes(name)):
            window = Window(0, 0, *size)
            if name in batch.unpadded_sizes:
                window = Window(0, 0, *batch.unpadded_sizes[name][slot])
            elif settings.size and settings.fit == "pad" and original_size:
                window = placement(original_size, size)
            placements.append(Placement(size, window, original_size or (window.height, window.width)))
        return placements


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
