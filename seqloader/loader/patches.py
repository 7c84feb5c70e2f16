"""Many windows from each large picture: their order in an epoch, and how one is cut."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..errors import SampleError, require_count
from ..images import Window
from ..images.settings import parse_size
from ..transforms import Sample
from ..transforms.fused import as_run
from ..transforms.sample import spatial_arrays
from .padding import padded

_MIN_MIXED_PICTURES = 4


@dataclass(frozen=True)
class Patches:
    """Makes several samples of each row, as windows of its pictures. Pass it as `patches=`.

    The windows are cut after resizing and before the transforms. They are new in every epoch of training, and fixed
    in the other modes. When batches are read in order, a picture is decoded once for all of its patches.

    Args:
        size: A window has this `(height, width)`, or this one number for both. Where the pictures of a sample differ
            in size by whole factors, it is the smallest one's window. A picture that is smaller than the window is
            padded at the bottom and right.
        per_image: An epoch has this many samples for each row that the sampler plans.
    """

    size: tuple[int, int]
    _: KW_ONLY
    per_image: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))
        object.__setattr__(self, "per_image", require_count("per_image", self.per_image))


def mixed_pictures(per_image: int, batch_size: int) -> int:
    """How many pictures take turns in training. It is the least, and may be nearly twice as many."""
    return max(_MIN_MIXED_PICTURES, math.ceil(batch_size / per_image))


def interleaved(positions: np.ndarray, per_image: int, batch_size: int) -> np.ndarray:
    """Patches that come picture by picture, in an order in which a few pictures at a time take turns."""
    pictures, patch_numbers = np.divmod(positions, per_image)
    distinct, ranks = np.unique(pictures, return_inverse=True)
    sets = max(1, len(distinct) // mixed_pictures(per_image, batch_size))
    return positions[np.lexsort((ranks, patch_numbers, ranks * sets // max(len(distinct), 1)))]


def cut_patch(sample: Sample, patches: Patches, rng: np.random.Generator) -> None:
    """Replace the sample's pictures by copies of one window."""
    arrays = spatial_arrays(sample)
    sizes = {name: array.shape[:2] for name, array in arrays.items()}
    height, width = min(sizes.values())
    if any(size[0] % height or size[1] % width for size in sizes.values()):
        cause = f"its pictures have the sizes {sizes}, which do not differ by whole factors"
        raise SampleError(cause, "So that patches match, pass size= or make them alike.", kind="size")
    room = max(height, patches.size[0]), max(width, patches.size[1])
    for name, array in arrays.items():
        size = room[0] * (array.shape[0] // height), room[1] * (array.shape[1] // width)
        sample[name] = padded(array, size, sample.fields[name], sample.roles[name])
    top, left = rng.integers(room[0] - patches.size[0] + 1), rng.integers(room[1] - patches.size[1] + 1)
    with as_run(sample) as run:
        run.crop([Window(int(top), int(left), *patches.size)], patches.size)
    for name in arrays:
        sample[name] = sample[name].copy()  # Other patches share the picture, and a view would keep it alive.
