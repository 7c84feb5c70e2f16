"""Cutting a window from every picture of a sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..fields.points import window_matrix
from ..images.prepare.placement import Window
from ..images.settings import Size, parse_size
from .base import BuiltInTransform, parse_range
from .sample import Sample, move_points, spatial_arrays

_TRIES = 10


@dataclass(frozen=True)
class Crop(BuiltInTransform[Window]):
    """A transform that leaves the sample's smallest picture at `size`, and larger ones at whole multiples of it.

    It draws a window in the pixels of that smallest picture.
    """

    moves_pixels = True

    size: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))

    def apply(self, sample: Sample, parameters: Window) -> None:
        cut(sample, parameters)

    def _fits(self, height: int, width: int) -> bool:
        return height >= self.size[0] and width >= self.size[1]


def smallest_size(crop: Crop, sizes: Mapping[str, Size]) -> Size:
    """Or a `ConfigError`, if `crop` cannot cut its window from pictures of these `sizes`."""
    height, width = min(sizes.values(), default=crop.size)
    if not crop._fits(height, width):
        raise ConfigError(f"{crop} does not fit into pictures of {sizes}. Crop less, or pass a larger size=.")
    if any(size[0] % height or size[1] % width for size in sizes.values()):
        raise ConfigError(f"{crop} cannot cut the same window from pictures of {sizes}. Pass size=.")
    return height, width


@dataclass(frozen=True)
class RandomCrop(Crop):
    """Cuts the same window from every picture of a sample, at a random position.

    Args:
        size: The window has this `(height, width)`, or this one number for both, and must fit into the pictures.
            Where those differ in size by whole factors, as in super-resolution, it is the smallest one's window.
    """

    def draw(self, sample: Sample, rng: np.random.Generator) -> Window:
        height, width = smallest_size(self, _sizes(sample))
        top, left = rng.integers(height - self.size[0] + 1), rng.integers(width - self.size[1] + 1)
        return Window(int(top), int(left), *self.size)


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Cuts the window in the middle of every picture of a sample.

    An odd pixel that is left over goes from the bottom or the right.

    Args:
        size: The window has this `(height, width)`, or this one number for both, and must fit into the pictures.
            Where those differ in size by whole factors, as in super-resolution, it is the smallest one's window.
    """

    def draw(self, sample: Sample, rng: np.random.Generator) -> Window:
        height, width = smallest_size(self, _sizes(sample))
        return Window((height - self.size[0]) // 2, (width - self.size[1]) // 2, *self.size)


@dataclass(frozen=True)
class RandomResizedCrop(Crop):
    """Cuts a window of random area and proportions from every picture of a sample, and resizes it.

    Images are resized by their field's `resize`, which antialiases by default, and masks by nearest.

    Args:
        size: The result has this `(height, width)`, or this one number for both. Where the pictures differ in size by
            whole factors, as in super-resolution, the smallest one gets it.
        scale: The window's share of the picture's area is drawn from this `(lowest, highest)`.
        ratio: The window's width divided by its height is drawn from this `(lowest, highest)`.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scale", parse_range("scale", self.scale, "(0.08, 1)"))
        object.__setattr__(self, "ratio", parse_range("ratio", self.ratio, "(3 / 4, 4 / 3)"))
        if self.scale[0] == 0 or self.scale[1] > 1 or self.ratio[0] == 0:
            raise ConfigError(f"{self} needs a scale above 0 and up to 1, and a ratio above 0.")

    def _fits(self, height: int, width: int) -> bool:
        return True

    def draw(self, sample: Sample, rng: np.random.Generator) -> Window:
        height, width = smallest_size(self, _sizes(sample))
        # Always as many numbers, so that views of different sizes keep the same draws in later transforms.
        (down, across), *tries = rng.random((1 + _TRIES, 2)).tolist()
        rows, columns = self._sides(height, width, tries)
        return Window(int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns)

    def _sides(self, height: int, width: int, tries: list[list[float]]) -> Size:
        """Those of the first try that fits, or else of the largest window that `ratio` and `scale` allow."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for area_draw, ratio_draw in tries:
            area = height * width * (least + area_draw * (most - least))
            rows, columns = _window_sides(area, narrowest * (widest / narrowest) ** ratio_draw)
            if rows <= height and columns <= width:
                return rows, columns
        ratio = min(max(width / height, narrowest), widest)
        return _window_sides(min(height * height * ratio, width * width / ratio, height * width * most), ratio)

    def apply(self, sample: Sample, parameters: Window) -> None:
        cut(sample, parameters)

        def new_size(height: int, width: int) -> Size:
            return height // parameters.height * self.size[0], width // parameters.width * self.size[1]

        def motion(height: int, width: int) -> tuple[Any, Size]:
            size = new_size(height, width)
            return window_matrix((0, 0, height, width), (0, 0, *size)), size

        move_points(sample, motion)
        for name, array in spatial_arrays(sample).items():
            sample[name] = sample.fields[name].resized(array, new_size(*array.shape[:2]))


def _window_sides(area: float, ratio: float) -> Size:
    return max(1, round(math.sqrt(area / ratio))), max(1, round(math.sqrt(area * ratio)))


def cut(sample: Sample, window: Window) -> None:
    """Replace the sample's pictures by views of a window, which is in the pixels of the smallest one.

    The pictures differ in size by whole factors at most.
    """
    smallest = min(_sizes(sample).values(), default=(window.height, window.width))

    def window_in(height: int, width: int) -> Window:
        down, across = height // smallest[0], width // smallest[1]
        return Window(window.top * down, window.left * across, window.height * down, window.width * across)

    def motion(height: int, width: int) -> tuple[Any, Size]:
        top, left, rows, columns = window_in(height, width)
        return [[1, 0, -left], [0, 1, -top]], (rows, columns)

    move_points(sample, motion)
    for name, array in spatial_arrays(sample).items():
        top, left, rows, columns = window_in(*array.shape[:2])
        sample[name] = array[top : top + rows, left : left + columns]


def _sizes(sample: Sample) -> dict[str, Size]:
    return {name: (array.shape[0], array.shape[1]) for name, array in spatial_arrays(sample).items()}
