"""A look at a few rows, spread over the data, for pictures that load but are probably not what the user wants."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import SampleError, StorageError, WarnOnce
from ..fields import ColumnField, Layout, pictures_among
from ..images import MASK, Decoded, PixelSettings, reads_stored_ids, visible_size
from ..images.color import has_alpha
from ..images.settings import Size
from .source import Source

_SURVEYED_ROWS = 4
_PROPORTION_TOLERANCE = 0.05
# The ninth colour tells them from the 16 colours of Windows, which start alike.
_FIRST_VOC_COLORS = 64 * np.array(
    [(0, 0, 0), (2, 0, 0), (0, 2, 0), (2, 2, 0), (0, 0, 2), (2, 0, 2), (0, 2, 2), (2, 2, 2), (1, 0, 0)]
)


def surveyed(source: Source, layout: Layout) -> tuple[Source, Layout]:
    survey(source, layout.roles)
    return source, layout


def survey(source: Source, roles: Mapping[str, str]) -> None:
    """Warn once of each kind of doubtful picture. `roles` tells which fields are targets."""
    source = source.only([field for field in pictures_among(source.fields) if field.read is None])
    warnings = PairWarnings(roles)
    for row in np.unique(np.linspace(0, len(source.df) - 1, _SURVEYED_ROWS, dtype=int)).tolist():
        with suppress(SampleError, StorageError):  # A bad row is reported when its batch is read.
            fetched, origins = source.fetch([row]), {}
            for field in source.fields:
                (value,) = fetched[field.name]
                if value.encoding.settings is not None:
                    decoded = value.as_stored()
                    origins[field] = Origin.of(decoded, value.encoding.settings)
                    warnings.check_classes(source, row, field, decoded)
            warnings.check(source, row, origins)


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


def is_voc_palette(palette: np.ndarray) -> bool:
    """Whether `palette` is the one of Pascal VOC's masks, which labelling tools use too. It may be cut short."""
    colors = palette[: len(_FIRST_VOC_COLORS), :3]
    if not np.array_equal(colors[:2], _FIRST_VOC_COLORS[:2]):
        return False
    return bool(((colors == _FIRST_VOC_COLORS).all(axis=1) | ~colors.any(axis=1)).all())


def has_transparent_pixels(decoded: Decoded) -> bool:
    """Whether some pixels of `decoded` are wholly transparent."""
    if decoded.palette is None:
        return has_alpha(decoded.pixels) and not decoded.pixels[..., -1].all()
    return decoded.palette.shape[1] == 4 and not decoded.palette[:, 3].take(decoded.pixels).all()


class ColorIds:
    """The id of each colour in the masks of one field so far."""

    def __init__(self) -> None:
        self._first_palette: bytes | None = None
        self._palettes_differ = False
        self._seen: dict[tuple[int, ...], tuple[set[int], int]] = {}  # a colour's ids, and the row that first had it

    def conflict(self, decoded: Decoded, row: int) -> tuple[tuple[int, ...], int] | None:
        """A colour that has another id in this `row`'s mask, `decoded`, than in an earlier one, and that one's row."""
        assert decoded.palette is not None
        palette = decoded.palette.tobytes()
        if self._first_palette is None:
            self._first_palette = palette
        elif palette != self._first_palette:
            self._palettes_differ = True
        elif not self._palettes_differ:  # The usual case, which must cost nothing.
            return None
        for id_ in np.flatnonzero(np.bincount(decoded.pixels.ravel())).tolist():
            color = tuple(decoded.palette[id_, :3].tolist())
            if color not in self._seen:
                ids = np.flatnonzero((decoded.palette[:, :3] == color).all(axis=1))
                self._seen[color] = set(ids.tolist()), row
            earlier_ids, earlier_row = self._seen[color]
            if id_ not in earlier_ids:
                return color, earlier_row
        return None
