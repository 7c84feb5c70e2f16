"""Everything that decides a picture's pixels before any transform."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from PIL import ImageColor

from ..errors import ConfigError, require_choice, require_count
from .decoded import MAX_PIXELS

CHANNELS = {"rgb": 3, "grayscale": 1, "rgba": 4}
BANDS = "bands"
MASK = "mask"
RESIZE_METHODS = ("auto", "fast", "area", "bilinear", "bicubic", "nearest", "lines")

Size = tuple[int, int]
Color = tuple[int, int, int]
Background = Color | str  # The number of bands is held as text, because NaN is no JSON and does not equal itself.
WHITE = (255, 255, 255)

# What the numbers in a column's files stand for, as a survey of its rows finds out.
BINARY = "binary"  # masks of 0 and white, perhaps blurred, which are the ids 0 and 1
ZERO_AND_ONE = "zero and one"  # masks of those two ids
IDS = "ids"  # masks of any ids
EMPTY = "empty"  # masks of which all surveyed were empty, so that each later one speaks for itself
LEVELS = "levels"  # arrays of floats or signed numbers from 0 to 255
UNIT = "unit"  # such arrays in which 1 is white
AS_STORED = "as stored"  # such arrays of weights
TWO_CLASSES = (BINARY, ZERO_AND_ONE, EMPTY)


@dataclass(frozen=True)
class PixelSettings:
    """Equal settings give equal pixels, so caches key on them and shards record them."""

    color_mode: str  # a key of CHANNELS, BANDS or MASK
    size: Size | None = None
    fit: str = "stretch"
    part: str | None = None
    exif: bool = True
    resize: str = "auto"
    background: Background | None = None  # without one, a border repeats the edge, and transparency lies on white
    ids: tuple[tuple[tuple[int, ...], int], ...] | None = None
    threshold: float | None = None
    ignore_id: int | None = None
    coding: str | None = None  # None until the column is surveyed
    palette: str | None = None  # of a column of masks, as the hexadecimal RGB of its ids

    def __post_init__(self) -> None:
        require_choice("fit", self.fit, ("stretch", "pad", "crop"))
        require_choice("part", self.part, (None, "left", "right"))
        require_choice("resize", self.resize, RESIZE_METHODS)
        require_choice("coding", self.coding, (None, *TWO_CLASSES, IDS, LEVELS, UNIT, AS_STORED))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> PixelSettings:
        """The settings from `values` as JSON gives them back, with lists in place of tuples."""
        return cls(**{name: _as_tuples(value) for name, value in values.items()})


class OnlyGray(PixelSettings):
    """The settings of a column that is gray because its surveyed files are, so that a picture in colour is an error.

    It is no attribute, because it changes no pixel: shards neither record nor compare it.
    """


def _as_tuples(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_as_tuples(item) for item in value)
    return value


def is_native(size: Any) -> bool:
    """Whether a sequence's `size` asks for batches that are padded, and not resized."""
    return isinstance(size, str) and size == "native"


def parse_size(size: Any) -> Size | None:
    """A user's `size`, which is one side or two, as `(height, width)`."""
    if size is None:
        return None
    sides = (size, size) if isinstance(size, int | np.integer) else size
    if not isinstance(sides, tuple | list | np.ndarray) or len(sides) != 2:
        raise ConfigError(f"size must be (height, width), but is {size!r}.")
    height, width = require_count("The height in size", sides[0]), require_count("The width in size", sides[1])
    if height * width > MAX_PIXELS:
        raise ConfigError(f"size={size!r} has more pixels than the limit of {MAX_PIXELS:,}. Pass a smaller one.")
    return height, width


def parse_background(background: Any, color_mode: str) -> Background | None:
    """A user's `background` as the settings of that `color_mode` hold it."""
    if background is None:
        return None
    if color_mode != BANDS:
        return _parse_color(background)
    if not isinstance(background, Real):
        raise ConfigError(f'The background of "bands" must be one number or NaN, but is {background!r}.')
    return str(float(background))


def _parse_color(background: Any) -> Color:
    """A gray level, an RGB triple or a colour's name, as RGB from 0 to 255."""
    try:
        levels = ImageColor.getrgb(background)[:3] if isinstance(background, str) else background
        red, green, blue = (require_count("", level, 0) for level in np.broadcast_to(levels, 3).tolist())
        if max(red, green, blue) <= 255:
            return red, green, blue
    except ValueError:
        pass
    raise ConfigError(
        f"background must be a colour's name, or 1 or 3 whole numbers from 0 to 255, but is {background!r}."
    )
