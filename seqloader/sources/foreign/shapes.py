"""The shape of bare pixels: what a record states, what the field says, and where the channels are."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...errors import SampleError
from ...tfrecord.example import BYTES, Feature

MAX_COLOR_CHANNELS = 4

_SIDES = (("height", "width"), ("rows", "cols"), ("h", "w"))
_DEPTHS = ("depth", "channels", "num_channels", "c", "bands", "num_bands")


class RawShape(NamedTuple):
    """The shape of a picture, and the order in which its values are stored."""

    height: int
    width: int
    channels: int
    channels_first: bool = False

    @property
    def stored(self) -> tuple[int, int, int]:
        if self.channels_first:
            return self.channels, self.height, self.width
        return self.height, self.width, self.channels


@dataclass(frozen=True)
class ShapeKeys:
    """The features that may state a picture's shape: one that lists it, or its height and width."""

    sides: tuple[str, ...] = ()
    depths: tuple[str, ...] = ()

    @classmethod
    def find(cls, key: str, keys: Collection[str]) -> ShapeKeys:
        """Looks from the nearest name outward: for image/raw, at image/raw/height, image/height, height."""
        stems = [key, *(key[: match.start()] for match in reversed(list(re.finditer("[/_]", key))))]
        for prefix in [stem + separator for stem in stems for separator in "/_"] + ["", "image/", "image_"]:
            depths = tuple(prefix + name for name in _DEPTHS if prefix + name in keys)
            for names in (("shape",), *_SIDES):
                if all(prefix + name in keys for name in names):
                    return cls(tuple(prefix + name for name in names), depths)
        return cls()

    def stated_sides(self, features: Mapping[str, Feature]) -> list[int]:
        """The two or three sides that a record states, or none."""
        sides = [side for key in self.sides for side in _counts(features.get(key))]
        if len(sides) == 4 and sides[0] == 1:  # A batch of one.
            return sides[1:]
        if len(sides) == 2 or (len(sides) == 3 and len(self.sides) == 1):
            return sides
        return []

    def stated_depths(self, features: Mapping[str, Feature]) -> list[int]:
        """The numbers of channels that a record states."""
        counts = [_counts(features.get(key)) for key in self.depths]
        return [count[0] for count in counts if len(count) == 1]


def _counts(feature: Feature | None) -> list[int]:
    """Empty for a feature that only shares the name, such as a map of depths or a height in metres."""
    if feature is None or feature.kind == BYTES or len(feature.values) > 4:
        return []
    if not all(value > 0 and float(value).is_integer() for value in feature.values):
        return []
    return [int(value) for value in feature.values]


def from_sides(sides: Sequence[int], bands: bool) -> RawShape:
    """The shape that two or three `sides` mean. With `bands`, any of them could be the channels."""
    first, second, third = (*sides, 1)[:3]
    if third <= MAX_COLOR_CHANNELS:
        return RawShape(first, second, third)
    if not bands and first <= MAX_COLOR_CHANNELS:
        return RawShape(second, third, first, channels_first=True)
    if bands and first != second and (second == third or 2 * first <= min(second, third)):
        raise SampleError(
            f"has the shape {tuple(sides)}, which may be stored channels first",
            f"Pass raw_shape={second, third, first} if it has {first} bands, or raw_shape={tuple(sides)} if {third}.",
        )
    return RawShape(first, second, third)


def from_raw_shape(raw_shape: Sequence[int], stated: Sequence[int], bands: bool) -> RawShape:
    """The shape that a field gives. The sides that the record has `stated` still tell where the channels are."""
    height, width, channels = (*raw_shape, 1)[:3]
    if tuple(stated) == (channels, height, width) and len({height, width, channels}) > 1:
        return RawShape(height, width, channels, channels_first=True)
    if bands:
        return RawShape(height, width, channels)
    return from_sides(raw_shape, bands)
