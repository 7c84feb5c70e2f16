"""Transforms that move pixels. One draw moves every image, mask and map of weights in the sample alike."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import cv2
import numpy as np

from ..errors import ConfigError, WarnOnce
from ..fields import Field, Image, Mask, Picture
from ..images.color import background_pixel
from ..images.settings import parse_size
from .sample import Sample, as_sample

# OpenCV silently narrows wider integers.
_OPENCV_TYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "int32", "float32", "float64"))


def _spatial(sample: Sample) -> dict[str, np.ndarray]:
    return {
        name: sample[name]
        for name, field in sample.fields.items()
        if isinstance(field, Picture) or (sample.roles[name] == "weight" and np.ndim(sample[name]) >= 2)
    }


def _flipped(array: np.ndarray, down: bool, across: bool) -> np.ndarray:
    if array.dtype in _OPENCV_TYPES and (down or across):  # 35 times as fast as NumPy on RGB.
        return np.asarray(cv2.flip(array, -1 if down and across else int(across))).reshape(array.shape)
    return array[:: -1 if down else 1, :: -1 if across else 1]


@dataclass(frozen=True)
class RandomFlip:
    """Mirrors half of the samples left to right, and with `vertical` half of them top to bottom."""

    horizontal: bool = True
    vertical: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.horizontal, bool) or not isinstance(self.vertical, bool):
            raise ConfigError(f"{self} takes True or False, as in RandomFlip(horizontal=True, vertical=True).")

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        sample = as_sample(sample)
        across = rng.random() < 0.5 and self.horizontal
        down = rng.random() < 0.5 and self.vertical
        sample.update({name: _flipped(array, down, across) for name, array in _spatial(sample).items()})
        return sample


@dataclass(frozen=True)
class RandomRotate90:
    """Turns by 0, 90, 180 or 270 degrees; only by 0 or 180 unless the pictures are square."""

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        sample = as_sample(sample)
        arrays = _spatial(sample)
        turns = int(rng.integers(4))
        if any(array.shape[0] != array.shape[1] for array in arrays.values()):
            turns -= turns % 2
        for name, array in arrays.items():
            if turns % 2 and array.dtype in _OPENCV_TYPES:
                direction = cv2.ROTATE_90_COUNTERCLOCKWISE if turns == 1 else cv2.ROTATE_90_CLOCKWISE
                sample[name] = cv2.rotate(array, direction).reshape(array.shape)
            else:
                sample[name] = np.rot90(array, turns) if turns % 2 else _flipped(array, turns > 0, turns > 0)
        return sample


@dataclass(frozen=True)
class RandomCrop:
    """A window of `(height, width)` at a random place.

    Where pictures differ in size by whole factors, as in super-resolution, `size` is the smallest one's window.
    """

    size: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        sample = as_sample(sample)
        arrays = _spatial(sample)
        sizes = {name: array.shape[:2] for name, array in arrays.items()}
        height, width = min(sizes.values(), default=self.size)
        if height < self.size[0] or width < self.size[1]:
            raise ConfigError(f"{self} does not fit into pictures of {sizes}. Crop less, or pass a larger size=.")
        if any(size[0] % height or size[1] % width for size in sizes.values()):
            raise ConfigError(f"{self} cannot cut the same window from pictures of {sizes}. Pass size=.")
        top, left = rng.integers(height - self.size[0] + 1), rng.integers(width - self.size[1] + 1)
        for name, array in arrays.items():
            down, across = array.shape[0] // height, array.shape[1] // width
            rows = slice(top * down, (top + self.size[0]) * down)
            sample[name] = array[rows, left * across : (left + self.size[1]) * across]
        return sample


@dataclass(frozen=True)
class RandomAffine:
    """Turns, shifts, zooms and shears about the centre.

    `degrees` and `shear` are the largest angles either way, `translate` is the largest shift as a share of the
    size, and `scale` is the range of the zoom. Uncovered corners get an image's `background`, a mask's
    `ignore_id`, and a weight of 0.
    """

    degrees: float = 15.0
    _: KW_ONLY
    translate: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    shear: float = 0.0
    _warn_once: WarnOnce = field(default_factory=WarnOnce, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        try:
            smallest, largest = self.scale
            fine = self.degrees >= 0 and 0 <= self.translate <= 1 and 0 <= self.shear < 90
            fine = fine and 0 < smallest <= largest
        except (TypeError, ValueError):
            fine = False
        if not fine:
            raise ConfigError(
                f"{self} needs degrees from 0, translate from 0 to 1, shear from 0 to 89, and a positive "
                "range for scale, as in RandomAffine(15, translate=0.1, scale=(0.9, 1.1))."
            )

    def __call__(self, sample: Mapping[str, Any], rng: np.random.Generator) -> Sample:
        sample = as_sample(sample)
        turn, shear, across, down, zoom = rng.uniform(-1, 1, 5).tolist()
        turn, shear = math.radians(turn * self.degrees), math.tan(math.radians(shear * self.shear))
        zoom = self.scale[0] + (zoom + 1) / 2 * (self.scale[1] - self.scale[0])
        cos, sin = math.cos(turn) * zoom, math.sin(turn) * zoom
        xx, xy, yx, yy = cos, cos * shear - sin, sin, sin * shear + cos

        first_aspect = 0.0
        for name, array in _spatial(sample).items():
            height, width = array.shape[:2]
            first_aspect = first_aspect or width / height
            # The draw is in the first picture's pixels; one of another size moves by the same share.
            stretch = width / height / first_aspect
            x, y = (width - 1) / 2, (height - 1) / 2
            # Plain floats, because NumPy is slower for so few.
            matrix = (
                (xx, xy * stretch, x + across * self.translate * width - xx * x - xy * stretch * y),
                (yx / stretch, yy, y + down * self.translate * height - yx / stretch * x - yy * y),
            )
            sample[name] = self._warped(array, np.array(matrix), sample.fields[name], sample.roles[name])
        return sample

    def _warped(self, array: np.ndarray, matrix: np.ndarray, field: Field, role: str) -> np.ndarray:
        flags, border, fill = cv2.INTER_NEAREST, cv2.BORDER_CONSTANT, [0]
        if isinstance(field, Image):
            flags = cv2.INTER_NEAREST if field.resize == "nearest" else cv2.INTER_LINEAR
            if role != "weight":
                fill = background_pixel(field.background, array.shape[2], array.dtype).tolist()
        elif isinstance(field, Mask) and field.ignore_id is not None:
            fill = [field.ignore_id]
            array = array if field.ignore_id in range(256) else array.astype(np.promote_types(array.dtype, np.int32))
        elif role != "weight":
            border = cv2.BORDER_REPLICATE
            self._warn_once(
                field.name,
                f"RandomAffine uncovers corners, and the mask {field.name!r} has no id for them, so they repeat "
                "its edge. Pass Mask(ignore_id=255), and ignore_class=255 to the loss.",
            )
        if isinstance(field, Mask) and array.dtype == np.int32 and array.shape[2:] == (1,):
            # As four bytes, because OpenCV rounds places differently for int32 than for the other types.
            source, fill = np.ascontiguousarray(array).view(np.uint8), list(np.int32(fill[0]).tobytes())
            return np.asarray(cv2.warpAffine(source, matrix, array.shape[1::-1], None, flags, border, fill)).view("i4")
        source = array if array.dtype in _OPENCV_TYPES else array.astype(np.float64)
        warped = cv2.warpAffine(source, matrix, array.shape[1::-1], None, flags, border, fill)
        return np.asarray(warped, array.dtype).reshape(array.shape)
