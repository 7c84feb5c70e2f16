"""How a sample is changed. A transform is any function `(sample, rng) -> sample`."""

from .albumentations import Albumentations
from .chain import (
    BuiltInTransform,
    Maybe,
    Transform,
    apply_transforms,
    is_built_in,
    moves_pixels,
    parse_transforms,
    possible,
)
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
    with_remainders_cut,
)
from .sample import BadPhoto, Sample, crop_sample, cut_remainders, settled, spatial_arrays
