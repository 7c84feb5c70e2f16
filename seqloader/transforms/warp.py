"""Affine warps, which resample every picture of a sample alike."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from ..errors import ConfigError, WarnOnce
from ..fields import WarpRule
from ..images.kernels import compiled_transforms
from .fused import FusedRun, FusedTransform, new_matrices
from .sample import Sample
from .streams import Streams


@dataclass(frozen=True)
class RandomAffine(FusedTransform):
    """Turns, shifts, zooms and shears each sample at random, about the centre of its pictures.

    Uncovered corners get an image's `background`, a mask's `ignore_id`, and a weight of 0. A mask without an
    `ignore_id` repeats its edge, with a warning.

    Args:
        degrees: The sample is turned either way by at most this angle.
        translate: It is shifted either way by at most this share of its width and of its height.
        scale: Its zoom is drawn from this `(lowest, highest)`, in which numbers above 1 enlarge.
        shear: It is sheared either way by at most this angle in degrees, which must be below 90.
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
            valid = self.degrees >= 0 and 0 <= self.translate <= 1 and 0 <= self.shear < 90 and 0 < smallest <= largest
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise ConfigError(
                f"{self} needs degrees from 0, translate from 0 to 1, shear from 0 to 89, and a positive "
                "range for scale, as in RandomAffine(15, translate=0.1, scale=(0.9, 1.1))."
            )

    def draw_each(self, first: Sample, streams: Streams) -> np.ndarray:
        """From 0 to 1: the turn, the shear, the shifts right and down, and the zoom."""
        return streams.random(5)

    def describe_change(self, run: FusedRun, parameters: np.ndarray) -> None:
        scale = float(self.scale[0]), float(self.scale[1])
        first_aspect = next((array.shape[1] / array.shape[0] for array in run.spatial.values()), 1.0)

        def motion(height: int, width: int) -> np.ndarray:
            # The draw is in the first picture's pixels. One of another size moves by the same share.
            stretch = width / height / first_aspect
            limits = self.degrees, self.shear, self.translate * width, self.translate * height
            return new_matrices(compiled_transforms.warps, parameters, tuple(map(float, limits)), scale, stretch)

        run.move(motion, {name: self._rule(run.first, name) for name in run.spatial})

    def _rule(self, sample: Sample, name: str) -> WarpRule:
        rule = sample.fields[name].warp_rule(sample[name], sample.roles[name])
        if rule.fill is None:
            self._warn_once(
                name,
                f"RandomAffine uncovers corners, and the mask {name!r} has no id for them, so they repeat "
                "its edge. Pass Mask(ignore_id=255), and ignore_class=255 to the loss.",
            )
        return rule
