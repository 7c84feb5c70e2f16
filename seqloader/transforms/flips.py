"""Mirroring and quarter turns, which move pixels without resampling them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError
from ..images.kernels import compiled_transforms
from .fused import FusedRun, FusedTransform, new_matrices
from .sample import Sample, spatial_arrays
from .streams import Streams

_QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], float)
_QUARTER_TURNS = np.array([np.linalg.matrix_power(_QUARTER_TURN, turns) for turns in range(4)])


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
        """From 0 to 1, one for each direction."""
        return streams.random(2)

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        matrices = new_matrices(compiled_transforms.mirrors, parameters, self.horizontal, self.vertical)
        run.move(lambda height, width: matrices)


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
        matrices = _QUARTER_TURNS.take(parameters, axis=0)
        run.move(lambda height, width: matrices)
