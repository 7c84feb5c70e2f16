"""What a transform is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..fields import Field, Image, Mask, Values


class Sample(dict[str, Any]):
    """The arrays of one row by field name, with pixels in their stored dtype and masks as int32.

    `fields[name]` is the field, whose `kind` is "image", "mask", "label", "values" or "noise".
    `roles[name]` is "input", "target" or "weight".
    """

    def __init__(self, arrays: Mapping[str, Any], fields: Mapping[str, Field], roles: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.fields, self.roles = fields, roles

    def copy(self) -> Sample:
        return Sample(self, self.fields, self.roles)


Transform = Callable[[Sample, np.random.Generator], Mapping[str, Any]]


def parse_transforms(transform: Any) -> tuple[Transform, ...]:
    transforms = tuple(transform) if isinstance(transform, list | tuple) else (transform,) * (transform is not None)
    for item in transforms:
        if not callable(item) or isinstance(item, type):
            raise ConfigError(
                f"transform takes a function (sample, rng) such as RandomFlip(), or a list of them, but got {item!r}."
            )
    return transforms


def as_sample(arrays: Mapping[str, Any]) -> Sample:
    """A copy of a sample. A plain dict counts as inputs: signed (H, W, C) arrays are masks, others images."""
    if isinstance(arrays, Sample):
        return arrays.copy()
    fields = {
        name: (Values if np.ndim(array) != 3 else Mask if array.dtype.kind == "i" else Image)(name)
        for name, array in arrays.items()
    }
    return Sample(arrays, fields, dict.fromkeys(arrays, "input"))
