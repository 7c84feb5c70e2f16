"""One file as the checks see it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import cv2
import numpy as np

from ..errors import SampleError
from ..images import Decoded, PixelSettings, decode, prepare, read_image_file

_LONGEST_SIDE = 1024
_ON_WHITE = PixelSettings("rgb")
_ON_BLACK = PixelSettings("rgb", background=(0, 0, 0))


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8 RGB, shrunk if very large
    height: int
    width: int
    digest: int  # equal for equal pixels, whatever the file format
    blank: bool
    lossy: bool


def read_file(path: str | None) -> bytes:
    if not path:
        raise SampleError("holds no path", "Fill it in, or drop the row.", kind="missing")
    return read_image_file(path)


def open_picture(path: str | None) -> Picture:
    decoded = decode(read_file(path))
    pixels = _with_contrast(decoded)
    height, width = pixels.shape[:2]
    digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    digest.update(pixels.data)
    blank = np.array_equal(pixels[0, 1:], pixels[0, :-1]) and np.array_equal(pixels[1:], pixels[:-1])
    return Picture(
        pixels=shrunk(_as_bytes(pixels), _LONGEST_SIDE),
        height=height,
        width=width,
        digest=int.from_bytes(digest.digest()[:8]),
        blank=blank,
        lossy=decoded.lossy,
    )


def shrunk(pixels: np.ndarray, longest_side: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    scale = longest_side / max(height, width)
    if scale >= 1:
        return pixels
    return resized(pixels, (max(1, round(height * scale)), max(1, round(width * scale))))


def resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[:2] == size:
        return pixels
    method = cv2.INTER_LINEAR
    if size[0] < len(pixels):
        method = cv2.INTER_AREA
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=method))


def _with_contrast(decoded: Decoded) -> np.ndarray:
    """RGB, with what is transparent in black or white, whichever lets the rest stand out more."""
    on_white = prepare(decoded, _ON_WHITE)
    channels = decoded.pixels.shape[-1]
    if decoded.palette is not None:
        channels = decoded.palette.shape[-1]
    if channels in (1, 3):
        return on_white
    on_black = prepare(decoded, _ON_BLACK)
    spread_on_white, spread_on_black = (cv2.meanStdDev(pixels)[1].sum() for pixels in (on_white, on_black))
    if spread_on_black > 2 * spread_on_white:
        return on_black
    return on_white


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    # Deep pictures often use a small part of their range, which a plain cut to 8 bits would flatten.
    finite = np.nan_to_num(pixels, posinf=0, neginf=0)
    return np.asarray(cv2.normalize(finite, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U))
