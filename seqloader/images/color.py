"""Between gray, RGB and RGBA, in the stored bit depth."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np
from PIL import Image

from .settings import Background, Color

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@cache
def white_level(dtype: np.dtype) -> float:
    """The value of white in `dtype`: the largest one if it is unsigned, and else 1."""
    if dtype.kind == "u":
        return float(np.iinfo(dtype).max)
    return 1.0


def from_float(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` in `dtype`, rounded and clipped if that is unsigned."""
    if dtype.kind == "u":
        values = np.rint(values).clip(0, white_level(dtype))
    return values.astype(dtype)


def has_alpha(pixels: np.ndarray) -> bool:
    """Whether the last channel of (H, W, C) `pixels` is an alpha."""
    return pixels.shape[2] in (2, 4)


def to_gray(pixels: np.ndarray) -> np.ndarray:
    """Gray or RGB `pixels` as (H, W, 1)."""
    if pixels.shape[2] == 1:
        return pixels
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return from_float(pixels @ LUMA, pixels.dtype)[..., None]


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Gray or RGB `pixels` as (H, W, 3)."""
    if pixels.shape[2] == 3:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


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
    if pixels.dtype == np.uint8:
        front = Image.fromarray(pixels)
        if gray:
            canvas = Image.new("L", front.size, background[0])
        else:
            canvas = Image.new("RGB", front.size, background)
        canvas.paste(front, mask=front)
        return np.asarray(canvas).reshape(*pixels.shape[:2], -1)
    alpha = pixels[..., -1:] / np.float32(white_level(pixels.dtype))
    behind = background_pixel(background, pixels.shape[2] - 1, pixels.dtype)
    colors = pixels[..., :-1]
    if not premultiplied:
        colors = colors * alpha
    return from_float(colors + behind * (1 - alpha), pixels.dtype)
