"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .albumentations import Albumentations
from .chain import BuiltInTransform, Maybe, Transform, apply_transforms, parse_transforms, warn_of_unmoved
from .color import ColorJitter, RandomBlur, RandomNoise
from .geometry import (
    CenterCrop,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomRotate90,
    possible_sizes,
    refuse_varying,
)
from .sample import Sample, crop_sample, settled, spatial_arrays

__all__ = [
    "Albumentations",
    "BuiltInTransform",
    "CenterCrop",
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
    "apply_transforms",
    "crop_sample",
    "parse_transforms",
    "possible_sizes",
    "refuse_varying",
    "settled",
    "spatial_arrays",
    "warn_of_unmoved",
]
