"""Transforms that change colours."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from numbers import Real

import numpy as np

from ..errors import ConfigError
from ..images.color import LUMA
from ..images.kernels import compiled_transforms
from .fused import FusedRun, FusedTransform
from .mixing import Mixing
from .sample import Sample
from .streams import Streams


@dataclass(frozen=True)
class ColorJitter(FusedTransform):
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

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        """From 0 to 1, one for each of the four changes."""
        return streams.random(4)

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        """All four changes are linear, so one matrix makes them in a single pass over the pixels."""
        limits = tuple(map(float, (self.brightness, self.contrast, self.saturation, self.hue)))
        mixing = Mixing(np.empty((len(parameters), 3, 3)), np.empty(len(parameters)))
        compiled_transforms.color_changes(parameters, limits, LUMA, *mixing)
        run.mix(mixing)
