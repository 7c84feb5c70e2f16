"""Cutting a window from every picture of a sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import ConfigError
from ..images.settings import Size, parse_size
from .base import BuiltInTransform
from .sample import Sample, move_points, spatial_arrays


class Window(NamedTuple):
    """In the pixels of the sample's smallest picture."""

    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True)
class RandomCrop(BuiltInTransform[Window]):
    """Cuts a window at a random place.

    Args:
        size: `(height, width)` of the window. Where pictures differ in size by whole factors, as in
            super-resolution, it is the smallest one's window.
    """

    moves_pixels = True

    size: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))

    def draw(self, sample: Sample, rng: np.random.Generator) -> Window:
        sizes = _sizes(sample)
        height, width = min(sizes.values(), default=self.size)
        if height < self.size[0] or width < self.size[1]:
            raise ConfigError(f"{self} does not fit into pictures of {sizes}. Crop less, or pass a larger size=.")
        if any(size[0] % height or size[1] % width for size in sizes.values()):
            raise ConfigError(f"{self} cannot cut the same window from pictures of {sizes}. Pass size=.")
        top, left = rng.integers(height - self.size[0] + 1), rng.integers(width - self.size[1] + 1)
        return Window(int(top), int(left), *self.size)

    def apply(self, sample: Sample, parameters: Window) -> None:
        cut(sample, parameters)


def cut(sample: Sample, window: Window) -> None:
    """Replace the sample's pictures, which differ in size by whole factors at most, by views of the window."""
    arrays = spatial_arrays(sample)
    smallest = min(_sizes(sample).values(), default=(window.height, window.width))
    for number, (name, array) in enumerate(arrays.items()):
        down, across = array.shape[0] // smallest[0], array.shape[1] // smallest[1]
        top, left = window.top * down, window.left * across
        sample[name] = array[top : top + window.height * down, left : left + window.width * across]
        if number == 0:
            move_points(sample, [[1, 0, -left], [0, 1, -top]], sample[name].shape[:2])


def _sizes(sample: Sample) -> dict[str, Size]:
    return {name: (array.shape[0], array.shape[1]) for name, array in spatial_arrays(sample).items()}
