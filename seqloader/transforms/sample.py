"""What a transform is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..fields import ALL_VIEWS, Field, Image, Mask, Values, pictures_among

Run = dict[str, Any]  # by field name, the values of some samples: a stack or a list of arrays


class Sample(dict[str, Any]):
    """What a transform gets and returns: a dict of one sample's arrays, by field name.

    Images are `(height, width, channels)` in their stored dtype, which a transform must keep. Masks are int32.
    `fields` and `roles` are also attributes.

    Args:
        arrays: These arrays, by field name, are the content of the dict.
        fields: This gives the field of each name. Its `kind` is "image", "mask", "label", "values", "points" or
            "noise".
        roles: This gives the role of each name, which is "input", "target" or "weight".
    """

    def __init__(self, arrays: Mapping[str, Any], fields: Mapping[str, Field], roles: Mapping[str, str]) -> None:
        super().__init__(arrays)
        self.fields, self.roles = fields, roles

    def copy(self) -> Sample:
        """Return a new sample that shares the arrays of this one."""
        return Sample(self, self.fields, self.roles)


def spatial_arrays(sample: Sample) -> dict[str, np.ndarray]:
    """The images, masks and maps of weights, which one geometric transform moves alike."""
    return {
        name: sample[name]
        for name, field in sample.fields.items()
        if field.is_spatial(sample[name], sample.roles[name])
    }


def change_colors(sample: Sample, change: Callable[[np.ndarray], np.ndarray]) -> None:
    """Pass the gray or RGB channels of each input image through `change`, and keep its alpha."""
    for name, field in sample.fields.items():
        if not field.has_colors(sample.roles[name]):
            continue
        pixels = sample[name]
        if pixels.shape[2:] == (4,):
            sample[name] = np.dstack([change(np.ascontiguousarray(pixels[..., :3])), pixels[..., 3]])
        else:
            sample[name] = change(pixels)


def picture_under(points: Field, sample: Sample) -> str:
    """The first picture of the same view. The loader has refused points that have none."""
    pictures = pictures_among(sample.fields.values())
    return next((picture for picture in pictures if picture.view in (None, ALL_VIEWS, points.view)), pictures[0]).name


def as_sample(arrays: Mapping[str, Any]) -> Sample:
    """A copy of a sample. The arrays of a plain dict count as inputs."""
    if isinstance(arrays, Sample):
        return arrays.copy()
    fields = {name: _field_for(name, array) for name, array in arrays.items()}
    return Sample(arrays, fields, dict.fromkeys(arrays, "input"))


def _field_for(name: str, array: Any) -> Field:
    if np.ndim(array) != 3:
        return Values(name)
    if array.dtype.kind == "i":
        return Mask(name)
    return Image(name)
