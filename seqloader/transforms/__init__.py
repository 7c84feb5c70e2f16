"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .base import BuiltInTransform, Transform, parse_transforms
from .chain import Chain
from .color import ColorJitter
from .crop import RandomCrop
from .flips import RandomFlip, RandomRotate90
from .sample import Sample
from .warp import RandomAffine

__all__ = [
    "BuiltInTransform",
    "Chain",
    "ColorJitter",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomRotate90",
    "Sample",
    "Transform",
    "parse_transforms",
]
