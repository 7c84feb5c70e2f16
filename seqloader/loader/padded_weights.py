"""The border that `fit="pad"` gives a map of weights must weigh nothing.

Pictures are padded before they are cached or packed, where their role is not known. So the border is cleared later.
"""

from __future__ import annotations

from ..errors import warn
from ..fields import Layout, pictures_among
from ..images import placement
from ..sources import Source
from ..sources.decoding import Column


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


def clear_padding(column: Column) -> None:
    for number, original_size in enumerate(column.original_sizes):
        assert original_size is not None
        pixels = column.values[number]
        if not pixels.flags.writeable:  # It is a cache's own.
            pixels = column.values[number] = pixels.copy()
        top, left, height, width = placement(original_size, pixels.shape[:2])
        pixels[:top] = pixels[top + height :] = 0
        pixels[:, :left] = pixels[:, left + width :] = 0
