"""Transforms that change colours."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any

import cv2
import numpy as np

from ..errors import ConfigError
from ..fields import Image
from ..images.color import LUMA
from .sample import Sample, as_sample

_LUMA = LUMA.tolist()


@dataclass(frozen=True)
class ColorJitter:
    """Changes the input images, and never targets, masks or alpha.

    `brightness`, `contrast` and `saturation` each scale by a random factor within 1 ± that amount. `hue` is the
    largest shift as a share of the colour circle.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.0

    def __post_init__(self) -> None:
        if not all(isinstance(amount, Real) and 0 <= float(amount) <= 1 for amount in astuple(self)):
            raise ConfigError(f"{self} needs amounts from 0 to 1.")

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        sample = as_sample(sample)
        brightness, contrast, saturation, hue = rng.uniform(-1, 1, 4).tolist()
        brightness, contrast = 1 + brightness * self.brightness, 1 + contrast * self.contrast
        mixing = _mixing(1 + saturation * self.saturation, 2 * math.pi * hue * self.hue)

        for name, field in sample.fields.items():
            if not isinstance(field, Image) or sample.roles[name] != "input":
                continue
            pixels = sample[name]
            if pixels.shape[2:] not in ((1,), (3,), (4,)):
                raise ConfigError(f"{name!r} has the shape {pixels.shape}, which is not gray, RGB or RGBA.")
            channels, means = pixels.shape[2], cv2.mean(pixels)
            mean_gray = means[0] if channels == 1 else sum(map(operator.mul, _LUMA, means))
            # All four changes are linear, so one matrix makes them in a single pass over the pixels.
            gain, offset = brightness * contrast, brightness * (1 - contrast) * mean_gray
            if channels == 1:
                matrix = [[gain, offset]]
            else:
                matrix = [[gain * red, gain * green, gain * blue, offset] for red, green, blue in mixing]
            if channels == 4:
                matrix = [*([*row[:3], 0, offset] for row in matrix), [0, 0, 0, 1, 0]]
            sample[name] = cv2.transform(pixels, np.array(matrix)).reshape(pixels.shape)
        return sample


def _mixing(saturation: float, angle: float) -> list[list[float]]:
    """Turns colours about the gray axis, and blends them with their gray. NumPy is slower for nine numbers."""
    same, turn = (1 - math.cos(angle)) / 3, math.sin(angle) / math.sqrt(3)
    own, before, after = math.cos(angle) + same, same + turn, same - turn
    rotation = (own, after, before), (before, own, after), (after, before, own)
    return [
        [saturation * share + (1 - saturation) * luma for share, luma in zip(row, _LUMA, strict=True)]
        for row in rotation
    ]
