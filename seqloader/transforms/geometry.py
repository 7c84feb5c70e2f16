"""Transforms that move pixels: flips, turns, warps and crops. One draw moves all pictures and points of a sample."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..errors import ConfigError
from ..fields import Field
from ..images import Window
from ..images.settings import Size, parse_size
from .albumentations import Albumentations, refuse_fields
from .chain import BuiltInTransform, Maybe, Transform, either_way, is_built_in, parse_range, possible
from .sample import Sample, crop_sample, cut_remainders, first_size, unsettled_arrays

Sizes = dict[str, Size]  # of a sample's pictures, by name

_QUARTER_TURNS = ((1, 0, 0, 0, 1, 0), (0, 1, 0, -1, 0, 0), (-1, 0, 0, 0, -1, 0), (0, -1, 0, 1, 0, 0))  # anticlockwise
_SMALLEST_ZOOM, _LARGEST_ZOOM = 0.001, 1000
_TRIES = 10  # for a window of random proportions that fits


@dataclass(frozen=True)
class RandomFlip(BuiltInTransform):
    """Mirrors samples at random, with all of their pictures and points alike.

    Args:
        horizontal: If true, each sample is mirrored left to right with a chance of one half.
        vertical: If true, each sample is mirrored top to bottom with a chance of one half.
    """

    moves_pixels = True

    horizontal: bool = True
    vertical: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.horizontal, bool) or not isinstance(self.vertical, bool):
            raise ConfigError(f"{self} takes True or False, as in RandomFlip(horizontal=True, vertical=True).")

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        x = -1 if self.horizontal and rng.random() < 0.5 else 1
        y = -1 if self.vertical and rng.random() < 0.5 else 1
        sample.move((x, 0, 0, 0, y, 0))


@dataclass(frozen=True)
class RandomRotate90(BuiltInTransform):
    """Turns each sample by 0, 90, 180 or 270 degrees at random, or only by 0 or 180 if a picture is not square."""

    moves_pixels = True

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        turns = int(4 * rng.random())
        if any(height != width for height, width in _sizes(sample).values()):
            turns -= turns % 2
        sample.move(_QUARTER_TURNS[turns])


@dataclass(frozen=True)
class RandomAffine(BuiltInTransform):
    """Turns, shifts, zooms and shears each sample at random, about the centre of its pictures.

    Uncovered corners get an image's `background`, a mask's `ignore_id`, and a weight of 0. Any other field repeats
    its edge.

    Args:
        degrees: The sample is turned either way by at most this angle.
        translate: It is shifted either way by at most this share of its width and of its height.
        scale: Its zoom is drawn from this `(lowest, highest)`, from 0.001 to 1000. Numbers above 1 enlarge.
        shear: It is sheared either way by at most this angle in degrees, which must be below 90.
    """

    moves_pixels = True

    degrees: float = 15.0
    _: KW_ONLY
    translate: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    shear: float = 0.0

    def __post_init__(self) -> None:
        try:
            smallest, largest = self.scale
            valid = 0 <= self.degrees < math.inf and 0 <= self.translate <= 1 and 0 <= self.shear < 90
            valid = valid and _SMALLEST_ZOOM <= smallest <= largest <= _LARGEST_ZOOM
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise ConfigError(
                f"{self} needs finite degrees from 0, translate from 0 to 1, shear from 0 to 89, and a range within "
                f"{_SMALLEST_ZOOM} to {_LARGEST_ZOOM} for scale, as in "
                "RandomAffine(15, translate=0.1, scale=(0.9, 1.1))."
            )

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        turn = math.radians(either_way(rng, self.degrees))
        shear = math.tan(math.radians(either_way(rng, self.shear)))
        right, down = either_way(rng, self.translate), either_way(rng, self.translate)
        zoom = (self.scale[0] + self.scale[1]) / 2 + either_way(rng, (self.scale[1] - self.scale[0]) / 2)
        cos, sin = math.cos(turn) * zoom, math.sin(turn) * zoom

        # Angles are those in the first picture. One of other proportions moves by the same shares.
        height, width = first_size(sample)
        aspect = width / height
        sample.move((cos, (cos * shear - sin) / aspect, right, sin * aspect, sin * shear + cos, down), resamples=True)


@dataclass(frozen=True)
class Crop(BuiltInTransform):
    """A transform that leaves the sample's smallest picture at `size`, and larger ones at whole multiples of it."""

    moves_pixels = True

    size: tuple[int, int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))

    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        cut_remainders(sample)
        crop_sample(sample, self._window(*_smallest_size(self, _sizes(sample)), rng), self.size)

    @abstractmethod
    def _window(self, height: int, width: int, rng: np.random.Generator) -> Window:
        """What to cut from the smallest picture, which has this height and width."""

    def _fits(self, height: int, width: int) -> bool:
        return height >= self.size[0] and width >= self.size[1]


@dataclass(frozen=True)
class RandomCrop(Crop):
    """Cuts the same window from every picture of a sample, at a random position.

    Args:
        size: The window has this `(height, width)`, or this one number for both, and must fit into the pictures.
            Where those differ in size by whole factors, as in super-resolution, it is the smallest one's window.
    """

    def _window(self, height: int, width: int, rng: np.random.Generator) -> Window:
        return _placed(self.size, height, width, rng.random(), rng.random())


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Cuts the window in the middle of every picture of a sample.

    An odd pixel that is left over goes from the bottom or the right.

    Args:
        size: The window has this `(height, width)`, or this one number for both, and must fit into the pictures.
            Where those differ in size by whole factors, as in super-resolution, it is the smallest one's window.
    """

    def _window(self, height: int, width: int, rng: np.random.Generator) -> Window:
        return Window((height - self.size[0]) // 2, (width - self.size[1]) // 2, *self.size)


@dataclass(frozen=True)
class RandomResizedCrop(Crop):
    """Cuts a window of random area and proportions from every picture of a sample, and resizes it.

    Images are resized by their field's `resize`, which antialiases by default, and masks by nearest.

    Args:
        size: The result has this `(height, width)`, or this one number for both. Where the pictures differ in size by
            whole factors, as in super-resolution, the smallest one gets it.
        scale: The window's share of the picture's area is drawn from this `(lowest, highest)`.
        ratio: The window's width divided by its height is drawn from this `(lowest, highest)`.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scale", parse_range("scale", self.scale, "(0.08, 1)"))
        object.__setattr__(self, "ratio", parse_range("ratio", self.ratio, "(3 / 4, 4 / 3)"))
        if self.scale[0] == 0 or self.scale[1] > 1 or self.ratio[0] == 0:
            raise ConfigError(f"{self} needs a scale above 0 and up to 1, and a ratio above 0.")

    def _fits(self, height: int, width: int) -> bool:
        return True

    def _window(self, height: int, width: int, rng: np.random.Generator) -> Window:
        (down, across), *tries = rng.random((1 + _TRIES, 2)).tolist()
        return _placed(self._sides(height, width, tries), height, width, down, across)

    def _sides(self, height: int, width: int, tries: list[list[float]]) -> Size:
        """Those of the first try that fits, or else of the largest window that `ratio` and `scale` allow."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for area_draw, ratio_draw in tries:
            area = height * width * (least + area_draw * (most - least))
            rows, columns = _window_sides(area, narrowest * (widest / narrowest) ** ratio_draw)
            if rows <= height and columns <= width:
                return rows, columns
        ratio = min(max(width / height, narrowest), widest)
        return _window_sides(min(height * height * ratio, width * width / ratio, height * width * most), ratio)


class _CutRemainders(BuiltInTransform):
    def change(self, sample: Sample, rng: np.random.Generator) -> None:
        cut_remainders(sample)


def starts_with_crop(transforms: Sequence[Transform]) -> bool:
    """Whether a crop comes first that needs only the sizes of the pictures. A subclass may need more."""
    return bool(transforms) and type(transforms[0]) in (RandomCrop, CenterCrop, RandomResizedCrop)


def with_remainders_cut(transforms: tuple[Transform, ...]) -> tuple[Transform, ...]:
    """A crop leaves out the remainder of a larger picture, which a flip before it must not move to another side."""
    if any(isinstance(transform, Crop) for transform in possible(transforms)) and not isinstance(transforms[0], Crop):
        return _CutRemainders(), *transforms
    return transforms


def _window_sides(area: float, ratio: float) -> Size:
    return max(1, round(math.sqrt(area / ratio))), max(1, round(math.sqrt(area * ratio)))


def _placed(size: Size, height: int, width: int, down: float, across: float) -> Window:
    """A window of `size`, at these shares of the room that the picture leaves it."""
    return Window(int(down * (height - size[0] + 1)), int(across * (width - size[1] + 1)), *size)


def _sizes(sample: Sample) -> Sizes:
    return {name: (array.shape[0], array.shape[1]) for name, array in unsettled_arrays(sample).items()}


def _smallest_size(crop: Crop, sizes: Mapping[str, Size]) -> Size:
    """Or a `ConfigError`, if `crop` cannot cut its window from pictures of these `sizes`."""
    height, width = min(sizes.values(), default=crop.size)
    if not crop._fits(height, width):
        raise ConfigError(f"{crop} does not fit into pictures of {sizes}. Crop less, or pass a larger size=.")
    if any(size[0] % height or size[1] % width for size in sizes.values()):
        raise ConfigError(f"{crop} cannot cut the same window from pictures of {sizes}. Pass size=.")
    return height, width


def possible_sizes(transforms: Sequence[Transform], fields: Mapping[str, Field], before: list[Sizes]) -> list[Sizes]:
    """The sizes that samples are known to have after the transforms, or a `ConfigError` if one of those cannot work.

    The list is empty where nothing is known, as after a user's function.
    """
    sizes = before
    for transform in transforms:
        if type(transform) is Maybe:
            sizes = _after_maybe(transform, fields, sizes)
        elif isinstance(transform, Albumentations):
            for known in sizes or [{}]:
                refuse_fields(transform, fields, known)
            sizes = []
        elif not is_built_in(transform):
            sizes = []
        elif isinstance(transform, Crop):
            sizes = _distinct([_after_crop(transform, known) for known in sizes]) or [{"the crop": transform.size}]
    return sizes


def refuse_varying(sizes: list[Sizes]) -> None:
    if len(sizes) > 1:
        raise ConfigError(
            f"A crop inside Maybe leaves some samples at {sizes[0]} and others at {sizes[1]}, which cannot share a "
            "batch. End the transforms with a crop that always runs."
        )


def _after_maybe(maybe: Maybe, fields: Mapping[str, Field], before: list[Sizes]) -> list[Sizes]:
    if maybe.probability == 0:
        return before
    after = possible_sizes(maybe.transform, fields, before)
    if maybe.probability == 1:
        return after
    if not before:
        return []  # The pictures may have just the size of a crop.
    return _distinct(before + after)


def _after_crop(crop: Crop, sizes: Sizes) -> Sizes:
    height, width = _smallest_size(crop, sizes)
    return {name: (size[0] // height * crop.size[0], size[1] // width * crop.size[1]) for name, size in sizes.items()}


def _distinct(sizes: list[Sizes]) -> list[Sizes]:
    return [known for number, known in enumerate(sizes) if known not in sizes[:number]]
