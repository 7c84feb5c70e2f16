"""Mirroring and quarter turns, which move pixels without resampling them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import ConfigError
from ..images.settings import Size
from .base import BuiltInTransform
from .opencv import suits_opencv
from .sample import Sample, move_points, spatial_arrays


class Flip(NamedTuple):
    horizontal: bool
    vertical: bool

    def motion(self, height: int, width: int) -> tuple[np.ndarray, Size]:
        matrix = np.eye(2, 3)
        if self.horizontal:
            matrix[0] = -1, 0, width - 1
        if self.vertical:
            matrix[1] = 0, -1, height - 1
        return matrix, (height, width)


_OPENCV_FLIPS = {Flip(True, False): 1, Flip(False, True): 0, Flip(True, True): -1}
_OPENCV_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True)
class RandomFlip(BuiltInTransform[Flip]):
    """Mirrors samples at random.

    Args:
        horizontal: mirror half of them left to right.
        vertical: mirror half of them top to bottom.
    """

    moves_pixels = True

    horizontal: bool = True
    vertical: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.horizontal, bool) or not isinstance(self.vertical, bool):
            raise ConfigError(f"{self} takes True or False, as in RandomFlip(horizontal=True, vertical=True).")

    def draw(self, sample: Sample, rng: np.random.Generator) -> Flip:
        return Flip(rng.random() < 0.5 and self.horizontal, rng.random() < 0.5 and self.vertical)

    def apply(self, sample: Sample, parameters: Flip) -> None:
        if parameters.horizontal or parameters.vertical:
            move_points(sample, parameters.motion)
            for name, array in spatial_arrays(sample).items():
                sample[name] = _flipped(array, parameters)


@dataclass(frozen=True)
class RandomRotate90(BuiltInTransform[int]):
    """Turns by 0, 90, 180 or 270 degrees; only by 0 or 180 unless the pictures are square."""

    moves_pixels = True

    def draw(self, sample: Sample, rng: np.random.Generator) -> int:
        """The number of quarter turns, anticlockwise."""
        turns = int(rng.integers(4))
        if any(array.shape[0] != array.shape[1] for array in spatial_arrays(sample).values()):
            turns -= turns % 2
        return turns

    def apply(self, sample: Sample, parameters: int) -> None:
        if parameters:
            move_points(sample, partial(_turning, parameters))
            for name, array in spatial_arrays(sample).items():
                sample[name] = _turned(array, parameters)


def _turning(turns: int, height: int, width: int) -> tuple[np.ndarray, Size]:
    if turns == 1:
        return np.array([[0, 1, 0], [-1, 0, width - 1]]), (width, height)
    if turns == 3:
        return np.array([[0, -1, height - 1], [1, 0, 0]]), (width, height)
    return Flip(True, True).motion(height, width)


def _flipped(array: np.ndarray, flip: Flip) -> np.ndarray:
    if suits_opencv(array):  # 35 times as fast as NumPy on RGB.
        return cv2.flip(array, _OPENCV_FLIPS[flip]).reshape(array.shape)
    if flip.horizontal:
        array = array[:, ::-1]
    if flip.vertical:
        array = array[::-1]
    return array


def _turned(array: np.ndarray, turns: int) -> np.ndarray:
    if suits_opencv(array):
        return cv2.rotate(array, _OPENCV_TURNS[turns]).reshape(array.shape)
    return np.rot90(array, turns)
