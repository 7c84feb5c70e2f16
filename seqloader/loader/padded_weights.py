"""The border that `fit="pad"` gives a map of weights must weigh nothing.

Pictures are padded before they are cached or packed, where their role is not known. So the border is cleared later.
"""

from __future__ import annotations

from ..errors import warn
from ..fields import Layout
from ..images.prepare.placement import placement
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


def clear_padding(column: Column) -> None:
    for pixels, original_size in zip(column.values, column.original_sizes, strict=True):
        assert original_size is not None
        top, left, height, width = placement(original_size, pixels.shape[:2])
        pixels[:top] = pixels[top + height :] = 0
        pixels[:, :left] = pixels[:, left + width :] = 0
