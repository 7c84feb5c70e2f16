"""Transforms that change colours."""

from __future__ import annotations

import math
import operator
from dataclasses import astuple, dataclass
from numbers import Real
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import ConfigError
from ..images.color import LUMA
from .base import BuiltInTransform
from .sample import Sample

_LUMA = LUMA.tolist()


class Jitter(NamedTuple):
    brightness: float
    contrast: float
    mixing: list[list[float]]  # 3×3, for saturation and hue

    def matrix(self, means: tuple[float, ...], channels: int) -> np.ndarray:
        """All four changes are linear, so one matrix makes them in a single pass over the pixels."""
        gain, offset_gain = self.brightness * self.contrast, self.brightness * (1 - self.contrast)
        if channels == 1:
            return np.array([[gain, offset_gain * means[0]]])
        offset = offset_gain * sum(map(operator.mul, _LUMA, means))
        rows = [[gain * red, gain * green, gain * blue] for red, green, blue in self.mixing]
        if channels == 3:
            return np.array([[*row, offset] for row in rows])
        return np.array([*([*row, 0, offset] for row in rows), [0, 0, 0, 1, 0]])


@dataclass(frozen=True)
class ColorJitter(BuiltInTransform[Jitter]):
    """Changes the colours of input images, and never targets, masks or alpha.

    Args:
        brightness, contrast, saturation: each is scaled by a random factor within 1 ± this amount.
        hue: the largest shift, as a share of the colour circle.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.0

    def __post_init__(self) -> None:
        if not all(isinstance(amount, Real) and 0 <= float(amount) <= 1 for amount in astuple(self)):
            raise ConfigError(f"{self} needs amounts from 0 to 1.")

    def draw(self, sample: Sample, rng: np.random.Generator) -> Jitter:
        brightness, contrast, saturation, hue = rng.uniform(-1, 1, 4).tolist()
        mixing = _mixing(1 + saturation * self.saturation, 2 * math.pi * hue * self.hue)
        return Jitter(1 + brightness * self.brightness, 1 + contrast * self.contrast, mixing)

    def apply(self, sample: Sample, parameters: Jitter) -> None:
        for name, field in sample.fields.items():
            if not field.has_colors(sample.roles[name]):
                continue
            pixels = sample[name]
            if pixels.shape[2:] not in ((1,), (3,), (4,)):
                raise ConfigError(f"{name!r} has the shape {pixels.shape}, which is not gray, RGB or RGBA.")
            matrix = parameters.matrix(cv2.mean(pixels), pixels.shape[2])
            sample[name] = cv2.transform(pixels, matrix).reshape(pixels.shape)


def _mixing(saturation: float, angle: float) -> list[list[float]]:
    """Turns colours about the gray axis, and blends them with their gray. NumPy is slower for nine numbers."""
    same, turn = (1 - math.cos(angle)) / 3, math.sin(angle) / math.sqrt(3)
    own, before, after = math.cos(angle) + same, same + turn, same - turn
    rotation = (own, after, before), (before, own, after), (after, before, own)
    return [
        [saturation * share + (1 - saturation) * luma for share, luma in zip(row, _LUMA, strict=True)]
        for row in rotation
    ]
