"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .color import ColorJitter
from .geometry import RandomAffine, RandomCrop, RandomFlip, RandomRotate90
from .sample import Sample, Transform, parse_transforms

# These take masks of any integer dtype, and change no array in place.
BUILT_IN = (ColorJitter, RandomAffine, RandomCrop, RandomFlip, RandomRotate90)

__all__ = [
    "BUILT_IN",
    "ColorJitter",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomRotate90",
    "Sample",
    "Transform",
    "parse_transforms",
]
