"""Transforms that cannot work with the fields and their sizes, where those are known before the first batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..errors import ConfigError
from ..fields import Field
from ..images.settings import Size
from .albumentations.adapter import Albumentations, refuse_fields
from .base import Transform, is_built_in
from .crop import Crop, smallest_size
from .maybe import Maybe

Sizes = dict[str, Size]  # of a sample's pictures, by name


def possible_sizes(transforms: Sequence[Transform], fields: Mapping[str, Field], before: list[Sizes]) -> list[Sizes]:
    """The sizes that samples are known to have after the transforms, or a `ConfigError` if one of those cannot work.

    The list is empty where nothing is known, as after a user's function.
    """
    sizes = before
    for transform in transforms:
        if type(transform) is Maybe:
            sizes = _after_maybe(transform, fields, sizes)
        elif isinstance(transform, Albumentations):
            for known in sizes or [{}]:
                refuse_fields(transform, fields, known)
            sizes = []
        elif not is_built_in(transform):
            sizes = []
        elif isinstance(transform, Crop):
            sizes = _distinct([_after_crop(transform, known) for known in sizes]) or [{"the crop": transform.size}]
    return sizes


def refuse_varying(sizes: list[Sizes]) -> None:
    if len(sizes) > 1:
        raise ConfigError(
            f"A crop inside Maybe leaves some samples at {sizes[0]} and others at {sizes[1]}, which cannot share a "
            "batch. End the transforms with a crop that always runs."
        )


def _after_maybe(maybe: Maybe, fields: Mapping[str, Field], before: list[Sizes]) -> list[Sizes]:
    if maybe.probability == 0:
        return before
    after = possible_sizes(maybe.transform, fields, before)
    if maybe.probability == 1:
        return after
    if not before:
        return []  # The pictures may have just the size of a crop.
    return _distinct(before + after)


def _after_crop(crop: Crop, sizes: Sizes) -> Sizes:
    height, width = smallest_size(crop, sizes)
    return {name: (size[0] // height * crop.size[0], size[1] // width * crop.size[1]) for name, size in sizes.items()}


def _distinct(sizes: list[Sizes]) -> list[Sizes]:
    return [known for number, known in enumerate(sizes) if known not in sizes[:number]]
