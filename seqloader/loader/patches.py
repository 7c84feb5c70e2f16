"""Many windows from each large picture: their order in an epoch, how one is cut, and the pictures that they share."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..errors import ConfigError, SampleError
from ..images import Window
from ..images.masks import runs_of
from ..images.settings import Size, parse_size
from ..manifest import group_codes
from ..samplers import set_count
from ..text import hide_at_default
from ..transforms import Sample, crop_sample, cut_remainders, spatial_arrays
from .padding import padded
from .randomness import Picks, Purpose, generator

Key = TypeVar("Key", bound=Hashable)

_MIN_MIXED_PICTURES = 4
_SETS_KEPT = 4  # of the pictures that take turns. Threads may be at work in several such sets at once.
_BATCHES_KEPT = 6  # The four that may be loading share pictures with the one before them and the one after.


@hide_at_default("foreground")
@dataclass(frozen=True)
class Patches:
    """Makes several samples of each row, as windows of its pictures. Pass it as `patches=`.

    The windows are cut after resizing and before the transforms. They are new in every epoch of training, and fixed
    in the other modes. When batches are read in order, a picture is decoded once for all of its patches.

    Args:
        size: A window has this `(height, width)`, or this one number for both. Where the pictures of a sample differ
            in size by whole factors, it is the smallest one's window. A picture that is smaller than the window is
            padded at the bottom and right.
        per_image: An epoch has this many samples for each row that the sampler plans.
        foreground: This share of a picture's windows is placed on a pixel of the target that has neither its commonest
            value nor its `ignore_id`, if there is one. The others fall anywhere. Of several targets, the first mask
            counts, or else the first picture.
    """

    size: tuple[int, int]
    _: KW_ONLY
    per_image: int = 1
    foreground: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size or 0))
        set_count(self, "per_image")
        if not isinstance(self.foreground, Real) or not 0 <= float(self.foreground) <= 1:
            raise ConfigError(f"foreground takes a share of the windows from 0 to 1, but got {self.foreground!r}.")
        object.__setattr__(self, "foreground", float(self.foreground))


def _mixed_pictures(per_image: int, batch_size: int) -> int:
    """How many pictures take turns in training. It is the least, and may be nearly twice as many."""
    return max(_MIN_MIXED_PICTURES, math.ceil(batch_size / per_image))


def interleaved(positions: np.ndarray, per_image: int, batch_size: int) -> np.ndarray:
    """Patches that come picture by picture, in an order in which a few pictures at a time take turns."""
    pictures, patch_numbers = np.divmod(positions, per_image)
    distinct, ranks = np.unique(pictures, return_inverse=True)
    sets = max(1, len(distinct) // _mixed_pictures(per_image, batch_size))
    return positions[np.lexsort((ranks, patch_numbers, ranks * sets // max(len(distinct), 1)))]


def needs_foreground(patches: Patches, pick: Picks) -> bool:
    """Whether this one sample is in its picture's share of such windows, which is rounded up or down at random."""
    if not patches.foreground:
        return False
    picture, number = divmod(pick.positions[0], patches.per_image)
    rng = generator(pick.seed, Purpose.FOREGROUND, pick.epoch, picture)
    turn = (number + rng.uniform(0, patches.per_image)) % patches.per_image
    return turn < patches.foreground * patches.per_image


class Foreground:
    """The foreground of one row's target, which is found once for all of its windows."""

    def __init__(self) -> None:
        self._runs: tuple[np.ndarray, np.ndarray] | None = None  # where each ends, and the foreground up to there

    def draw(self, sample: Sample, size: Size, rng: np.random.Generator) -> tuple[int, int] | None:
        """The y and x of one of its pixels in a picture of this size, or None if it has none."""
        targets = [name for name in spatial_arrays(sample) if sample.roles[name] == "target"]
        name = min(targets, key=lambda name: sample.fields[name].kind != "mask")
        height, width = sample[name].shape[:2]
        if self._runs is None:
            run_values, lengths = runs_of(sample[name].reshape(height, width, -1))
            values = pd.DataFrame(run_values)
            ignored = values.isna() | (values == getattr(sample.fields[name], "ignore_id", None))
            codes, known = group_codes(values), ~ignored.to_numpy().all(axis=1)
            is_foreground = known & (codes != np.bincount(codes, known * lengths).argmax())
            self._runs = lengths.cumsum()[is_foreground], lengths[is_foreground].cumsum()
        ends, counts = self._runs
        if not len(ends):
            return None
        number = rng.integers(counts[-1])
        run = counts.searchsorted(number, "right")
        y, x = divmod(int(ends[run] - counts[run] + number), width)
        return y * size[0] // height, x * size[1] // width


def whole_factors(sizes: Mapping[str, Size]) -> dict[str, Size] | None:
    """How many times each size is as high and as wide as the smallest, or None unless those are whole numbers."""
    height, width = min(sizes.values())
    if any(size[0] % height or size[1] % width for size in sizes.values()):
        return None
    return {name: (size[0] // height, size[1] // width) for name, size in sizes.items()}


def cut_patch(sample: Sample, patches: Patches, rng: np.random.Generator, foreground: Foreground | None) -> None:
    """Replace the sample's pictures by copies of one window, which holds a pixel of any `foreground`."""
    cut_remainders(sample)
    arrays = spatial_arrays(sample)
    sizes = {name: array.shape[:2] for name, array in arrays.items()}
    factors = whole_factors(sizes)
    if factors is None:
        cause = f"its pictures have the sizes {sizes}, which do not differ by whole factors"
        raise SampleError(cause, "So that patches match, pass size= or make them alike.", kind="size")
    height, width = min(sizes.values())
    room = max(height, patches.size[0]), max(width, patches.size[1])
    first, last = (0, 0), (room[0] - patches.size[0], room[1] - patches.size[1])  # of the window's top left corners
    if foreground and (pixel := foreground.draw(sample, (height, width), rng)):
        first = max(pixel[0] - patches.size[0] + 1, 0), max(pixel[1] - patches.size[1] + 1, 0)
        last = min(pixel[0], last[0]), min(pixel[1], last[1])
    for name, (down, across) in factors.items():
        sample[name] = padded(arrays[name], (room[0] * down, room[1] * across), sample.fields[name], sample.roles[name])
    top, left = rng.integers(first[0], last[0] + 1), rng.integers(first[1], last[1] + 1)
    crop_sample(sample, Window(int(top), int(left), *patches.size))
    for name in arrays:
        sample[name] = sample[name].copy()  # Other patches share the picture, and a view would keep it alive.


class _Entry:
    def __init__(self, uses: int) -> None:
        self.uses_left, self.decoding = uses, threading.Lock()
        self._pictures = None

    def pictures(self, key: Key, decode: Callable[[Key], Any]) -> Any:
        """An error is not kept. Each thread needs its own, as it adds to the message."""
        with self.decoding:
            if self._pictures is None:
                self._pictures = decode(key)
            return self._pictures


class SharedPictures:
    """The decoded pictures whose patches are being cut, which the loader's threads share.

    A picture goes once all of its patches are cut, or when reads out of order have left too many behind.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}

    def each(
        self, uses: Mapping[Key, int], decode: Callable[[Key], Any], per_image: int, batch_size: int
    ) -> Iterator[tuple[Key, Any]]:
        """The pictures of each key, in any order. `uses` says how many patches the caller cuts from them.

        Those that another thread is decoding come last, so that threads decode side by side and do not queue.
        """
        in_a_batch = math.ceil(batch_size / per_image)
        capacity = max(_SETS_KEPT * _mixed_pictures(per_image, batch_size), _BATCHES_KEPT * in_a_batch)
        awaited = []
        for key, count in uses.items():
            with self._lock:
                entry = self._entries.pop(key, None) or _Entry(per_image)
                entry.uses_left -= count
                if entry.uses_left > 0:
                    self._entries[key] = entry
                while len(self._entries) > capacity:
                    del self._entries[next(iter(self._entries))]
            if entry.decoding.locked():
                awaited.append((key, entry))
            else:
                yield key, entry.pictures(key, decode)
        while awaited:
            key, entry = awaited.pop()
            yield key, entry.pictures(key, decode)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
