"""Blur and noise, which make inputs worse and leave targets as they are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import ConfigError
from ..images.color import from_float, white_level
from .base import BuiltInTransform, parse_range
from .sample import Sample, change_colors


@dataclass(frozen=True)
class RandomBlur(BuiltInTransform[float]):
    """Gives input images a Gaussian blur, and never targets, masks, "bands" or alpha.

    Args:
        sigma: The standard deviation of the blur, in pixels, is drawn from this `(lowest, highest)`. One number fixes
            it.
    """

    sigma: tuple[float, float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", parse_range("sigma", self.sigma, "RandomBlur(sigma=(0.1, 2))"))

    def draw(self, sample: Sample, rng: np.random.Generator) -> float:
        return rng.uniform(*self.sigma)

    def apply(self, sample: Sample, parameters: float) -> None:
        if parameters > 0:
            change_colors(sample, partial(_blurred, sigma=parameters))


class NoiseParameters(NamedTuple):
    std: float
    seed: int  # of the noise itself, which is too large to draw ahead


@dataclass(frozen=True)
class RandomNoise(BuiltInTransform[NoiseParameters]):
    """Adds Gaussian noise to input images, and never to targets, masks, "bands" or alpha.

    8- and 16-bit pixels stay between black and white. Float pixels are not clipped.

    Args:
        std: The standard deviation of the noise, as a share of white, is drawn from this `(lowest, highest)`. One
            number fixes it.
    """

    std: tuple[float, float] = (0.0, 0.05)

    def __post_init__(self) -> None:
        object.__setattr__(self, "std", parse_range("std", self.std, "RandomNoise(std=(0, 0.05))"))
        if self.std[1] > 1:
            raise ConfigError(f"{self} takes shares of white, from 0 to 1. Divide 8-bit levels by 255.")

    def draw(self, sample: Sample, rng: np.random.Generator) -> NoiseParameters:
        return NoiseParameters(rng.uniform(*self.std), int(rng.integers(1 << 63)))

    def apply(self, sample: Sample, parameters: NoiseParameters) -> None:
        if parameters.std > 0:
            change_colors(sample, partial(_noisy, std=parameters.std, rng=np.random.default_rng(parameters.seed)))


def _blurred(colors: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * math.ceil(3 * sigma) + 1  # OpenCV's own choice depends on the dtype.
    return cv2.GaussianBlur(colors, (side, side), sigma).reshape(colors.shape)


def _noisy(colors: np.ndarray, std: float, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(colors.shape, np.float32)
    noise *= std * white_level(colors.dtype)
    return from_float(colors + noise, colors.dtype)
