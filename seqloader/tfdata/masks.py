"""Class ids in TensorFlow's own operations. A mask whose meaning they cannot settle is left to a sequence."""

from __future__ import annotations

import tensorflow as tf

from ..images import PixelSettings
from ..images.settings import BINARY, EMPTY, ZERO_AND_ONE
from .pixels import LEVEL_STEP, checked, gray, resized_nearest

_SMALLEST_REGION = 8


def prepare(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """The ids in decoded `pixels`, as `images.prepare` gives them."""
    channels = tf.shape(pixels)[2]
    alpha, values = pixels[..., -1], pixels[..., : tf.where(channels < 3, 1, 3)]
    values = checked(values, (channels % 2 == 1) | (alpha == alpha[0, 0]), "A mask has transparent pixels.")
    if settings.threshold is not None:
        values = resized_nearest(values, settings)
        return tf.cast(gray(tf.cast(values, tf.float32)) > settings.threshold, tf.uint8)
    values = checked(values[..., :1], values == values[..., :1], "A mask is painted in colours, not in ids.")
    if settings.ids is None:
        return resized_nearest(_as_coded(cast_ids(values, "int32"), settings), settings)
    matches = cast_ids(resized_nearest(values, settings), "int32") == [value for (value,), _ in settings.ids]
    matches = checked(matches, tf.reduce_any(matches, 2), "A mask holds a value that ids= does not list.")
    return tf.gather([id_ for _, id_ in settings.ids], tf.argmax(matches, 2))[..., None]


def _as_coded(values: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """The ids that `values` stand for in their column."""
    if settings.coding not in (BINARY, EMPTY, ZERO_AND_ONE):
        return values
    message = "A mask holds other values than the masks of its column that were looked at."
    top = tf.reduce_max(values)
    white = tf.where(top == 65535, top, 255)
    is_gray = (values != 0) & (values != white)
    is_binary = tf.cond(tf.reduce_any(is_gray), lambda: _is_blur(values, is_gray, white), lambda: tf.constant(True))
    whites = tf.where(white == (settings.ignore_id or 0), 0, top)
    if settings.coding == ZERO_AND_ONE:
        return checked(values, ~is_binary | (whites == 0), message)
    is_ids = (top < LEVEL_STEP) & (settings.coding == EMPTY)
    ids = tf.where(is_ids, values, tf.cast(values > white // 2, tf.int32))
    return checked(ids, is_ids | (is_binary & (whites == top)), message)


def _is_blur(values: tf.Tensor, is_gray: tf.Tensor, white: tf.Tensor) -> tf.Tensor:
    """Whether the gray values lie on edges between black and white, and fill no regions."""
    levels, count = tf.cast(values * 255 // white, tf.float32)[None], tf.math.count_nonzero
    slopes = tf.nn.max_pool2d(levels, 3, 1, "SAME") + tf.nn.max_pool2d(-levels, 3, 1, "SAME")
    is_middle = (levels >= LEVEL_STEP) & (levels <= 255 - LEVEL_STEP)
    conditions = [
        tf.reduce_all((values >= 0) & (values <= white)),
        tf.reduce_any(levels > 127) & tf.reduce_any(is_middle),
        count(is_gray & (slopes == 0)) < count(is_gray) // 4 + 1,  # A wide blur levels off at both ends.
        count(is_middle & (slopes == 0)) < _SMALLEST_REGION,
        count(is_middle & (slopes < LEVEL_STEP // 2)) <= tf.maximum(count(is_middle) // 4, _SMALLEST_REGION),
    ]
    return tf.reduce_all(conditions)


def cast_ids(ids: tf.Tensor, dtype: str) -> tf.Tensor:
    """A mask's `ids` in `dtype`, after a check in the graph that none of them changes."""
    if ids.dtype in (tf.uint8, dtype):
        return tf.cast(ids, dtype)
    cast = tf.cast(tf.cast(ids, tf.int32), dtype)
    message = f'A mask holds values that are no {dtype} ids. Pass dtype="int32", or threshold= for fractions.'
    return checked(cast, tf.cast(cast, ids.dtype) == ids, message)


def one_hot(ids: tf.Tensor, classes: int, ignore_id: int | None) -> tf.Tensor:
    """(..., 1) `ids` as float32 (..., classes), with all zeros for `ignore_id`."""
    ids = cast_ids(ids, "int32")[..., 0]
    fits = (ids >= 0) & (ids < classes)
    if ignore_id is not None:
        fits |= ids == ignore_id
        ids = tf.where(ids == ignore_id, -1, ids)
    message = f"A mask holds an id outside 0 to {classes - 1}. Raise one_hot, or pass that id as ignore_id."
    return tf.one_hot(checked(ids, fits, message), classes)
