"""Calling a model on a batch, or on overlapping windows of a picture, and telling what its outputs are."""

import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import ConfigError, require_count
from ..fields import Field, Image, Mask, Picture, Values
from ..images import resize
from ..images.color import from_float
from ..images.settings import Size
from ..loader import Loader

# The numbers of each model's outputs that have shown a stride. A `Predictor` would else ask anew for each picture.
_STRIDED: WeakKeyDictionary[Any, set[int]] = WeakKeyDictionary()


class Output(NamedTuple):
    """One of a model's outputs, for a batch or for one row."""

    values: np.ndarray
    is_picture: bool  # whether its last axes are (height, width, channels)
    target: Field | None  # that it stands for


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


class Model:
    """A user's model, whose outputs come as a list, each with its meaning."""

    def __init__(self, model: Any, loader: Loader, tiled: bool) -> None:
        self._function = getattr(model, "predict_on_batch", model)
        if not callable(self._function):
            raise ConfigError(f"model takes a Keras model or a function of a batch, but got {model!r:.80}.")
        self._output_names = getattr(model, "output_names", None) or ()
        self._targets = loader.layout.part("target") or loader.layout.absent_targets
        self._views, self._tiled = loader.settings.views, tiled
        self.structure: Any = None  # of the latest outputs
        self._strided: set[int] = set()
        with suppress(TypeError):  # Not every callable can be a weak key.
            self._strided = _STRIDED.setdefault(model, set())

    def __call__(self, inputs: Any, count: int, size: Size | None) -> list[Output]:
        """For a batch of `count` samples, whose first picture has that `size`."""
        outputs = self._outputs(inputs, count, size)
        for number, (values, is_picture, target) in enumerate(outputs):
            new_size = values.shape[-3:-1]
            is_asked_for = isinstance(target, Picture) and target.size == new_size and not self._tiled
            if not (size and is_picture) or is_asked_for:
                continue
            if not _is_scaled(size, new_size) or self._moves_like_a_crop(inputs, size, number, values):
                raise ConfigError(
                    f"The model turns pictures of {size} into {new_size}, so it seems to crop their border, which "
                    'would have no prediction. Use layers with padding="same". If it resizes them, give the target '
                    "that size= and drop tile=."
                )
        return outputs

    def _outputs(self, inputs: Any, count: int, size: Size | None) -> list[Output]:
        result = self._function(inputs)
        self.structure, arrays = map_leaves(lambda _: None, result), list(map(as_array, leaves(result)))
        shapes = [array.shape for array in arrays]
        if not shapes or any(shape[:1] != (count,) for shape in shapes):
            raise ConfigError(f"The model gave the shapes {shapes!s:.80} for {count} samples. Return a row for each.")
        return [self._output(*pair, size) for pair in zip(arrays, self._targets_of(result), strict=True)]

    def _targets_of(self, result: Any) -> list[Field | None]:
        """For each output the target of the same key or position, or else the first picture among the targets."""
        targets = self._targets
        keys = list(result if isinstance(result, Mapping) else self._output_names)  # Keras goes by those names too.
        if keys and isinstance(targets, dict) and set(keys) <= targets.keys():
            targets = [targets[key] for key in keys]
        fields, count = leaves(targets), len(leaves(result))
        if len(fields) != count:
            fields = [next((field for field in fields if isinstance(field, Picture)), None)] * count
        return fields

    def _output(self, array: np.ndarray, target: Field | None, size: Size | None) -> Output:
        pictures, shape, wants_pictures = array, array.shape[1:], isinstance(target, Picture)
        if shape == size or (
            size and wants_pictures and len(shape) == 2 and min(shape) > 4 and _is_scaled(size, shape)
        ):
            pictures = array[..., None]  # It has no channels, as after an argmax.
        has_views = self._views and len(shape) == 4 and (wants_pictures or shape[0] == self._views.count)
        new_size = pictures.shape[-3:-1]
        are_numbers = new_size == (1, 1) or (isinstance(target, Values) and not self._tiled)
        if not (pictures.ndim == 4 or has_views) or (are_numbers and new_size != size):
            return Output(array, False, target)
        if pictures.dtype.name in ("float16", "bfloat16"):
            pictures = pictures.astype(np.float32)
        return Output(pictures, True, target)

    def _moves_like_a_crop(self, inputs: Any, size: Size, number: int, values: np.ndarray) -> bool:
        """Half a picture may come from a stride or from a crop. How far it follows a shift of the input tells which.

        Unlike a second size, a shift suits every model. A flat output decides nothing, and is the same either way.
        """
        if number in self._strided:
            return False
        shows_stride = False
        for (axis, input_side), direction in itertools.product(zip((-3, -2), size, strict=True), (1, -1)):
            side = values.shape[axis]
            powers = [2**exponent for exponent in range((side // 2).bit_length())] or [1]
            shift = powers[-1]  # A power of two passes through any pooling unchanged.
            step = shift / max(round(input_side / side), 1)
            crop_steps = [power for power in powers if power > math.ceil(step)]  # A stride may follow the crop.
            if not crop_steps or (values == values.take([0], axis)).all():
                continue
            shifted = _rolled(inputs, direction * shift / input_side, axis)
            moved = self._outputs(shifted, len(values), size)[number].values
            unmoved, strided, *cropped = _mismatches(values, moved, [0, round(step), *crop_steps], axis, direction)
            if 2 * min(cropped) < min(unmoved, strided):
                return True
            shows_stride |= strided < min(cropped)
        if shows_stride:
            self._strided.add(number)
        return False


def _rolled(inputs: Any, share: float, axis: int) -> Any:
    """The inputs with each picture rolled by this share of its side."""
    return map_leaves(
        lambda array: np.roll(array, round(share * array.shape[axis]), axis) if array.ndim >= 4 else array, inputs
    )


def _mismatches(before: np.ndarray, after: np.ndarray, steps: list[int], axis: int, direction: int) -> list[float]:
    """For each step, how much `after` differs from `before` moved by it. All are 0 if `after` is flat."""
    before, after = (np.nan_to_num(np.moveaxis(each, axis, 0)[::direction].astype("f4")) for each in (before, after))
    first = max(steps)
    if not np.ptp(after[first:], axis=0).any():
        return [0.0] * len(steps)
    return [float(np.abs(after[first:] - before[first - step : len(before) - step]).mean()) for step in steps]


def _is_scaled(size: Size, new_size: tuple[int, ...]) -> bool:
    """Whether a stride or an enlargement leads from one size to the other, give or take a remainder."""
    for old, new in zip(size, new_size, strict=True):
        small, large = sorted((max(old, 1), max(new, 1)))
        factors = large // small, math.ceil(large / small)
        is_by_halves = new > old and 2 * large % small == 0
        if not is_by_halves and all(abs(large - small * factor) >= factor for factor in factors):
            return False
    return True


class Tiler:
    """Runs a model on overlapping windows of a picture, and blends what it gives."""

    def __init__(self, model: Model, tile: Any, overlap: int, batch_size: int) -> None:
        height, width = tile if isinstance(tile, tuple | list) and len(tile) == 2 else (tile, tile)
        self._tile = require_count("tile", height), require_count("tile", width)
        self._model, self._overlap, self._batch_size = model, require_count("overlap", overlap, 0), batch_size
        if overlap >= min(self._tile):
            raise ConfigError(f"overlap={overlap} leaves nothing of tile={tile!r}. Pass an overlap below the tile.")
        self._grid = 1  # Windows start on multiples of it, so that a shrinking model's pixels line up.

    def predict(self, inputs: Any, size: Size) -> list[Output]:
        """The outputs for a batch of one sample, whose first picture has that `size`."""
        (tops, height), (lefts, width) = map(self._starts, size, self._tile)
        corners = list(itertools.product(tops, lefts))
        blends: list[_Blend] = []
        for first in range(0, len(corners), self._batch_size):
            batch = corners[first : first + self._batch_size]
            windows = with_leaves(inputs, [self._cut(array[0], size, batch) for array in leaves(inputs)])
            outputs = self._model(windows, len(batch), self._tile)
            if not blends:
                if (grid := self._grid_for(outputs)) != self._grid:
                    self._grid = grid
                    return self.predict(inputs, size)
                blends = [_Blend(output, self._tile, (height, width)) for output in outputs]
            for blend, output in zip(blends, outputs, strict=True):
                for corner, picture in zip(batch, output.values, strict=True):
                    blend.add(corner, picture)
        return [blend.result(size) for blend in blends]

    def _starts(self, side: int, tile: int) -> tuple[list[int], int]:
        """Where the windows start along one side, and where the last one ends."""
        stride = max((tile - self._overlap) // self._grid, 1) * self._grid
        last = math.ceil(max(side - tile, 0) / self._grid) * self._grid
        return [*range(0, last, stride), last], last + tile

    def _grid_for(self, outputs: list[Output]) -> int:
        shapes = [output.values.shape[1:] for output in outputs]
        if not all(output.is_picture and output.values.ndim == 4 for output in outputs):
            raise ConfigError(f"tile= blends pictures, but the model gives the shapes {shapes}. Drop tile=.")
        grid = math.lcm(*(Fraction(shape[axis], self._tile[axis]).denominator for shape in shapes for axis in (0, 1)))
        if grid > 1 and grid >= min(self._tile):
            raise ConfigError(
                f"The model turns tiles of {self._tile} into {shapes}, which do not line up. Use layers with "
                'padding="same", and a tile that the model\'s strides divide.'
            )
        return grid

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
        height, width = self._tile[0] * down, self._tile[1] * across
        windows = []
        for top, left in corners:
            window = value[top * down :, left * across :][:height, :width]
            if window.shape[:2] != (height, width):
                window = np.pad(window, [(0, height - window.shape[0]), (0, width - window.shape[1]), (0, 0)], "edge")
            windows.append(window)
        return np.stack(windows)


class _Blend:
    """One output, put together from windows that count for less towards their edges."""

    def __init__(self, example: Output, tile: Size, size: Size) -> None:
        _, height, width, channels = example.values.shape
        self._zoom = Fraction(height, tile[0]), Fraction(width, tile[1])
        self._target, self._dtype = example.target, example.values.dtype
        self._ids = holds_ids(example.values, example.target)
        dtype = self._dtype if self._ids else np.result_type(self._dtype, np.float32)
        self._canvas = np.zeros((*self._zoomed(size), channels), dtype)
        self._weights = np.zeros((*self._zoomed(size), 1), np.float32)
        ramps = [np.minimum(np.arange(side) + 1, side - np.arange(side)) for side in (height, width)]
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

    def result(self, size: Size) -> Output:
        height, width = self._zoomed(size)
        picture = self._canvas[:height, :width]
        if picture.dtype != self._dtype:
            picture = from_float(picture, self._dtype)
        return Output(picture[None], True, self._target)
