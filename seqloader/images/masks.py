"""From a decoded picture to class ids, and what a column of masks holds, as its survey and each later row see it."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from ..errors import SampleError, listed
from .color import is_gray, palette_colors, planes_of, split_alpha, to_gray
from .decoded import Decoded
from .settings import BINARY, EMPTY, IDS, MASK, ZERO_AND_ONE, PixelSettings

_ID_RANGE = np.iinfo(np.int32)
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_MOST_GRAY_LEVELS = 8
LEVEL_STEP = 32  # Gray levels are at least this far apart, and the noise of JPEG is less.
_UNBLUR = "Pass Mask(threshold=) for two classes, or export it as PNG with one value for each class."
_BY_COLOR = "Mask(ids={(red, green, blue): id, ...})"


class Content(NamedTuple):
    """What the numbers of one mask look like."""

    classes: frozenset[int]  # its values, without those that only blur an edge
    white: int | None  # None where the values are a palette's indices, or too large for levels
    is_blurred: bool
    lossy: bool = False
    thin_grays: frozenset[int] = frozenset()  # classes that fill no region, and so might blur an edge after all

    def beside_blurred_masks(self) -> Content:
        return self._replace(classes=self.classes - self.thin_grays)

    @property
    def is_black_and_white(self) -> bool:
        return self.white is not None and self.classes <= {0, self.white}


def reads_stored_ids(settings: PixelSettings) -> bool:
    """Whether these are the `settings` of a mask that goes by the file's numbers, and not by what a viewer shows."""
    return settings.color_mode == MASK and settings.threshold is None and not _by_color(settings)


def _by_color(settings: PixelSettings) -> bool:
    return settings.ids is not None and len(settings.ids[0][0]) == 3


def mask_values(pixels: np.ndarray, decoded: Decoded, settings: PixelSettings) -> np.ndarray:
    """The stored values that stand for classes: one channel, or three where `ids` names colours."""
    if decoded.palette is not None:
        if reads_stored_ids(settings):
            return pixels
        pixels = palette_colors(pixels, decoded.palette)
    if pixels.shape[2] in (2, 4):
        pixels = _without_alpha(pixels, settings)
    if _by_color(settings):
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if settings.threshold is not None:  # It applies to the gray that a viewer shows, however that is stored.
        return to_gray(np.ascontiguousarray(pixels))
    if pixels.shape[2] == 3:
        pixels = _gray_of(pixels, decoded.lossy)
    if decoded.gray_step > 1:
        return pixels // decoded.gray_step
    if settings.ids is None:
        return _whole_numbers(pixels)
    return pixels


def _without_alpha(pixels: np.ndarray, settings: PixelSettings) -> np.ndarray:
    """Transparency is the background, if what it hides is black and black is the id 0."""
    colors, alpha = split_alpha(pixels)
    if alpha.min() == alpha.max():
        return colors
    if len(runs_of(colors)[1]) == 1:
        raise SampleError("has its mask only in the alpha channel", "Save that channel as a gray image.")
    black_is_a_class = any(id_ and not any(value) for value, id_ in settings.ids or ())
    hidden = alpha == 0
    if hidden.any() and (black_is_a_class or np.logical_and(planes_of(colors), hidden).any()):
        cause = "has transparent pixels, which would get the class of the colour hidden under them"
        raise SampleError(cause, "Flatten it onto the colour of the class that they should have.")
    return colors


def _gray_of(colors: np.ndarray, lossy: bool) -> np.ndarray:
    if is_gray(colors):
        return np.ascontiguousarray(colors[..., :1])
    if lossy and np.ptp(planes_of(colors), axis=0).max() < LEVEL_STEP:
        return to_gray(np.ascontiguousarray(colors))
    remedy = f"JPEG has blurred them. {_UNBLUR}" if lossy else f"Map them to class ids with {_BY_COLOR}."
    raise SampleError(f"is painted in the colours {_values_in(colors.reshape(-1, 3))}", remedy)


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype in (np.uint8, np.uint16, np.int32):
        return values
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise SampleError("holds NaN or infinity, not class ids", "Give those pixels an id of their own.")
        if not np.array_equal(values, np.rint(values)):
            raise SampleError("holds fractions, not class ids", "Pass Mask(threshold=), or read it with Image.")
    low, high = int(values.min()), int(values.max())
    if low < _ID_RANGE.min or high > _ID_RANGE.max:
        raise SampleError(f"holds ids from {low} to {high}, which do not fit int32", "Map them with Mask(ids=).")
    return values.astype(np.int32)


def content_of(values: np.ndarray, decoded: Decoded) -> Content:
    """For the `values` that `mask_values` gives where there are no `ids` and no `threshold`."""
    low, high = int(values.min()), int(values.max())
    white = 65535 if values.dtype == np.uint16 and high == 65535 else 255
    if low < 0 or high > white:
        return Content(frozenset((low, high, *np.unique(values[::8, ::8]).tolist())), None, False, decoded.lossy)
    plane = np.ascontiguousarray(values[..., 0], np.uint8 if white == 255 else np.uint16)
    present = frozenset((low, high))
    if has_grays := cv2.countNonZero(cv2.inRange(plane, 1, white - 1)):
        present = frozenset(np.flatnonzero(cv2.calcHist([plane], [0], None, [white + 1], [0, white + 1])).tolist())
    if decoded.palette is not None and any((decoded.palette[id_, :3] != id_).any() for id_ in present):
        return Content(present, None, False)
    if has_grays:
        return _content_with_grays(plane, present, white, decoded.lossy)
    return Content(present, white, False)


def _content_with_grays(plane: np.ndarray, present: frozenset[int], white: int, lossy: bool) -> Content:
    """Values that fill flat regions are classes. The others blur an edge if they lie on slopes between those."""
    step = LEVEL_STEP * white // 255
    lowest, highest = cv2.erode(plane, _NEIGHBOURS), cv2.dilate(plane, _NEIGHBOURS)
    is_between = (plane >= step) & (plane <= white - step) if lossy else (plane > 0) & (plane < white)
    places = np.flatnonzero(is_between)
    grays, below, above = plane.take(places), lowest.take(places), highest.take(places)
    if lossy:  # Its noise is no edge, so levels count only roughly.
        is_inside = cv2.erode(is_between.view(np.uint8), _NEIGHBOURS).take(places) > 0
        regions = grays[is_inside & (above - below < 2 * step)]
        classes = {0 if min(present) < step else white, white if max(present) >= white // 2 else 0}
        if len(regions) > max(len(grays) // 4, _MOST_GRAY_LEVELS):
            classes.add(int(np.median(regions)))
        elif max(present) < step:
            classes.add(max(present))
        return Content(frozenset(classes), white, is_blurred=True, lossy=True)

    counts, flat = np.bincount(grays, minlength=white), np.bincount(grays[below == above], minlength=white)
    is_region = (flat > 0) & (4 * flat >= counts)
    if len(present) > LEVEL_STEP:  # A wide blur levels off at both ends.
        is_region[:step] = is_region[-step:] = False
    is_region[step:-step] |= ((flat >= _MOST_GRAY_LEVELS) & (10 * flat >= counts))[step:-step]
    others = ~is_region[grays]
    other_values = np.flatnonzero((counts > 0) & ~is_region)
    most_share = 0.7 if len(other_values) > _MOST_GRAY_LEVELS else 0.3
    is_blurred = (
        len(other_values) > 1
        and ((other_values >= step) & (other_values <= white - step)).any()
        and others.sum() <= most_share * plane.size
        and ((below < grays) & (grays < above))[others].mean() >= 0.3
    )
    if not is_blurred:
        thin = frozenset(other_values.tolist() if other_values.max(initial=0) >= step else ())
        return Content(present, white, False, thin_grays=thin)
    classes = {*(present & {0, white}), *np.flatnonzero(is_region).tolist()}
    if max(other_values) >= white // 2 and not is_region.any():
        classes.add(white)  # A thin line may never reach it.
    return Content(frozenset(classes), white, True)


def column_coding(contents: list[Content], ignore_id: int | None) -> str:
    """What these masks, none of them empty, say of their column. Those of one flat value are no reason to refuse it."""
    if not contents:
        return EMPTY
    if is_blurred := any(content.is_blurred for content in contents):
        contents = [content.beside_blurred_masks() for content in contents]
    classes = sorted(frozenset().union(*(content.classes for content in contents)))
    others = [content for content in contents if not content.is_black_and_white]
    has_shapes = any(len(content.classes) > 1 for content in contents)
    if any(content.lossy for content in others):
        raise SampleError("holds several gray levels as JPEG, whose compression invents ids", _UNBLUR)
    if not others and not (ignore_id and ignore_id in classes):
        return BINARY
    if not others and has_shapes:
        raise SampleError(
            f"holds no class but 0 and {ignore_id}, and ignore_id={ignore_id} would leave only the background",
            f"Pass ids={{0: 0, {ignore_id}: 1}} to Mask if it is the foreground, and else map it to {ignore_id}.",
        )
    if has_shapes and all(content.white for content in contents):
        _refuse_gray_levels(classes, is_blurred, ignore_id)
        if len(others) < len(contents) and ignore_id != 255 and all(content.classes <= {0, 1} for content in others):
            raise SampleError(
                f"holds the values {listed(classes)}, with 1 in some masks and white in others",
                "If both are the foreground, pass ids={0: 0, 1: 1, 255: 1} to Mask, and else ignore_id=255.",
            )
    return ZERO_AND_ONE if set(classes) <= {0, 1} else IDS


def _refuse_gray_levels(levels: list[int], is_blurred: bool, ignore_id: int | None) -> None:
    """Shades that were chosen to be seen are no ids."""
    if len(levels) > _MOST_GRAY_LEVELS or levels[-1] > 255 or np.diff(levels).min() < LEVEL_STEP:
        return
    ids = {level: number for number, level in enumerate(level for level in levels if level != ignore_id)}
    if ignore_id in levels:
        ids[ignore_id] = ignore_id
    remedy = f"They are blurred. {_UNBLUR}" if is_blurred else f"Pass ids={ids} to Mask."
    raise SampleError(f"holds the gray levels {listed(levels)}, which are no class ids", remedy)


def binary_threshold(values: np.ndarray, decoded: Decoded, settings: PixelSettings) -> int | None:
    """The value above which this mask is 1, if it is one of black and white. It must agree with its column."""
    coding = settings.coding
    if settings.palette and decoded.palette is not None:
        refuse_other_palette(values, decoded.palette, settings.palette)
    holds_ids = coding not in (None, EMPTY, BINARY)
    may_be_levels = coding == ZERO_AND_ONE and (top := values.max()) >= LEVEL_STEP and top != settings.ignore_id
    if holds_ids and not (decoded.lossy or may_be_levels):
        return None
    content = content_of(values, decoded)
    if content.classes <= {0} and not content.is_blurred:
        return None
    if holds_ids and (decoded.lossy or content.is_black_and_white):
        cause = "is black and white or a JPEG, but other masks of its column hold class ids"
        raise SampleError(cause, "If white is the class 1, pass Mask(threshold=0.5), and else ignore_id=255.")
    if coding == BINARY:
        content = content.beside_blurred_masks()
        if not content.is_black_and_white:
            cause = f"holds the values {listed(sorted(content.classes), 8)}, but other masks only 0 and white"
            raise SampleError(cause, "Say what each value means with Mask(ids={value: id, ...}), or mend it.")
    if column_coding([content], settings.ignore_id) == BINARY and content.white:
        return content.white // 2
    return None


def refuse_other_palette(indices: np.ndarray, palette: np.ndarray, column_palette: str) -> None:
    """Raise if a colour that this mask uses has another id in the palette of its column."""
    known = np.frombuffer(bytes.fromhex(column_palette), np.uint8).reshape(-1, 3)
    if np.array_equal(palette[: len(known), :3], known) and indices.max() < len(known):
        return
    for id_ in np.flatnonzero(np.bincount(indices.ravel())).tolist():
        ids = np.flatnonzero((known == palette[id_, :3]).all(axis=1))
        if len(ids) and id_ not in ids:
            color = tuple(palette[id_, :3].tolist())
            cause = f"has a palette that gives the colour {color} the id {id_}, but other masks give it {ids[0]}"
            raise SampleError(cause, f"If the colours stand for the classes, pass {_BY_COLOR}.")


def to_ids(values: np.ndarray, settings: PixelSettings, threshold: float | None) -> np.ndarray:
    """The class ids for the `values` of `mask_values`, by the `threshold` or the table in `settings`."""
    if threshold is not None:
        return (values > threshold).view(np.uint8)
    if settings.ids is not None:
        return _mapped(values, dict(settings.ids))
    return values


def runs_of(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value (N, C) and length of each run of equal pixels, in reading order. Masks have few."""
    numbers, channels = pixels.ravel(), pixels.shape[2]
    ends = np.append(np.flatnonzero(numbers[channels:] != numbers[:-channels]), len(numbers) - 1) // channels
    lengths = np.diff(ends, prepend=-1)  # 0 where several channels change at once
    return numbers.reshape(-1, channels)[ends[lengths > 0]], lengths[lengths > 0]


def _mapped(pixels: np.ndarray, id_of: dict[tuple[int, ...], int]) -> np.ndarray:
    values, lengths = runs_of(pixels)
    channel_weights = np.array([1 << 32, 1 << 16, 1][-values.shape[1] :])
    codes = values @ channel_weights
    known = sorted(id_of)
    known_codes = np.array(known) @ channel_weights
    found = np.searchsorted(known_codes, codes).clip(max=len(known) - 1)
    if (unknown := known_codes[found] != codes).any():
        raise SampleError(f"holds {_values_in(values[unknown])}, which Mask(ids=) does not list", "Add them.")
    ids = np.array([id_of[value] for value in known])
    ids = ids.astype(np.uint8 if ids.min() >= 0 and ids.max() <= 255 else np.int32)
    return ids[found].repeat(lengths).reshape(*pixels.shape[:2], 1)


def _values_in(pixels: np.ndarray) -> str:
    distinct = np.unique(pixels[:: max(1, len(pixels) // 250_000)], axis=0).tolist()
    if pixels.shape[1] == 1:
        return listed((value for (value,) in distinct), most=8)
    return listed(map(tuple, distinct), most=8)
