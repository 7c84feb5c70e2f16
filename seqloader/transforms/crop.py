"""Cutting a window from every picture of a sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError
from ..images import Window
from ..images.settings import Size, parse_size
from .base import parse_range
from .fused import FusedRun, FusedTransform
from .sample import Sample, spatial_arrays
from .streams import Streams

_TRIES = 10


@dataclass(frozen=True)
class Crop(FusedTransform):
    """A transform that leaves the sample's smallest picture at `size`, and larger ones at whole multiples of it.

    It draws a `Window` in the pixels of that smallest picture.
    """

    moves_pixels = True
    needs_loops = False

    size: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        run.crop([Window(*window) for window in parameters.tolist()], self.size)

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

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        height, width = smallest_size(self, _sizes(first))
        tops, lefts = height - self.size[0] + 1, width - self.size[1] + 1
        return np.array([(rng.integers(tops), rng.integers(lefts), *self.size) for rng in streams.generators()])


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Cuts the window in the middle of every picture of a sample.

    An odd pixel that is left over goes from the bottom or the right.

    Args:
        size: The window has this `(height, width)`, or this one number for both, and must fit into the pictures.
            Where those differ in size by whole factors, as in super-resolution, it is the smallest one's window.
    """

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        height, width = smallest_size(self, _sizes(first))
        return np.array([((height - self.size[0]) // 2, (width - self.size[1]) // 2, *self.size)] * len(streams))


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

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        height, width = smallest_size(self, _sizes(first))
        # Always as many numbers, so that views of different sizes keep the same draws in later transforms.
        draws = streams.random(2 * (1 + _TRIES)).reshape(len(streams), -1, 2)
        windows = []
        for (down, across), *tries in draws.tolist():
            rows, columns = self._sides(height, width, tries)
            windows.append((int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns))
        return np.array(windows)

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


def _window_sides(area: float, ratio: float) -> Size:
    return max(1, round(math.sqrt(area / ratio))), max(1, round(math.sqrt(area * ratio)))


def _sizes(sample: Sample) -> dict[str, Size]:
    return {name: (array.shape[0], array.shape[1]) for name, array in spatial_arrays(sample).items()}
