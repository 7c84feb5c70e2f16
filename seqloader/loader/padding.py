"""Padding pictures at the bottom and right: up to a patch, or at native size up to the largest of a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import SampleError
from ..fields import Field
from ..images.settings import Size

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


def batch_sizes(sizes: Mapping[str, Sequence[Size]], multiple: int, parity: int | None = None) -> dict[str, Size]:
    """The size that each field is padded to, given the sizes of its values.

    A field that is always a whole factor larger than the smallest one stays so, as super-resolution needs.
    `parity` makes the sides even (0) or odd (1) multiples, so that two batches surely differ.
    """
    largest = {name: np.max(values, axis=0) for name, values in sizes.items()}
    padded_sizes = {}
    for name, size in largest.items():
        base = min(largest, key=lambda other: tuple(largest[other]))
        factors = size // largest[base]
        if not np.array_equal(sizes[name], factors * np.array(sizes[base])):
            base, factors = name, np.ones(2, int)
        height, width = (_rounded_up(side, multiple, parity) for side in largest[base].tolist())
        padded_sizes[name] = height * factors.item(0), width * factors.item(1)
    return padded_sizes


def _rounded_up(side: int, multiple: int, parity: int | None) -> int:
    count = math.ceil(side / multiple)
    if parity is not None and count % 2 != parity:
        count += 1
    return count * multiple
