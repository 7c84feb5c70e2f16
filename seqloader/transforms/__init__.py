"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .color import ColorJitter
from .geometry import RandomAffine, RandomCrop, RandomFlip, RandomRotate90
from .sample import Sample, Transform, parse_transforms

__all__ = [
    "ColorJitter",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomRotate90",
    "Sample",
    "Transform",
    "parse_transforms",
]
