"""Mirroring and quarter turns, which move pixels without resampling them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError
from .fused import FusedRun, FusedTransform, about_centre
from .sample import Sample, spatial_arrays

_QUARTER_TURNS = np.array([np.linalg.matrix_power([[0, 1], [-1, 0]], turns) for turns in range(4)])


@dataclass(frozen=True)
class RandomFlip(FusedTransform[tuple[bool, bool]]):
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

    def draw(self, sample: Sample, rng: np.random.Generator) -> tuple[bool, bool]:
        return rng.random() < 0.5 and self.horizontal, rng.random() < 0.5 and self.vertical

    def describe_change(self, run: FusedRun, parameters: Sequence[tuple[bool, bool]]) -> None:
        linear = np.where(parameters, -1, 1)[:, None] * np.eye(2)
        run.move(lambda height, width: about_centre(linear, height, width))


@dataclass(frozen=True)
class RandomRotate90(FusedTransform[int]):
    """Turns each sample by 0, 90, 180 or 270 degrees at random, or only by 0 or 180 if a picture is not square."""

    moves_pixels = True

    def draw(self, sample: Sample, rng: np.random.Generator) -> int:
        """The number of quarter turns, anticlockwise."""
        turns = int(rng.integers(4))
        if any(array.shape[0] != array.shape[1] for array in spatial_arrays(sample).values()):
            turns -= turns % 2
        return turns

    def describe_change(self, run: FusedRun, parameters: Sequence[int]) -> None:
        linear = _QUARTER_TURNS.take(parameters, axis=0)
        run.move(lambda height, width: about_centre(linear, height, width))
