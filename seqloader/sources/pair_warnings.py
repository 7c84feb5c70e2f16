"""Warnings about pictures that load, but are probably not what the user wants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import WarnOnce
from ..fields import ColumnField
from ..images import MASK
from ..images.settings import Size
from .base import Source

_PROPORTION_TOLERANCE = 0.05


class Origin(NamedTuple):
    """What a picture was before it was prepared."""

    size: Size  # upright, and of the field's part alone
    lossy: bool
    turned: bool  # whether it has an EXIF orientation


class PairWarnings:
    def __init__(self) -> None:
        self._warn_once = WarnOnce()

    def check(self, source: Source, row: int, pictures: Sequence[tuple[ColumnField, Origin]]) -> None:
        first_resized_to: dict[Size, tuple[ColumnField, Origin]] = {}
        for field, origin in pictures:
            settings = source.settings[field.name]
            if origin.lossy and settings.color_mode == MASK and settings.threshold is None:
                self._warn_once(
                    "lossy",
                    f"The mask {_name(source, field, row)} is a JPEG, whose compression invents ids along edges. "
                    "Pass Mask(threshold=), or save masks as PNG.",
                )
            if settings.size is None:
                continue
            partner, partners_origin = first_resized_to.setdefault(settings.size, (field, origin))
            if not _same_proportions(origin.size, partners_origin.size):
                self._warn_once(
                    "proportions",
                    f"{_name(source, partner, row)} is {_text(partners_origin.size)} but its partner "
                    f"{_name(source, field, row)} is {_text(origin.size)}, so they may not line up after resizing. "
                    "If only one has an EXIF turn, pass exif=False to its field.",
                )


def _same_proportions(size: Size, other: Size) -> bool:
    return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=_PROPORTION_TOLERANCE)


def _name(source: Source, field: ColumnField, row: int) -> str:
    path = source.path(field, row)
    if path.endswith(","):  # A record, which holds all of the row's pictures.
        return f"{field.column!r} in {path}"
    return path


def _text(size: Size) -> str:
    return f"{size[0]}×{size[1]}"
