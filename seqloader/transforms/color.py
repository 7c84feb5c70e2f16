"""Transforms that change the colours of input images, and leave targets as they are."""

import math
from dataclasses import astuple, dataclass
from functools import cache, partial
from numbers import Real
from statistics import NormalDist

import cv2
import numpy as np

from ..errors import ConfigError
from ..images.color import LUMA, white_level
from ..images.kernels.scale import add_noise
from .chain import BuiltInTransform, either_way, parse_range
from .sample import Sample

_LUMA = tuple(LUMA.tolist())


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
        brightness, contrast = 1 + either_way(rng, self.brightness), 1 + either_way(rng, self.contrast)
        saturation, angle = 1 + either_way(rng, self.saturation), 2 * math.pi * either_way(rng, self.hue)
        sample.recolor(partial(_jitter, brightness, contrast, saturation, angle))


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
            sample.recolor(partial(_blur, sigma))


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
            sample.recolor(partial(_add_noise, std, np.uint64(seed)))


def _jitter(brightness: float, contrast: float, saturation: float, angle: float, colors: np.ndarray) -> None:
    """All four changes are linear, so one matrix makes them in a single pass over the pixels."""
    height, width, channels = colors.shape
    sums = cv2.sumElems(colors)  # Three times as fast as `cv2.mean`.
    gain, share_of_sum = brightness * contrast, brightness * (1 - contrast) / (height * width)
    if channels == 1:
        cv2.transform(colors, np.array([(gain, share_of_sum * sums[0])]), colors)
        return
    offset = share_of_sum * (sums[0] * _LUMA[0] + sums[1] * _LUMA[1] + sums[2] * _LUMA[2])

    # By Rodrigues' formula, each row of a turn about the gray axis holds the same three numbers, rolled.
    colored, gray = gain * saturation, gain * (1 - saturation)
    shared, around = colored * (1 - math.cos(angle)) / 3, colored * math.sin(angle) / math.sqrt(3)
    own, after, before = shared + colored * math.cos(angle), shared - around, shared + around
    red, green, blue = gray * _LUMA[0], gray * _LUMA[1], gray * _LUMA[2]
    matrix = (
        (red + own, green + after, blue + before, offset),
        (red + before, green + own, blue + after, offset),
        (red + after, green + before, blue + own, offset),
    )
    cv2.transform(colors, np.array(matrix), colors)


def _blur(sigma: float, colors: np.ndarray) -> None:
    side = 2 * math.ceil(3 * sigma) + 1  # OpenCV's own choice depends on the dtype.
    weights = cv2.getGaussianKernel(side, sigma)
    cv2.sepFilter2D(colors, -1, weights, weights, colors)  # GaussianBlur would wake OpenCV's threads, which then spin.


@cache
def _normal_quantiles() -> np.ndarray:
    """A random 16-bit index into these is Gaussian, out to 4.3 deviations, and far cheaper than NumPy's draw."""
    return np.fromiter(map(NormalDist().inv_cdf, (np.arange(1 << 16) + 0.5) / (1 << 16)), np.float32)


def _add_noise(std: float, seed: np.uint64, colors: np.ndarray) -> None:
    quantiles = _normal_quantiles()
    if colors.dtype in add_noise:
        white = white_level(colors.dtype)
        add_noise[colors.dtype](colors.reshape(-1), quantiles, seed, std * white, white, np.empty(1024, np.float32))
    else:
        indices = np.random.default_rng(seed).integers(len(quantiles), size=colors.shape, dtype=np.uint16)
        colors[...] = colors + quantiles.take(indices) * std
