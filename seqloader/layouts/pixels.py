"""What a look at some pictures says: which kind they are, and whether partners show the same thing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from .. import storage
from ..concurrency import map_in_order
from ..errors import SampleError, StorageError
from ..images import MASK, Decoded, PixelSettings, decode, masks
from ..images.decoded import oriented, upright_size

PHOTO, MEASURED, DRAWN = range(3)  # kinds of picture: any other; one deep channel; a few flat tones

_SAMPLE_SIDE = 192
_COARSE, _FINE = 48, 128  # the sides at which scenes are compared, and frames of one scene
_FAST = PixelSettings("rgb", (2 * _SAMPLE_SIDE, 2 * _SAMPLE_SIDE), resize="fast")
_MOST_CLASSES = 64  # in one picture
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Look:
    size: tuple[int, int]
    kind: int
    tones: np.ndarray  # its distinct values or colours
    has_regions: bool  # whether neighbours are mostly equal, leaving the background aside
    sample: Decoded  # every few pixels, unchanged
    features: tuple[np.ndarray, ...]  # of length 1, and none for a blank picture


class Looks:
    """Reads each picture of a folder at most once. One that cannot be read is None."""

    def __init__(self, folder: str, stored_names: dict[str, str]) -> None:
        self._folder, self._stored_names = folder, stored_names
        self._seen: dict[str, Look | None] = {}

    def __call__(self, paths: Sequence[str]) -> list[Look | None]:
        new = [path for path in dict.fromkeys(paths) if path not in self._seen]
        self._seen.update(zip(new, map_in_order(self._read, new), strict=True))
        return [self._seen[path] for path in paths]

    def _read(self, path: str) -> Look | None:
        try:
            return _look(decode(storage.join(self._folder, self._stored_names[path]), _FAST))
        except (SampleError, StorageError):
            return None


def _look(decoded: Decoded) -> Look:
    shape = decoded.pixels.shape[:2]
    step = max(1, min(shape) // _SAMPLE_SIDE)
    # From the middles of equal cells, so that partners of different sizes still line up.
    rows, columns = (np.linspace(0, side, 2 * (side // step) + 1)[1::2].astype(int) for side in shape)
    pixels = oriented(decoded.pixels[rows][:, columns], decoded.orientation)
    sample = replace(decoded, pixels=pixels, stored=None)
    values = _values(sample)
    codes = values @ 256.0 ** np.arange(values.shape[2])
    tones, counts = np.unique(codes, return_counts=True)
    is_inside = (codes == np.roll(codes, 1, 0)) & (codes == np.roll(codes, 1, 1))
    is_object = codes != tones[counts.argmax()]
    has_regions = len(tones) <= 4 or bool(is_inside[is_object].mean() > 0.5)

    kind = PHOTO
    colors = values[..., :3]
    near_an_end = np.minimum(colors.max(axis=2) - colors.min(), colors.max() - colors.min(axis=2))
    is_two_tone = np.mean(near_an_end <= 0.1 * np.ptp(colors)) > 0.93
    if pixels.shape[2] == 1 and pixels.dtype != np.uint8 and not has_regions:
        kind = MEASURED
    elif (has_regions and len(tones) <= 8 * _MOST_CLASSES) or (is_two_tone and np.ptp(colors, axis=2).max() < 32):
        kind = DRAWN

    features = _features(values, kind, _COARSE) if len(tones) > 1 else ()
    return Look(upright_size(decoded.stored_size, decoded.orientation), kind, tones, has_regions, sample, features)


def _values(sample: Decoded) -> np.ndarray:
    shown = sample.pixels if sample.palette is None else sample.palette.take(sample.pixels[..., 0], axis=0)
    return np.nan_to_num(shown[..., :4].astype(np.float32), posinf=0, neginf=0).clip(-1e12, 1e12)


def _features(values: np.ndarray, kind: int, side: int) -> tuple[np.ndarray, ...]:
    """Where the edges are, which way they run, and where it is bright. The first two ignore which side is darker."""
    small = cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA)
    if kind == MEASURED:  # 0 is a hole, and no edge.
        known = cv2.resize((values != 0).astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
        small = cv2.blur(small, (3, 3)) / (cv2.blur(known, (3, 3)) + 1e-3)
    small = np.atleast_3d(small)
    down, across = np.gradient(small / (np.ptp(small) or 1), axis=(0, 1))
    strength = np.sqrt((down**2 + across**2).sum(axis=2))
    directions = np.dstack([(down**2 - across**2).sum(axis=2), 2 * (down * across).sum(axis=2)])
    edges = np.sqrt(strength)
    features = (
        cv2.GaussianBlur(edges, (0, 0), 0.7) - cv2.GaussianBlur(edges, (0, 0), 5),
        directions / (strength[..., None] ** 1.5 + 1e-4),
        small[..., :3].mean(axis=2),
    )
    centred = [feature.ravel() - feature.mean() for feature in features]
    return tuple(feature / (np.linalg.norm(feature) + 1e-9) for feature in centred)


def likeness(groups: Iterable[Sequence[tuple[Look, Look]]]) -> float:
    """By how many standard deviations partners are more alike than if each group's pairs were drawn by lot.

    This is a permutation test, with Hoeffding's variance. Within groups, the likeness of a class counts for nothing.
    """
    sums, variances = np.zeros(4), np.full(4, 1e-9)
    for pairs in groups:
        if len(pairs) < 2:
            continue
        first, second = zip(*pairs, strict=True)
        tables = [
            np.array([look.features[n] for look in first]) @ np.array([look.features[n] for look in second]).T
            for n in range(3)
        ]
        tables.append(tables[0] + tables[1])
        for n, table in enumerate(tables):
            centred = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
            sums[n] += centred.trace()
            variances[n] += (centred**2).sum() / (len(pairs) - 1)
    scores = sums / np.sqrt(variances)
    scores[2] = abs(scores[2])  # What is marked may be dark.
    return float(scores.max())


def is_one_frame_off(runs: Iterable[Sequence[tuple[Look, Look]]]) -> bool:
    """Whether, in runs of neighbouring pairs, the fit of the outlines has a clear peak at one frame's distance.

    The peak must fall off evenly, since masks that are merely drawn wide or a little aside may also fit a neighbour.
    """
    own, gains = [], []
    for pairs in runs:
        if len(pairs) > 2:
            first, second = (np.array(list(map(_outlines, side))) for side in zip(*pairs, strict=True))
            table = first @ second.T
            own += list(table.diagonal())
            gains.append(table - np.add.outer(table.diagonal(), table.diagonal()) / 2)
    for way in (1, -1) if gains else ():
        before, gain, after = (np.concatenate([table.diagonal(way * n) for table in gains]) for n in (-1, 1, 2))
        is_clear = gain.mean() > max(0.02 * np.mean(own), 3 * gain.std() / np.sqrt(len(gain)))
        if is_clear and abs(after.mean()) < 0.75 * gain.mean() < -before.mean():
            return True
    return False


def _outlines(look: Look) -> np.ndarray:
    return np.concatenate(_features(_values(look.sample), look.kind, _FINE)[:2])


def same_shape(one: Look, other: Look) -> bool:
    return abs(one.size[0] * other.size[1] / (one.size[1] * other.size[0]) - 1) < 0.02


def are_masks(looks: Sequence[Look], called_masks: bool) -> bool:
    """Whether `Mask` would read these as classes, or name their `ids=`. Thin or soft ones must be called masks."""
    verdicts = [_is_mask(look, called_masks) for look in looks]
    if np.mean(verdicts) < 0.75:
        return False
    painted = [look.tones for look in looks if look.sample.pixels.shape[2] >= 3 and not look.sample.lossy]
    if len(painted) < 3:
        return True
    colors = np.concatenate(painted)
    return len(np.unique(colors)) <= 0.8 * len(colors)  # The colours of classes recur.


def _is_mask(look: Look, called_mask: bool) -> bool:
    try:
        values = masks.mask_values(look.sample.pixels, look.sample, PixelSettings(MASK))
    except SampleError as error:
        return "ids=" in error.remedy and look.has_regions and len(look.tones) <= _MOST_CLASSES
    content = masks.content_of(values, look.sample)
    if not content.is_black_and_white:
        return look.kind == DRAWN and look.has_regions and not content.is_blurred
    assert content.white is not None
    level = values[..., 0] / content.white
    is_white = (level > 0.5).view(np.uint8)
    outline = np.count_nonzero(cv2.morphologyEx(is_white, cv2.MORPH_GRADIENT, _NEIGHBOURS))
    grays = np.count_nonzero(abs(level - 0.5) < 0.4)
    if called_mask:
        return bool(grays <= 1.5 * outline)
    is_thin = outline > 1.5 * min(np.count_nonzero(is_white), np.count_nonzero(1 - is_white))
    return bool(not is_thin and grays <= 0.3 * outline)
