"""Padding pictures at the bottom and right: up to a patch, or at native size up to the largest of a batch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..fields import Field
from ..images.settings import Size


def padded(value: np.ndarray, size: Size, field: Field, role: str) -> np.ndarray:
    height, width = value.shape[:2]
    if (height, width) == size:
        return value
    fill, dtype = field.warp_rule(value, role).fill, value.dtype
    if fill is not None and dtype.kind == "u" and not 0 <= fill[0] < 256**dtype.itemsize:  # An ignore_id of -1.
        dtype = np.dtype(np.int32)
    canvas = np.empty((*size, *value.shape[2:]), dtype)
    if fill is None:  # Whole rows suit the processor, and single pixels do not.
        canvas[:height, width:] = value[:, -1:].repeat(size[1] - width, axis=1)
        canvas[:height, :width] = value
        canvas[height:] = canvas[height - 1]
    else:
        canvas[0] = fill
        canvas[1:] = canvas[0]
        canvas[:height, :width] = value
    return canvas


def batch_sizes(sizes: Mapping[str, Sequence[Size]], multiple: int) -> dict[str, Size]:
    """The size that each field is padded to, given the sizes of its values.

    A field that is always a whole factor larger than the smallest one stays so, as super-resolution needs.
    """
    largest = {name: np.max(values, axis=0) for name, values in sizes.items()}
    padded_sizes = {}
    for name, size in largest.items():
        base = min(largest, key=lambda other: tuple(largest[other]))
        factors = size // largest[base]
        if not np.array_equal(sizes[name], factors * np.array(sizes[base])):
            base, factors = name, np.ones(2, int)
        height, width = (math.ceil(side / multiple) * multiple for side in largest[base].tolist())
        padded_sizes[name] = height * factors.item(0), width * factors.item(1)
    return padded_sizes
