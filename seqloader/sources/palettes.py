"""What the palettes and the transparency of masks give away."""

from __future__ import annotations

import numpy as np

from ..images import Decoded
from ..images.color import has_alpha

# The ninth colour tells them from the 16 colours of Windows, which start alike.
_FIRST_VOC_COLORS = 64 * np.array(
    [(0, 0, 0), (2, 0, 0), (0, 2, 0), (2, 2, 0), (0, 0, 2), (2, 0, 2), (0, 2, 2), (2, 2, 2), (1, 0, 0)]
)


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
