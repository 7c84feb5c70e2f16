"""Padding pictures at the bottom and right: up to a patch, or at native size up to the largest of a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import SampleError, warn
from ..fields import Field, Layout, pictures_among
from ..images import placement
from ..images.settings import Size
from ..sources import Source

NEEDS_IGNORE_ID = "Pass one, as in Mask(ignore_id=255), and ignore_class=255 to the loss."


def padded(value: np.ndarray, size: Size, field: Field, role: str) -> np.ndarray:
    height, width = value.shape[:2]
    if (height, width) == size:
        return value
    fill: list[float] | None = [0]
    if role != "weight":
        fill = field.warp_rule(value, role).fill
    if fill is None:
        cause = f"the mask {field.name!r} must be padded, but has no id for the padding"
        raise SampleError(cause, NEEDS_IGNORE_ID, kind="size")
    dtype = value.dtype
    if dtype.kind == "u" and not 0 <= fill[0] < 256**dtype.itemsize:  # As with an ignore_id of -1.
        dtype = np.dtype(np.int32)
    canvas = np.empty((*size, *value.shape[2:]), dtype)
    canvas[:height, :width] = value
    canvas[height:] = fill
    canvas[:, width:] = fill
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


def padded_weights(source: Source, layout: Layout) -> list[str]:
    """The names of the maps of weights whose border can be cleared."""
    names = []
    for field in source.fields:
        settings = source.settings.get(field.name)
        if settings is None or settings.size is None or settings.fit != "pad" or layout.roles[field.name] != "weight":
            continue
        if source.knows_original_size(field):
            names.append(field.name)
        else:
            warn(
                f"These shards do not record where the padding of the weights {field.name!r} lies, so it weighs as "
                "much as its background, and not 0. Pack them again."
            )
    return names


def warn_of_weighty_padding(source: Source, layout: Layout, native: bool) -> None:
    """Padding is a stored 0, which a field's scaling may turn into another weight."""
    for field in pictures_among(source.fields):
        if layout.roles[field.name] != "weight":
            continue
        settings = source.settings[field.name]
        is_padded = native or (settings.size is not None and settings.fit == "pad")
        if is_padded and not field.scales_zero_to_zero():
            warn(
                f"The padding of the weights {field} weighs as much as black, which is not 0. "
                'Use a value_range that starts at 0 and no mean=, or store the weights as floats and read "bands".'
            )


def without_border(weights: np.ndarray, original_size: Size) -> np.ndarray:
    """Weights with 0 in the border of `fit="pad"`, which was made before a cache or shards, where roles are unknown."""
    weights = np.require(weights, requirements="W")
    top, left, height, width = placement(original_size, weights.shape[:2])
    weights[:top] = weights[top + height :] = 0
    weights[:, :left] = weights[:, left + width :] = 0
    return weights
