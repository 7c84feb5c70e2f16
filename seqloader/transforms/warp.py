"""Affine warps, which resample every picture of a sample alike."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import ConfigError, WarnOnce
from .base import BuiltInTransform
from .resample import warp
from .sample import Sample, move_points, spatial_arrays


class Affine(NamedTuple):
    """A linear map about the centre of the first picture, then a shift as a share of the size."""

    xx: float
    xy: float
    yx: float
    yy: float
    right: float
    down: float

    def matrix(self, height: int, width: int, first_aspect: float) -> np.ndarray:
        """From old (x, y) to new ones. A picture of another size than the first moves by the same share."""
        stretch = width / height / first_aspect
        xx, xy, yx, yy = self.xx, self.xy * stretch, self.yx / stretch, self.yy
        x, y = (width - 1) / 2, (height - 1) / 2
        return np.array(
            [
                (xx, xy, x + self.right * width - xx * x - xy * y),
                (yx, yy, y + self.down * height - yx * x - yy * y),
            ]
        )


@dataclass(frozen=True)
class RandomAffine(BuiltInTransform[Affine]):
    """Turns, shifts, zooms and shears about the centre.

    Uncovered corners get an image's `background`, a mask's `ignore_id`, and a weight of 0.

    Args:
        degrees: the largest turn either way.
        translate: the largest shift, as a share of the size.
        scale: the range of the zoom.
        shear: the largest shear either way, in degrees.
    """

    moves_pixels = True

    degrees: float = 15.0
    _: KW_ONLY
    translate: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    shear: float = 0.0
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        try:
            smallest, largest = self.scale
            fine = self.degrees >= 0 and 0 <= self.translate <= 1 and 0 <= self.shear < 90
            fine = fine and 0 < smallest <= largest
        except (TypeError, ValueError):
            fine = False
        if not fine:
            raise ConfigError(
                f"{self} needs degrees from 0, translate from 0 to 1, shear from 0 to 89, and a positive "
                "range for scale, as in RandomAffine(15, translate=0.1, scale=(0.9, 1.1))."
            )

    def draw(self, sample: Sample, rng: np.random.Generator) -> Affine:
        turn, shear, right, down, zoom = rng.uniform(-1, 1, 5).tolist()
        turn, shear = math.radians(turn * self.degrees), math.tan(math.radians(shear * self.shear))
        zoom = self.scale[0] + (zoom + 1) / 2 * (self.scale[1] - self.scale[0])
        cos, sin = math.cos(turn) * zoom, math.sin(turn) * zoom
        return Affine(cos, cos * shear - sin, sin, sin * shear + cos, right * self.translate, down * self.translate)

    def apply(self, sample: Sample, parameters: Affine) -> None:
        arrays = spatial_arrays(sample)
        first_aspect = next((array.shape[1] / array.shape[0] for array in arrays.values()), 1.0)
        move_points(sample, lambda height, width: (parameters.matrix(height, width, first_aspect), (height, width)))
        for name, array in arrays.items():
            height, width = array.shape[:2]
            rule = sample.fields[name].warp_rule(array, sample.roles[name])
            if rule.fill is None:
                self._warn_once(
                    name,
                    f"RandomAffine uncovers corners, and the mask {name!r} has no id for them, so they repeat "
                    "its edge. Pass Mask(ignore_id=255), and ignore_class=255 to the loss.",
                )
            sample[name] = warp(array, parameters.matrix(height, width, first_aspect), rule)
