"""The pixel path in TensorFlow's own operations. Its filters may round a level differently."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..fields import Image
from ..images import CHANNELS, MASK, PixelSettings
from ..images.color import LUMA, white_level
from ..images.scaling import divisor_and_offset


def _channels(pixels: tf.Tensor) -> Any:
    if pixels.shape[-1]:
        return pixels.shape[-1]
    return tf.shape(pixels)[-1]


def _static_cond(condition: Any, if_so: Callable[[], tf.Tensor], if_not: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Like `tf.cond`, but a branch that static shapes rule out is never built."""
    if condition is True:
        return if_so()
    if condition is False:
        return if_not()
    return tf.cond(condition, if_so, if_not)


def prepare(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """Decoded `pixels` in the colour mode and size that `settings` ask for, as `images.prepare` gives them."""
    if settings.part:
        left, right = tf.split(pixels, 2, axis=1)
        pixels = {"left": left, "right": right}[settings.part]
    if settings.color_mode == MASK:
        return _mask(pixels, settings)
    return _image(pixels, settings)


def _mask(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    if settings.size:
        pixels = tf.image.resize(pixels, settings.size, "nearest")
    colors = pixels[..., : tf.where(tf.shape(pixels)[2] < 3, 1, 3)]
    if settings.threshold is not None:
        return tf.cast(_gray(tf.cast(colors, tf.float32)) > settings.threshold, tf.uint8)
    tf.debugging.Assert(tf.reduce_all(colors == colors[..., :1]), ["A mask is painted in colours, not in ids."])
    return colors[..., :1]


def _gray(levels: tf.Tensor) -> tf.Tensor:
    return _static_cond(
        _channels(levels) == 1, lambda: levels, lambda: tf.reduce_sum(levels * LUMA, axis=2, keepdims=True)
    )


def _image(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    white = white_level(np.dtype(pixels.dtype.as_numpy_dtype))
    levels = tf.cast(pixels, tf.float32)
    has_alpha = _channels(levels) % 2 == 0

    def composite_on(background: list[float]) -> tf.Tensor:
        alpha = levels[..., -1:] / white
        return _static_cond(has_alpha, lambda: levels[..., :-1] * alpha + (1 - alpha) * background, lambda: levels)

    if settings.color_mode == "rgba":
        alpha = _static_cond(has_alpha, lambda: levels[..., -1:], lambda: tf.ones_like(levels[..., :1]) * white)
        alpha = _resized(alpha, settings)
        colors = _resized(composite_on([0.0] * 3), settings) * tf.math.divide_no_nan(white, alpha)
        result = tf.concat([colors + tf.zeros(3), alpha], axis=2)
    else:
        assert not isinstance(settings.background, str)
        colors = composite_on([level * white / 255 for level in settings.background])
        if settings.color_mode == "grayscale":
            colors = _gray(colors)
        result = _resized(colors, settings) + tf.zeros(CHANNELS[settings.color_mode])
    if pixels.dtype.is_floating:
        return result
    return tf.saturate_cast(tf.floor(result + 0.5), pixels.dtype)


def _resized(levels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    size, levels = settings.size, tf.ensure_shape(levels, [None] * 3)
    if size is None:
        return levels
    if settings.resize not in ("auto", "fast"):
        return tf.image.resize(levels, size, settings.resize, antialias=True)
    return tf.cond(
        tf.reduce_all(tf.shape(levels)[:2] % size == 0),
        lambda: tf.image.resize(levels, size, "area"),
        lambda: tf.image.resize(levels, size, "bilinear", antialias=True),
    )


def cast_ids(ids: tf.Tensor, dtype: str) -> tf.Tensor:
    """A mask's `ids` in `dtype`, after a check in the graph that none of them changes."""
    if ids.dtype == tf.uint8:
        return tf.cast(ids, dtype)
    whole = tf.cast(ids, tf.int32)
    cast = tf.cast(whole, dtype)
    fits = tf.reduce_all(tf.cast(cast, ids.dtype) == ids)
    message = f'A mask holds values that are no {dtype} ids. Pass dtype="int32", or threshold= for fractions.'
    with tf.control_dependencies([tf.debugging.Assert(fits, [message])]):
        return tf.identity(cast)


def one_hot(ids: tf.Tensor, classes: int, ignore_id: int | None) -> tf.Tensor:
    """(..., 1) `ids` as float32 (..., classes), with all zeros for `ignore_id`."""
    ids = cast_ids(ids, "int32")[..., 0]
    fits = (ids >= 0) & (ids < classes)
    if ignore_id is not None:
        fits |= ids == ignore_id
        ids = tf.where(ids == ignore_id, -1, ids)
    message = f"A mask holds an id outside 0 to {classes - 1}. Raise one_hot, or pass that id as ignore_id."
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), [message])]):
        return tf.one_hot(ids, classes)


def scale(pixels: tf.Tensor, field: Image) -> tf.Tensor:
    """`pixels` in the field's dtype and range, scaled by bit depth."""
    if field.dtype != "float32":
        return tf.image.convert_image_dtype(pixels, field.dtype)
    white = white_level(np.dtype(pixels.dtype.as_numpy_dtype))
    divisor, offset = divisor_and_offset(white, field.value_range, field.mean, field.std)
    scaled = tf.cast(pixels, tf.float32) / divisor
    if offset.any():
        scaled += offset
    return scaled
