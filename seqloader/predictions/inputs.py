"""What a model is given when it predicts, and where each row's first picture lies in that."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, islice
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..errors import ConfigError, SampleError
from ..fields import ALL_VIEWS, Picture, pictures_among
from ..images import Window
from ..images.resizing import fit_windows
from ..images.settings import Size
from ..loader import Batch, Loader, Plan, parts_of
from ..samplers import InOrder
from ..transforms import Sample, is_built_in, moves_pixels, possible
from .model import as_array, leaves, map_leaves, with_leaves

_MAX_JOINED_BYTES = 64 << 20
_LEAST_RESIZING = 8  # A crop of fewer pixels would move the mark too little to be told from resizing.
_WITHOUT_TARGETS = (
    "There are no targets here, so a sample has only its inputs, and a batch is (inputs,). Write it for both cases, "
    "as in `inputs, *others = batch`."
)


class Override(NamedTuple):
    """A subclass of the sequence that changes its batches."""

    batch: Callable[[Loader, Plan, int], Any]
    changes_inputs: bool  # or else only the targets


class Placement(NamedTuple):
    """Where a picture lies in its batch."""

    size_in_batch: Size  # with any padding
    window: Window
    original_size: Size
    kept: Window  # the part of the original that the window shows
    is_moved: Callable[[], bool]  # by a transform or the like; asking may load the batch again


class Inputs(NamedTuple):
    rows: list[int]
    arrays: Any  # in the structure that the model takes
    placements: list[list[Placement]]  # of each view of each row; none without a picture among the inputs

    @property
    def size(self) -> Size | None:
        """That of the first input picture, which a `batch_transform` may have resized."""
        if not self.placements[0]:
            return None
        size = self.placements[0][0].size_in_batch
        sizes = [array.shape[-3:-1] for array in leaves(self.arrays) if array.ndim >= 4]
        return size if not sizes or size in sizes else sizes[0]


class InputReader:
    """Reads whole pictures in order. Outside train mode they are prepared as for `sequence[i]`."""

    def __init__(self, loader: Loader, tiled: bool, rows: Sequence[int] | None, override: Override | None) -> None:
        settings = loader.settings
        changes_inputs = override is not None and override.changes_inputs
        if settings.training and (settings.batch_transform or changes_inputs):
            raise ConfigError(
                "A batch_transform, or an override of __getitem__ or get_batch_Models, runs for predictions too, and "
                'in train mode it may mix or alter the pictures. Predict with a sequence of mode="val".'
            )
        self.picture = next(iter(pictures_among(leaves(loader.layout.part("input")))), None)
        self.has_views = self.picture is not None and loader.view_of[self.picture.name] == ALL_VIEWS
        self._override, self._changes_inputs, self._batch_size = override, changes_inputs, settings.batch_size

        transforms = () if settings.training else settings.transforms
        changes: dict[str, Any] = {"sampler": InOrder(), "drop_remainder": False, "patches": None}
        if settings.training:
            changes.update(mode="predict", transforms=())
        # The patches or transforms that are left out may be all that gave the pictures one size.
        evened_out = settings.patches or (transforms != settings.transforms and not settings.pad_to_multiple)
        self._joins = bool(self.picture and evened_out and not tiled)
        if tiled:
            changes.update(batch_size=1, pad_to_multiple=1)
        elif self._joins:
            changes.update(batch_size=1, pad_to_multiple=settings.pad_to_multiple or 1)
        has_own_transform = not all(map(is_built_in, possible(transforms)))
        self._has_function = changes_inputs or settings.batch_transform or has_own_transform
        self._with_targets = partial(loader.with_settings, **changes)
        if self._has_function or transforms:  # A function gets the whole sample or batch that it was written for.
            self._loader = self._with_targets()
        else:
            if self.picture is None:
                changes.update(pad_to_multiple=None)
            self._loader = loader.without_targets(**changes)

        self.plan = self._loader.plan(0)
        if rows is not None:  # A row keeps its position, which decides its noise.
            position_of = {row: position for position, row in enumerate(self.plan.order.tolist())}
            positions = np.array([position_of.get(row, row) for row in rows])
            self.plan = replace(self._loader.reordered(self.plan, rows), positions=positions)

    def __iter__(self) -> Generator[Inputs, None, None]:
        with closing(self._batches()) as batches:
            yield from _joined(batches, self._batch_size) if self._joins else batches

    def _batches(self) -> Generator[Inputs, None, None]:
        loader, plan = self._loader, self.plan
        try:
            for index in range(len(plan)):
                upcoming = ((plan, later) for later in range(index + 1, len(plan)))
                batch = loader.load(plan, index, upcoming, self)  # A look-ahead of its own leaves training's alone.
                result = batch.result
                if self._override and self._changes_inputs:
                    result = self._override.batch(loader, plan, index)
                yield Inputs(batch.rows, map_leaves(as_array, parts_of(result)[0]), self._placements(batch, index))
        except SampleError as error:
            if error.kind != "transform" or loader.layout.absent_targets is None:
                raise
            raise SampleError(error.cause, _WITHOUT_TARGETS, kind=error.kind, row=error.row) from error
        finally:
            loader.discard(self)

    def _placements(self, batch: Batch, index: int) -> list[list[Placement]]:
        if self.picture is None:
            return [[] for _ in batch.rows]
        name = self.picture.name
        settings, size = self._loader.source.settings[name], batch.arrays[name].shape[-3:-1]
        stored = batch.original_sizes[name]
        unpadded = batch.unpadded_sizes.get(name, [size] * len(stored))
        originals = [known or settings.size or own for known, own in zip(stored, unpadded, strict=True)]
        is_resized = unpadded != [settings.size or original for original in originals]
        views = len(originals) // len(batch.rows)

        @cache
        def is_moved() -> bool:
            if is_resized or moves_pixels(self._loader.settings.transforms):
                return True
            return bool(self._has_function) and self._moves_a_mark(name, index, size, unpadded[::views])

        placements = []
        for original in originals:
            kept, window = fit_windows(original, settings.size or original, settings.fit)
            placements.append(Placement(size, window, original, kept, is_moved))
        return [placements[first : first + views] for first in range(0, len(placements), views)]

    def _arrays(self, loader: Loader, index: int, part: int) -> list[np.ndarray]:
        """The inputs (0) or the targets (1) of a batch, after all of the user's functions."""
        if self._override and (self._changes_inputs or part == 1):
            result = self._override.batch(loader, self.plan, index)
        else:
            result = loader.load(self.plan, index, reader="probe").result
        return list(map(as_array, leaves(list(parts_of(result)[part : part + 1]))))

    def _moves_a_mark(self, name: str, index: int, size: Size, unpadded: list[Size]) -> bool:
        """Whether the user's functions move the pixels of any sample. They may do so by chance, or for some rows only.

        The batch is loaded twice more, with the left or the right half of a mark lit. Both have the same colours and
        the same draws, so the results differ only where the mark has gone.
        """
        probes = []
        for half in (0, 1):
            transforms = partial(_with_mark, name, half), *self._loader.settings.transforms
            probes.append(self._arrays(self._loader.with_settings(transforms=transforms), index, 0))
        for left, right in zip(*probes, strict=True):
            if left.shape[1:] == size:
                left, right = left[..., None], right[..., None]
            if left.ndim < 4:
                continue
            sides = list(zip(size, left.shape[-3:-1], strict=True))
            is_trimmed = any(0 < abs(old - new) < min(_LEAST_RESIZING, old / 4) for old, new in sides)
            if is_trimmed or left.shape != right.shape:
                return True
            zoom = [new / old for old, new in sides]
            marks = [np.reshape(_mark(own_size), (2, 2)) * zoom for own_size in unpadded]
            if any(map(_differ_elsewhere, left, right, marks)):
                return True
        return False

    def refuse_changed_targets(self) -> None:
        """Only what a target's field does can be undone, and not what a function of the user's does."""
        if not (self._has_function or self._override) or not len(self.plan):
            return
        loader = self._with_targets()
        targets = leaves(loader.layout.part("target"))
        if not pictures_among(targets):
            return
        try:
            arrays = loader.with_settings(transforms=(), batch_transform=None).load(self.plan, 0).arrays
        except SampleError:  # Their files are missing, or only a transform gave them one size, which moves pixels.
            return
        for field, given in zip(targets, self._arrays(loader, 0, 1), strict=False):
            if isinstance(field, Picture) and field.name in arrays and given.size == arrays[field.name].size:
                plain = arrays[field.name]
                before, after = field.unscale(plain), field.unscale(given.reshape(plain.shape))
                known = np.isfinite(before) & (before != getattr(field, "ignore_id", None))  # Holes may be filled.
                if not np.allclose(after[known], before[known], atol=1e-3):
                    raise ConfigError(
                        f"A function of yours moves or changes the pixels of {field}, so the model's outputs cannot be "
                        "taken back to its files. Predict with a sequence without it, and scale or map the targets "
                        "with value_range=, mean=, std= or ids=."
                    )


def _mark(size: Size) -> Window:
    """Off every axis of symmetry, so that each flip and turn moves it, yet within a crop of the centre."""
    height, width = size
    return Window(5 * height // 16, width // 4, max(height // 8, 1), 2 * max(width // 16, 1))


def _with_mark(name: str, half: int, sample: Sample, rng: np.random.Generator) -> Sample:
    """It is painted in the picture's own extremes, which suit any function, on a margin for filters to spread into."""
    if name in sample:
        picture = sample[name] = sample[name].copy()
        top, left, height, width = _mark(picture.shape[:2])
        low, high = np.fmin.reduce(picture, axis=None), np.fmax.reduce(picture, axis=None)
        picture[top - height // 2 : top + 3 * height // 2, left - width // 2 : left + 3 * width // 2] = low
        picture[top : top + height, left + half * width // 2 : left + (half + 1) * width // 2] = high
    return sample


def _differ_elsewhere(one: np.ndarray, other: np.ndarray, mark: np.ndarray) -> bool:
    """Whether the difference has left the mark, its corner and size. A filter may widen it, and a hole narrow it."""
    difference = np.abs(np.subtract(one, other, dtype=np.float32)).reshape(-1, *one.shape[-3:])
    difference = np.nan_to_num(np.einsum("vhwc->hw", difference))
    (top, left), (bottom, right) = np.rint(np.cumsum(mark, axis=0)).astype(int).tolist()
    if top == bottom or left == right or not difference.any():
        return False
    if 4 * difference[top:bottom, left:right].mean() < cv2.blur(difference, (right - left, bottom - top)).max():
        return True

    def is_shifted(share: float) -> bool:
        x, y, width, height = cv2.boundingRect((difference > share * difference.max()).view(np.uint8))
        return (y - top) * (y + height - bottom) > 0 or (x - left) * (x + width - right) > 0

    return is_shifted(0.5) and is_shifted(0.02)  # Both its core and its faint rim.


def _joined(samples: Iterable[Inputs], batch_size: int) -> Iterator[Inputs]:
    """Neighbours of one shape as one batch."""
    for _, alike in groupby(samples, lambda sample: [array.shape for array in leaves(sample.arrays)]):
        for first in alike:
            room = _MAX_JOINED_BYTES // sum(array.nbytes for array in leaves(first.arrays))
            batch = [first, *islice(alike, min(batch_size - 1, room))]  # noqa: B031
            if len(batch) == 1:
                yield first
                continue
            columns = zip(*(leaves(sample.arrays) for sample in batch), strict=True)
            arrays = with_leaves(first.arrays, list(map(np.concatenate, columns)))
            yield Inputs([sample.rows[0] for sample in batch], arrays, [sample.placements[0] for sample in batch])
