"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .albumentations import Albumentations
from .base import BuiltInTransform, Transform, parse_transforms
from .chain import Chain
from .color import ColorJitter
from .crop import CenterCrop, RandomCrop, RandomResizedCrop
from .degrade import RandomBlur, RandomNoise
from .flips import RandomFlip, RandomRotate90
from .maybe import Maybe
from .sample import Sample
from .warp import RandomAffine

__all__ = [
    "Albumentations",
    "BuiltInTransform",
    "CenterCrop",
    "Chain",
    "ColorJitter",
    "Maybe",
    "RandomAffine",
    "RandomBlur",
    "RandomCrop",
    "RandomFlip",
    "RandomNoise",
    "RandomResizedCrop",
    "RandomRotate90",
    "Sample",
    "Transform",
    "parse_transforms",
]
