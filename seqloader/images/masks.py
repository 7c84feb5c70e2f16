"""From a decoded picture to class ids."""

from __future__ import annotations

import numpy as np

from ..errors import SampleError, listed
from .color import has_alpha, to_gray
from .decoded import Decoded
from .settings import MASK, PixelSettings

_ID_RANGE = np.iinfo(np.int32)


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
        pixels = decoded.palette[:, :3].take(pixels[..., 0], axis=0)
    if has_alpha(pixels):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() != alpha.max() and (pixels == pixels[0, 0]).all():
            raise SampleError("has its mask only in the alpha channel", "Save that channel as a gray image.")
    if _by_color(settings):
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    if settings.threshold is not None:  # It applies to the gray that a viewer shows, however that is stored.
        return to_gray(np.ascontiguousarray(pixels))
    if pixels.shape[2] == 3:
        red, green, blue = np.moveaxis(pixels, 2, 0)
        if not (np.array_equal(red, green) and np.array_equal(red, blue)):
            remedy = "Map them to class ids with Mask(ids={(red, green, blue): id, ...})."
            if decoded.lossy:
                remedy = "JPEG has blurred them, so pass Mask(threshold=) for two classes, or export it as PNG."
            raise SampleError(f"is painted in the colours {_values_in(pixels.reshape(-1, 3))}", remedy)
        return pixels[..., :1]
    if decoded.gray_step > 1:
        return pixels // decoded.gray_step
    return pixels


def to_ids(values: np.ndarray, settings: PixelSettings) -> np.ndarray:
    """The class ids for the `values` of `mask_values`, by the threshold or the table in `settings`."""
    if settings.threshold is not None:
        return (values > settings.threshold).view(np.uint8)
    if settings.ids is not None:
        return _mapped(values, dict(settings.ids))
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


def _mapped(values: np.ndarray, id_of: dict[tuple[int, ...], int]) -> np.ndarray:
    channel_weights = np.array([1 << 32, 1 << 16, 1][-values.shape[2] :])
    codes = values @ channel_weights
    known = sorted(id_of)
    known_codes = np.array(known) @ channel_weights
    found = np.searchsorted(known_codes, codes).clip(max=len(known) - 1)
    if (unknown := known_codes[found] != codes).any():
        raise SampleError(f"holds {_values_in(values[unknown])}, which Mask(ids=) does not list", "Add them.")
    ids = np.array([id_of[value] for value in known])
    if ids.min() >= 0 and ids.max() <= 255:
        ids = ids.astype(np.uint8)
    else:
        ids = ids.astype(np.int32)
    return ids[found][..., None]


def _values_in(pixels: np.ndarray) -> str:
    distinct = np.unique(pixels[:: max(1, len(pixels) // 250_000)], axis=0).tolist()
    if pixels.shape[1] == 1:
        return listed((value for (value,) in distinct), most=8)
    return listed(map(tuple, distinct), most=8)
