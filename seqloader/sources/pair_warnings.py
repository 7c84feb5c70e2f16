"""Warnings about pictures that load, but are probably not what the user wants."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import WarnOnce
from ..fields import ColumnField
from ..images import MASK, Decoded, PixelSettings, reads_stored_ids, visible_size
from ..images.settings import Size
from .base import Source
from .palettes import ColorIds, has_transparent_pixels, is_voc_palette

_PROPORTION_TOLERANCE = 0.05


class Origin(NamedTuple):
    """What a picture was before it was prepared."""

    size: Size  # upright, and of the field's part alone
    lossy: bool
    turned: bool  # whether it has an EXIF orientation

    @classmethod
    def of(cls, decoded: Decoded, settings: PixelSettings) -> Origin:
        return cls(visible_size(decoded, settings), decoded.lossy, decoded.orientation != 1)


class PairWarnings:
    """Each kind is given once. `roles` tells which fields are targets, where that is known."""

    def __init__(self, roles: Mapping[str, str] | None = None) -> None:
        self._warn_once = WarnOnce()
        self._roles = roles or {}
        self._color_ids: defaultdict[str, ColorIds] = defaultdict(ColorIds)

    def check_classes(self, source: Source, row: int, field: ColumnField, decoded: Decoded) -> None:
        """Warn if the field's picture, `decoded`, shows other classes than the model will get."""
        settings = source.settings[field.name]
        if settings.color_mode != MASK:
            is_target = self._roles.get(field.name) == "target"
            if is_target and decoded.palette is not None and is_voc_palette(decoded.palette):
                self._warn_once(
                    "mask as image",
                    f"The target {_name(source, field, row)} has the palette of a mask, but Image gives its colours. "
                    f"For its class ids, pass targets=Mask({field.column!r}).",
                )
        elif decoded.palette is not None and reads_stored_ids(settings):
            if conflict := self._color_ids[field.name].conflict(decoded, row):
                color, earlier_row = conflict
                self._warn_once(
                    "palettes",
                    f"The palettes of the masks {_name(source, field, earlier_row)} and {_name(source, field, row)} "
                    f"give the colour {color} different ids. If the colours stand for the classes, pass "
                    "Mask(ids={(red, green, blue): id, ...}).",
                )
        elif has_transparent_pixels(decoded):
            self._warn_once(
                "transparent",
                f"The mask {_name(source, field, row)} has transparent pixels, which get the class of the colour "
                "hidden under them. Flatten it onto the colour of the class that they should have.",
            )

    def check(self, source: Source, row: int, origins: Mapping[ColumnField, Origin]) -> None:
        first_resized_to: dict[Size, tuple[ColumnField, Origin]] = {}
        for field, origin in origins.items():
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
