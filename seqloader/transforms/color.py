"""Transforms that change the colours of input images, and leave targets as they are."""

import math
from dataclasses import astuple, dataclass
from functools import cache, partial
from numbers import Real
from statistics import NormalDist

import cv2
import numpy as np

from ..errors import ConfigError
from ..images.color import white_level
from ..images.kernels.scale import add_noise
from .chain import BuiltInTransform, either_way, parse_range
from .pixels import LUMA_WEIGHTS, Mixing
from .sample import Sample, change_colors


@dataclass(frozen=True)
class ColorJitter(BuiltInTransform):
    """Changes the colours of input images at random, and never those of targets, masks, "bands" or alpha.

    Each argument is a number from 0 to 1, and 0 leaves that property as it is.

    Args:
        brightness: The brightness is scaled by a random factor from `1 - brightness` to `1 + brightness`.
        contrast: The distance from the picture's mean gray is scaled by a factor from `1 - contrast` to `1 +
            contrast`.
        saturation: The saturation is scaled by a random factor from `1 - saturation` to `1 + saturation`.
        hue: The hue is shifted either way by at most this share of the colour circle.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.0

    def __post_init__(self) -> None:
        if not all(isinstance(amount, Real) and 0 <= float(amount) <= 1 for amount in astuple(self)):
            raise ConfigError(f"{self} needs amounts from 0 to 1.")

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        """All four changes are linear, so one matrix makes them in a single pass over the pixels."""
        brightness, contrast = 1 + either_way(rng, self.brightness), 1 + either_way(rng, self.contrast)
        saturation, angle = 1 + either_way(rng, self.saturation), 2 * math.pi * either_way(rng, self.hue)

        # By Rodrigues' formula, each row of a turn about the gray axis holds the same three numbers, rolled.
        colored, gray = brightness * contrast * saturation, brightness * contrast * (1 - saturation)
        shared, around = colored * (1 - math.cos(angle)) / 3, colored * math.sin(angle) / math.sqrt(3)
        own, after, before = shared + colored * math.cos(angle), shared - around, shared + around
        red, green, blue = gray * LUMA_WEIGHTS[0], gray * LUMA_WEIGHTS[1], gray * LUMA_WEIGHTS[2]
        matrix = (
            (red + own, green + after, blue + before),
            (red + before, green + own, blue + after),
            (red + after, green + before, blue + own),
        )
        sample.mix(Mixing(matrix, brightness * (1 - contrast)))


@dataclass(frozen=True)
class RandomBlur(BuiltInTransform):
    """Gives input images a Gaussian blur, and never targets, masks, "bands" or alpha.

    Args:
        sigma: The standard deviation of the blur, in pixels, is drawn from this `(lowest, highest)`. One number fixes
            it.
    """

    sigma: tuple[float, float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sigma", parse_range("sigma", self.sigma, "RandomBlur(sigma=(0.1, 2))"))

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        if (sigma := rng.uniform(*self.sigma)) > 0:
            change_colors(sample, partial(_blurred, sigma=sigma))


@dataclass(frozen=True)
class RandomNoise(BuiltInTransform):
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

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        # The noise has a generator of its own, since its count of numbers depends on the picture.
        std, seed = rng.uniform(*self.std), rng.integers(1 << 63)
        if std > 0:
            change_colors(sample, partial(_noisy, std=std, seed=np.uint64(seed)))


def _blurred(colors: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * math.ceil(3 * sigma) + 1  # OpenCV's own choice depends on the dtype.
    weights = cv2.getGaussianKernel(side, sigma)
    return cv2.sepFilter2D(colors, -1, weights, weights).reshape(colors.shape)  # GaussianBlur would wake its threads.


@cache
def _normal_quantiles() -> np.ndarray:
    """A random 16-bit index into these is Gaussian, out to 4.3 deviations, and far cheaper than NumPy's draw."""
    return np.fromiter(map(NormalDist().inv_cdf, (np.arange(1 << 16) + 0.5) / (1 << 16)), np.float32)


def _noisy(colors: np.ndarray, std: float, seed: np.uint64) -> np.ndarray:
    quantiles = _normal_quantiles()
    if colors.dtype not in add_noise:
        indices = np.random.default_rng(seed).integers(len(quantiles), size=colors.shape, dtype=np.uint16)
        return (colors + quantiles.take(indices) * std).astype(colors.dtype)
    noisy, white, block = np.empty(colors.shape, colors.dtype), white_level(colors.dtype), np.empty(1024, np.float32)
    add_noise[colors.dtype](colors.ravel(), quantiles, seed, std * white, white, block, noisy.ravel())
    return noisy
