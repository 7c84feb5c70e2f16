"""What a model is given when it predicts, and where each row's first picture lies in that."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import ALL_VIEWS, Image, pictures_among
from ..images import Window
from ..images.resizing import fit_windows
from ..images.settings import Size
from ..loader import Batch, Loader, parts_of
from ..loader.plan import Plan
from ..samplers import InOrder
from ..transforms import moves_pixels
from .model import as_array, leaves, map_leaves, with_leaves

Override = Callable[[Loader, Plan, int], Any]  # gives a batch as a subclass of the sequence does

_MAX_JOINED_BYTES = 64 << 20
_WITHOUT_TARGETS = (
    "There are no targets here, so a sample has only its inputs, and a batch is (inputs,). Write it for both cases, "
    "as in `inputs, *others = batch`."
)


class Placement(NamedTuple):
    """Where a picture lies in its batch."""

    size_in_batch: Size  # with any padding
    window: Window
    original_size: Size
    kept: Window | None  # the part of the original that the window shows; None where a transform has moved it


class Inputs(NamedTuple):
    rows: list[int]
    arrays: Any  # in the structure that the model takes
    placements: list[list[Placement]]  # of each view of each row; none without a picture among the inputs

    @property
    def size(self) -> Size:
        """That of the first input picture, which a `batch_transform` may have resized."""
        if not self.placements[0]:
            return 0, 0
        sizes = [array.shape[-3:-1] for array in leaves(self.arrays) if array.ndim >= 4]
        if not sizes or self.placements[0][0].size_in_batch in sizes:
            return self.placements[0][0].size_in_batch
        return sizes[0]


class InputReader:
    """Reads whole pictures in order. Outside train mode they are prepared as for `sequence[i]`."""

    def __init__(self, loader: Loader, tiled: bool, rows: Sequence[int] | None, override: Override | None) -> None:
        settings = loader.settings
        if settings.training and (settings.batch_transform or override):
            raise ConfigError(
                "A batch_transform, or an override of __getitem__ or get_batch_Models, runs for predictions too, and "
                'in train mode it may mix or alter the pictures. Predict with a sequence of mode="val".'
            )
        self.picture = next(iter(pictures_among(leaves(loader.layout.part("input")))), None)
        self.has_views = self.picture is not None and loader.view_of[self.picture.name] == ALL_VIEWS
        self._override, self._batch_size = override, settings.batch_size

        changes: dict[str, Any] = {"sampler": InOrder(), "drop_remainder": False, "patches": None}
        if settings.training:
            changes.update(mode="predict", transforms=())
        # The patches or transforms that are left out may be all that gave the pictures one size.
        evened_out = settings.patches or (settings.training and settings.transforms and not settings.pad_to_multiple)
        self._joins = bool(self.picture and evened_out and not tiled)
        if tiled:
            changes.update(batch_size=1, pad_to_multiple=1)
        elif self._joins:
            changes.update(batch_size=1, pad_to_multiple=settings.pad_to_multiple or 1)
        # A function gets the whole sample or batch that it was written for.
        if not (override or settings.batch_transform or changes.get("transforms", settings.transforms)):
            if self.picture is None:
                changes.update(pad_to_multiple=None)
            self._loader = loader.without_targets(**changes)
        else:
            self._loader = loader.with_settings(**changes)

        self.plan = self._loader.plan(0)
        if rows is not None and len(rows):  # A row keeps its position, which decides its noise.
            position_of = {row: position for position, row in enumerate(self.plan.order.tolist())}
            positions = np.array([position_of.get(row, row) for row in rows])
            self.plan = replace(self._loader.reordered(self.plan, rows), positions=positions)
        elif rows is not None:
            self.plan = self.plan.without_first(len(self.plan))

    def __iter__(self) -> Generator[Inputs, None, None]:
        with closing(self._batches()) as batches:
            yield from _joined(batches, self._batch_size) if self._joins else batches

    def refuse_changed_targets(self) -> None:
        """Only the scaling of a target's field can be undone, and not that of a function of the user's."""
        loader, targets = self._loader, leaves(self._loader.layout.part("target"))
        has_function = self._override or loader.settings.batch_transform
        if not (has_function and len(self.plan) and any(isinstance(field, Image) for field in targets)):
            return
        result = self._override(loader, self.plan, 0) if self._override else loader.load(self.plan, 0).result
        arrays = loader.with_settings(batch_transform=None).load(self.plan, 0).arrays
        for field, given in zip(targets, map(as_array, leaves(list(parts_of(result)[1:2]))), strict=False):
            own = arrays[field.name].ravel()
            is_comparable, known = isinstance(field, Image) and given.size == own.size, np.isfinite(own)
            if is_comparable and not np.allclose(given.ravel()[known], own[known], atol=1e-3):  # Holes may be filled.
                raise ConfigError(
                    f"Your batch_transform or override changes the values of {field}, so the model's outputs cannot be "
                    "taken back to its files. Scale the targets with value_range=, mean= or std= instead."
                )

    def _batches(self) -> Generator[Inputs, None, None]:
        loader, plan = self._loader, self.plan
        reader = object()  # with a look-ahead of its own, so that training notices nothing
        try:
            for index in range(len(plan)):
                upcoming = ((plan, later) for later in range(index + 1, len(plan)))
                batch = loader.load(plan, index, upcoming, reader)
                result = self._override(loader, plan, index) if self._override else batch.result
                yield Inputs(batch.rows, map_leaves(as_array, parts_of(result)[0]), self._placements(batch))
        except SampleError as error:
            if error.kind != "transform" or loader.layout.absent_targets is None:
                raise
            raise SampleError(error.cause, _WITHOUT_TARGETS, kind=error.kind, row=error.row) from error
        finally:
            loader.discard(reader)

    def _placements(self, batch: Batch) -> list[list[Placement]]:
        if self.picture is None:
            return [[] for _ in batch.rows]
        name = self.picture.name
        settings, size = self._loader.source.settings[name], batch.arrays[name].shape[-3:-1]
        is_moved = moves_pixels(self._loader.settings.transforms)
        placements = []
        for slot, original_size in enumerate(batch.original_sizes[name]):
            unpadded = batch.unpadded_sizes[name][slot] if name in batch.unpadded_sizes else size
            original_size = original_size or settings.size or unpadded
            resized = settings.size or original_size
            kept, window = fit_windows(original_size, resized, settings.fit)
            placements.append(Placement(size, window, original_size, None if is_moved or unpadded != resized else kept))
        views = len(placements) // len(batch.rows)
        return [placements[first : first + views] for first in range(0, len(placements), views)]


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
