"""Where a picture lies after `fit="pad"` or `fit="crop"`."""

from __future__ import annotations

from typing import NamedTuple

from ..settings import Size


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def scaled(self, down: int, across: int) -> Window:
        """The same window in a picture that is so many times as high and as wide."""
        return Window(self.top * down, self.left * across, self.height * down, self.width * across)


def placement(proportions: Size, bounds: Size) -> Window:
    """The largest central window inside `bounds` that has these proportions."""
    scale = min(bounds[0] / proportions[0], bounds[1] / proportions[1])
    height, width = max(1, round(proportions[0] * scale)), max(1, round(proportions[1] * scale))
    return Window((bounds[0] - height) // 2, (bounds[1] - width) // 2, height, width)
