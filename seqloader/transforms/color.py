"""Transforms that change colours."""

from __future__ import annotations

import math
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

_TO_GRAY = np.tile(LUMA, (3, 1))
_ABOUT_GRAY_AXIS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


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
        draws = rng.uniform(-1, 1, 4) * (self.brightness, self.contrast, self.saturation, self.hue)
        brightness, contrast, saturation = (1 + draws[:3]).tolist()
        angle = 2 * math.pi * draws[3]
        hue = math.cos(angle) * np.eye(3) + (1 - math.cos(angle)) / 3 + math.sin(angle) * _ABOUT_GRAY_AXIS
        mixing = hue @ (saturation * np.eye(3) + (1 - saturation) * _TO_GRAY)

        for name, field in sample.fields.items():
            if not isinstance(field, Image) or sample.roles[name] != "input":
                continue
            pixels = sample[name]
            channels = pixels.shape[2]
            colors = min(channels, 3)
            means = cv2.mean(pixels)
            mean_gray = means[0] if colors == 1 else _TO_GRAY[0] @ means[:3]
            # All four changes are linear, so one matrix makes them in a single pass over the pixels.
            matrix = np.eye(channels, channels + 1)
            matrix[:colors, :colors] = brightness * contrast * (mixing if colors == 3 else 1)
            matrix[:colors, -1] = brightness * (1 - contrast) * mean_gray
            sample[name] = cv2.transform(pixels, matrix).reshape(pixels.shape)
        return sample
