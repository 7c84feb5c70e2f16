"""Mirroring and quarter turns, which move pixels without resampling them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError
from .fused import FusedRun, FusedTransform, about_centre
from .sample import Sample, spatial_arrays
from .streams import Streams

_QUARTER_TURNS = np.array([np.linalg.matrix_power([[0, 1], [-1, 0]], turns) for turns in range(4)])


@dataclass(frozen=True)
class RandomFlip(FusedTransform):
    """Mirrors samples at random, with all of their pictures and points alike.

    Args:
        horizontal: If true, each sample is mirrored left to right with a chance of one half.
        vertical: If true, each sample is mirrored top to bottom with a chance of one half.
    """

    moves_pixels = True

    horizontal: bool = True
    vertical: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.horizontal, bool) or not isinstance(self.vertical, bool):
            raise ConfigError(f"{self} takes True or False, as in RandomFlip(horizontal=True, vertical=True).")

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        """Whether it is mirrored left to right, and top to bottom."""
        return (streams.random(2) < 0.5) & (self.horizontal, self.vertical)

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        linear = np.where(parameters, -1, 1)[:, None] * np.eye(2)
        run.move(lambda height, width: about_centre(linear, height, width))


@dataclass(frozen=True)
class RandomRotate90(FusedTransform):
    """Turns each sample by 0, 90, 180 or 270 degrees at random, or only by 0 or 180 if a picture is not square."""

    moves_pixels = True

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        """The number of quarter turns, anticlockwise."""
        turns = np.array([rng.integers(4) for rng in streams.generators()])
        if any(array.shape[0] != array.shape[1] for array in spatial_arrays(first).values()):
            turns -= turns % 2
        return turns

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        linear = _QUARTER_TURNS.take(parameters, axis=0)
        run.move(lambda height, width: about_centre(linear, height, width))
