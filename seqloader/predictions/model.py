"""Calling a model on a batch, or on overlapping windows of a picture, and telling what its outputs are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from ..errors import ConfigError, require_count
from ..fields import Field, Image, Mask, Picture
from ..images import resize
from ..images.color import from_float
from ..images.settings import Size


def leaves(structure: Any) -> list[Any]:
    """In the order of a mapping's keys. optree would sort those, and take a subclass of dict for a leaf."""
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, tuple | list):
        return [leaf for item in structure for leaf in leaves(item)]
    return [structure]


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if isinstance(structure, Mapping):
        return {key: map_leaves(function, item) for key, item in structure.items()}
    if isinstance(structure, list):
        return [map_leaves(function, item) for item in structure]
    if isinstance(structure, tuple):
        return tuple(map_leaves(function, item) for item in structure)
    return function(structure)


def with_leaves(structure: Any, values: list[Any]) -> Any:
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), structure)


def as_array(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):  # PyTorch converts neither a tensor with a gradient nor one on a GPU.
        tensor = tensor.detach().cpu()
    return np.asarray(tensor)


def call_model(model: Callable[[Any], Any], inputs: Any, count: int) -> Any:
    """The outputs for a batch of `count` samples, as arrays."""
    outputs = map_leaves(as_array, model(inputs))
    shapes = [output.shape for output in leaves(outputs)]
    if not shapes or any(shape[:1] != (count,) for shape in shapes):
        raise ConfigError(
            f"The model gave the shapes {shapes!s:.80} for {count} samples. Return arrays with a row for each."
        )
    return outputs


def as_pictures(output: np.ndarray, input_size: Size, target: Field | None = None) -> np.ndarray | None:
    """A batch of outputs as `(batch, height, width, channels)`, or None if they are no pictures."""
    may_be_scaled = (
        isinstance(target, Picture)
        and output.ndim == 3
        and min(output.shape[1:]) > 4
        and is_scaled(input_size, output.shape[1:])
    )
    if output.shape[1:] == input_size or may_be_scaled:  # As after an argmax.
        output = output[..., None]
    if output.ndim != 4 or (output.shape[1:3] == (1, 1) and input_size != (1, 1)):
        return None
    if output.dtype.name in ("float16", "bfloat16"):
        return output.astype(np.float32)
    return output


def is_scaled(size: Size, new_size: tuple[int, ...]) -> bool:
    """Whether a stride or an enlargement leads from one size to the other, give or take a remainder."""
    for old, new in zip(size, new_size, strict=True):
        small, large = sorted((max(old, 1), max(new, 1)))
        factors = large // small, math.ceil(large / small)
        is_by_halves = new > old and 2 * large % small == 0
        if not is_by_halves and all(abs(large - small * factor) >= factor for factor in factors):
            return False
    return True


def crops_its_border(size: Size, new_size: tuple[int, ...]) -> ConfigError:
    return ConfigError(
        f"The model turns pictures of {size} into {new_size}, so it seems to crop their border, which would have no "
        'prediction. Use layers with padding="same". If it resizes them, give the target that size= and drop tile=.'
    )


def holds_ids(values: np.ndarray, target: Field | None) -> bool:
    """Whether pictures hold class ids, between which there is nothing to interpolate."""
    one_channel = values.shape[-1] == 1
    if values.dtype.kind == "f":
        return isinstance(target, Mask) and target.are_ids(values)
    if values.dtype in (np.uint8, np.uint16):
        return one_channel and not isinstance(target, Image)
    return True


def resized(picture: np.ndarray, size: Size, target: Field | None) -> np.ndarray:
    if picture.shape[:2] == size:
        return picture
    method = "nearest" if holds_ids(picture, target) else "auto"
    return resize(np.ascontiguousarray(picture), size, method, bands=True)


class Tiler:
    """Runs a model on overlapping windows of a picture, and blends what it gives."""

    def __init__(self, tile: Any, overlap: int, batch_size: int) -> None:
        sides = tile
        if not isinstance(tile, tuple | list) or len(tile) != 2:
            sides = tile, tile
        self.tile = require_count("tile", sides[0]), require_count("tile", sides[1])
        self._overlap = require_count("overlap", overlap, 0)
        if self._overlap >= min(self.tile):
            raise ConfigError(f"overlap={overlap} leaves nothing of tile={tile!r}. Pass an overlap below the tile.")
        self._batch_size = batch_size
        self._is_checked = False
        self._grid = 1  # Windows start on multiples of it, so that a shrinking model's pixels line up.

    def predict(self, model: Any, inputs: Any, size: Size, targets_of: Callable[[Any], list[Field | None]]) -> Any:
        """The outputs for a batch of one sample, whose first picture has that `size`."""
        (tops, height), (lefts, width) = map(self._starts, size, self.tile)
        corners = list(itertools.product(tops, lefts))
        blends: list[_Blend] = []
        for first in range(0, len(corners), self._batch_size):
            batch = corners[first : first + self._batch_size]
            windows = with_leaves(inputs, [self._cut(array[0], size, batch) for array in leaves(inputs)])
            outputs = call_model(model, windows, len(batch))
            pictures = [self._as_pictures(output) for output in leaves(outputs)]
            if not self._is_checked:
                self._refuse_cropping(model, windows, pictures)
            if not blends:
                if self._learn_grid(pictures):
                    return self.predict(model, inputs, size, targets_of)
                for stack, target in zip(pictures, targets_of(outputs), strict=True):
                    blends.append(_Blend(stack[0], self.tile, (height, width), holds_ids(stack, target)))
            for blend, stack in zip(blends, pictures, strict=True):
                for corner, picture in zip(batch, stack, strict=True):
                    blend.add(corner, picture)
        return with_leaves(outputs, [blend.result(size)[None] for blend in blends])

    def _starts(self, side: int, tile: int) -> tuple[list[int], int]:
        """Where the windows start along one side, and where the last one ends."""
        stride = max((tile - self._overlap) // self._grid, 1) * self._grid
        last = math.ceil(max(side - tile, 0) / self._grid) * self._grid
        return [*range(0, last, stride), last], last + tile

    def _refuse_cropping(self, model: Any, windows: Any, pictures: list[np.ndarray]) -> None:
        """Half a tile may come from a stride or from a crop. How far it follows a shift of the input tells which."""
        for number, stack in enumerate(pictures):
            if not is_scaled(self.tile, stack.shape[1:3]):
                raise crops_its_border(self.tile, stack.shape[1:3])
            stride = round(self.tile[1] / stack.shape[2])
            if 1 < stride < stack.shape[2]:
                shifted = [np.roll(array, stride, 2) if array.ndim == 4 else array for array in leaves(windows)]
                outputs = call_model(model, with_leaves(windows, shifted), len(stack))
                moved = self._as_pictures(leaves(outputs)[number]).astype(np.float32)
                errors = [np.abs(moved - np.roll(stack, step, 2))[:, :, stride:].mean() for step in (0, 1, stride)]
                if 4 * errors[2] < min(errors[:2]):
                    raise crops_its_border(self.tile, stack.shape[1:3])
                if not any(errors):  # Flat windows decide nothing.
                    return
        self._is_checked = True

    def _learn_grid(self, pictures: list[np.ndarray]) -> bool:
        """Returns whether the grid has changed."""
        zooms = [Fraction(stack.shape[1 + axis], self.tile[axis]) for stack in pictures for axis in (0, 1)]
        before, self._grid = self._grid, math.lcm(self._grid, *(zoom.denominator for zoom in zooms))
        if self._grid > 1 and self._grid >= min(self.tile):
            raise ConfigError(
                f"The model turns tiles of {self.tile} into {[stack.shape[1:3] for stack in pictures]}, which do not "
                'line up. Use layers with padding="same", and a tile that the model\'s strides divide.'
            )
        return self._grid != before

    def _cut(self, value: np.ndarray, size: Size, corners: list[tuple[int, int]]) -> np.ndarray:
        """A window at each corner. A value that is no picture goes with every window."""
        if value.ndim != 3 or (value.shape[:2] == (1, 1) and size != (1, 1)):
            return np.stack([value] * len(corners))
        if value.shape[0] % size[0] or value.shape[1] % size[1]:
            raise ConfigError(
                f"tile= cannot cut one window from inputs of {size} and {value.shape[:2]}. Put the smallest picture "
                "first, and make the others whole multiples of it."
            )
        down, across = value.shape[0] // size[0], value.shape[1] // size[1]
        height, width = self.tile[0] * down, self.tile[1] * across
        windows = []
        for top, left in corners:
            window = value[top * down :, left * across :][:height, :width]
            if window.shape[:2] != (height, width):
                window = np.pad(window, [(0, height - window.shape[0]), (0, width - window.shape[1]), (0, 0)], "edge")
            windows.append(window)
        return np.stack(windows)

    def _as_pictures(self, output: np.ndarray) -> np.ndarray:
        pictures = as_pictures(output, self.tile)
        if pictures is None:
            raise ConfigError(f"tile= blends pictures, but the model gives the shape {output.shape[1:]}. Drop tile=.")
        return pictures


class _Blend:
    """One output, put together from windows that count for less towards their edges."""

    def __init__(self, example: np.ndarray, tile: Size, size: Size, ids: bool) -> None:
        self._zoom = Fraction(example.shape[0], tile[0]), Fraction(example.shape[1], tile[1])
        self._ids, self._dtype = ids, example.dtype
        dtype = example.dtype
        if not ids:
            dtype = np.result_type(dtype, np.float32)
        self._canvas = np.zeros((*self._zoomed(size), example.shape[2]), dtype)
        self._weights = np.zeros((*self._zoomed(size), 1), np.float32)
        ramps = [np.minimum(np.arange(side) + 1, side - np.arange(side)) for side in example.shape[:2]]
        self._weight = np.outer(*ramps).astype(np.float32)[..., None]

    def _zoomed(self, size: Size) -> Size:
        return math.ceil(size[0] * self._zoom[0]), math.ceil(size[1] * self._zoom[1])

    def add(self, corner: tuple[int, int], picture: np.ndarray) -> None:
        top, left = self._zoomed(corner)
        window = np.s_[top : top + picture.shape[0], left : left + picture.shape[1]]
        canvas, weights = self._canvas[window], self._weights[window]
        if self._ids:
            np.copyto(canvas, picture, where=self._weight > weights)
            np.maximum(weights, self._weight, out=weights)
            return
        # A running mean stays exact where the windows agree, which a sum divided at the end does not.
        weights += self._weight
        change = np.subtract(picture, canvas, out=np.zeros_like(canvas), where=picture != canvas)
        canvas += change * (self._weight / weights)

    def result(self, size: Size) -> np.ndarray:
        height, width = self._zoomed(size)
        picture = self._canvas[:height, :width]
        if picture.dtype != self._dtype:
            return from_float(picture, self._dtype)
        return picture
