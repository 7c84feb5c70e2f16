"""Between gray, RGB and RGBA, in the stored bit depth."""

from functools import cache

import cv2
import numpy as np

from .kernels.scale import WEIGHT_BITS, blend_rows
from .settings import Background, Color

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_LUMA_AS_IN_PILLOW = np.array([[19595, 38470, 7471]], np.int32) << WEIGHT_BITS - 16
_OPENCV_DTYPES = np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32)


@cache
def white_level(dtype: np.dtype) -> float:
    """The value of white in `dtype`: the largest one if it is unsigned, and else 1."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" else 1.0


def from_float(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` in `dtype`, rounded and clipped if that is unsigned."""
    if dtype.kind == "u":
        values = np.rint(values).clip(0, white_level(dtype))
    return values.astype(dtype)


def planes_of(pixels: np.ndarray) -> np.ndarray:
    """(H, W, C) `pixels` as a contiguous (C, H, W), on which NumPy is many times as fast."""
    planes = np.empty((pixels.shape[2], *pixels.shape[:2]), pixels.dtype)
    if pixels.shape[2] <= 4 and pixels.dtype in _OPENCV_DTYPES:
        cv2.split(pixels, list(planes))
    else:
        planes[:] = np.moveaxis(pixels, 2, 0)
    return planes


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours as (H, W, C), and the alpha as (H, W)."""
    if pixels.shape[2] == 4 and pixels.dtype in _OPENCV_DTYPES:
        *colors, alpha = planes_of(pixels)
        return cv2.merge(colors), alpha
    return pixels[..., :-1], pixels[..., -1]


def palette_colors(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """The colours of (H, W, 1) `indices`."""
    if indices.dtype != np.uint8 or palette.shape not in ((256, 3), (256, 4)):
        return palette.take(indices[..., 0], axis=0)
    return cv2.LUT(cv2.merge([indices] * palette.shape[1]), palette[None])


def is_gray(colors: np.ndarray) -> bool:
    """Whether the channels of every pixel are equal."""
    first, *others = planes_of(colors)
    return all(np.array_equal(first, other, equal_nan=colors.dtype.kind == "f") for other in others)


def to_gray(pixels: np.ndarray) -> np.ndarray:
    """Gray or RGB `pixels` as (H, W, 1)."""
    if pixels.shape[2] == 1:
        return pixels
    if pixels.dtype == np.uint8:
        gray = blend_rows(planes_of(pixels).reshape(3, -1), np.arange(3)[None], _LUMA_AS_IN_PILLOW)
        return gray.reshape(*pixels.shape[:2], 1)
    return from_float(pixels @ LUMA, pixels.dtype)[..., None]


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Gray or RGB `pixels` as (H, W, 3)."""
    if pixels.shape[2] == 3:
        return pixels
    return cv2.merge([pixels] * 3)  # cvtColor would wake its threads, which takes longer than the work.


def to_rgba(pixels: np.ndarray) -> np.ndarray:
    """`pixels` as (H, W, 4), opaque if they have no alpha."""
    if pixels.shape[2] == 4:
        return pixels
    if pixels.shape[2] == 2:
        return pixels[..., [0, 0, 0, 1]]
    return cv2.cvtColor(to_rgb(pixels), cv2.COLOR_RGB2RGBA)


@cache
def background_pixel(background: Background, channels: int, dtype: np.dtype) -> np.ndarray:
    """What fills the space around a picture: the background, or transparency where there is an alpha."""
    if isinstance(background, str):
        return np.full(channels, float(background), dtype)
    levels = np.array([[background]], np.uint8)
    if channels == 1:
        levels = to_gray(levels)[0, 0]
    else:
        levels = np.append(levels, 0)[:channels]
    return from_float(levels * (white_level(dtype) / 255), dtype)


def composite(pixels: np.ndarray, background: Color, premultiplied: bool = False) -> np.ndarray:
    """A picture with alpha as a viewer shows it on `background`. Float colours may be `premultiplied` by it."""
    gray = pixels.shape[2] == 2 and len(set(background)) == 1
    if not gray:
        pixels = to_rgba(pixels)
    colors, alpha = split_alpha(pixels)
    white = white_level(pixels.dtype)
    if alpha.min() == alpha.max() == white:
        return colors
    behind = background_pixel(background, colors.shape[2], pixels.dtype)
    canvas = np.tile(np.tile(behind, alpha.shape[1]), (len(alpha), 1)).reshape(colors.shape)
    alpha = cv2.merge([alpha] * colors.shape[2]).reshape(colors.shape)
    if pixels.dtype.kind == "f":
        return (colors if premultiplied else colors * alpha) + canvas * (1 - alpha)
    # OpenCV's differences stop at 0, so one of these two is 0 and the result is rounded only once.
    lighter = cv2.multiply(cv2.subtract(colors, canvas), alpha, scale=1 / white).reshape(colors.shape)
    darker = cv2.multiply(cv2.subtract(canvas, colors), alpha, scale=1 / white).reshape(colors.shape)
    return canvas + lighter - darker
