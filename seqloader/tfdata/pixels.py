"""The pixel path in TensorFlow's own operations: decode, prepare, scale. Its filters may round a level differently."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..fields import Image
from ..images import BANDS, CHANNELS, MASK, PixelSettings, png, reads_stored_ids
from ..images.color import LUMA, white_level
from ..images.preparing import divisor_and_offset
from ..images.settings import BINARY, EMPTY, IDS, LEVELS, UNIT, WHITE, ZERO_AND_ONE

USE_A_SEQUENCE = "Use TFRecordSequence(...).to_tf_dataset()"
LEVEL_STEP = 32  # The noise of JPEG is less, and so are the usual class ids.
_GRAY_PALETTE = png.chunk(b"PLTE", bytes(level for level in range(256) for _ in "RGB"))
_GRAY_LEVELS = [[level] * 3 for level in range(256)]
_BGRA_MASKS = bytes.fromhex("0000ff00 00ff0000 ff000000 000000ff")
_BMP_HEADER_BYTES = 14
# A TIFF header, which starts EXIF in any file, and then an orientation from 2 to 8. To RE2, \C is any byte.
_EXIF_TURN = (
    r"\C*(MM\0\*\C*\x01\x12\0(\x03\0{3}\x01\0|\x04\0{3}\x01\0{3})|II\*\0\C*\x12\x01[\x03\x04]\0\x01\0{3})[\x02-\x08]\C*"
)
MISREAD = "an EXIF orientation, or a transparent colour, palette, bit depth or format that TensorFlow would misread"


def decode(data: tf.Tensor, dtype: tf.DType, settings: PixelSettings) -> tf.Tensor:
    """An image file as (H, W, C) colours of `dtype`, or as the ids of a mask. A file that `is_misread` is an error."""
    data = checked(data, ~is_misread(data, dtype, settings), f"A record holds a file with {MISREAD}.")
    if settings.color_mode == MASK and settings.coding in (BINARY, EMPTY):
        return tf.cond(tf.io.is_jpeg(data), lambda: _decode_jpeg_mask(data), lambda: _decode_ids(data, dtype))
    if reads_stored_ids(settings):
        return _decode_ids(data, dtype)
    return _decode_colors(data, dtype)


def checked(value: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """`value`, after a check in the graph that all of `condition` holds."""
    message += f" {USE_A_SEQUENCE}, which reads it or names the record and the remedy."
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(condition), [message])]):
        return tf.identity(value)


def _decode_colors(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cond(
        tf.io.is_jpeg(data),
        lambda: tf.image.convert_image_dtype(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), dtype),
        lambda: tf.io.decode_image(data, dtype=dtype, expand_animations=False),
    )


def _decode_jpeg_mask(data: tf.Tensor) -> tf.Tensor:
    """A mask of black and white, without the noise around those two."""
    levels = tf.cast(tf.io.decode_jpeg(data, 1, dct_method="INTEGER_ACCURATE"), tf.int32)
    top = tf.reduce_max(levels)
    levels = checked(levels, (top == 0) | (top > 127), "A mask is a JPEG of dark gray levels.")
    return tf.where(levels < LEVEL_STEP, 0, tf.where(levels > 255 - LEVEL_STEP, 255, levels))


def _decode_ids(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    header = tf.cast(tf.io.decode_raw(tf.strings.substr(data, 24, 2), tf.uint8), tf.int32)
    is_png = _starts_with(data, png.SIGNATURE)
    has_palette = is_png & (header[1] == 3)
    data = tf.cond(has_palette, lambda: _with_gray_palette(data), lambda: data)
    values = tf.cast(_decode_colors(data, dtype), tf.int32)
    values = values[..., : tf.where(is_png & (header[1] < 4), header[1] // 2 * 2 + 1, 4)]  # tRNS hides no id.
    # Decoders stretch few bits over the whole range, which would change the ids.
    depth = tf.where(is_png & ~has_palette, header[0], 8)
    return values // (dtype.max // (2**depth - 1))


def _with_gray_palette(data: tf.Tensor) -> tf.Tensor:
    """TensorFlow always looks colours up, so give it a palette in which each index is its own colour."""
    start = _first_chunk(data, [b"PLTE"])
    before, after = tf.strings.substr(data, 0, start), tf.strings.substr(data, _next_chunk(data, start), -1)
    return tf.strings.join([before, _GRAY_PALETTE, after])


def is_misread(data: tf.Tensor, dtype: tf.DType, settings: PixelSettings) -> tf.Tensor:
    """Whether TensorFlow would give other pixels for an image file than a sequence does, and raise no error."""
    misread = tf.case(
        [
            (_starts_with(data, png.SIGNATURE), lambda: _is_misread_png(data, dtype, settings)),
            (_starts_with(data, b"BM"), lambda: _is_misread_bmp(data, settings)),
            (tf.io.is_jpeg(data), lambda: tf.constant(settings.coding in (IDS, ZERO_AND_ONE))),
        ],
        default=lambda: tf.constant(False),
    )
    if settings.exif:
        misread |= tf.strings.regex_full_match(data, _EXIF_TURN)
    return misread


def _is_misread_png(data: tf.Tensor, dtype: tf.DType, settings: PixelSettings) -> tf.Tensor:
    depth, color = _number(data, 24, tf.uint8), _number(data, 25, tf.uint8)
    misread = (depth == 16) & (dtype != tf.uint16)
    if settings.palette:
        start, known = _first_chunk(data, [b"PLTE", b"IDAT"]), bytes.fromhex(settings.palette)
        length = tf.minimum(_number(data, start, tf.int32, little_endian=False), len(known))
        misread |= (color == 3) & (tf.strings.substr(data, start + 8, length) != tf.strings.substr(known, 0, length))
    if settings.color_mode == MASK:
        return misread
    kind = tf.strings.substr(data, _first_chunk(data, [b"tRNS", b"IDAT"]) + 4, 4)
    return misread | ((kind == b"tRNS") & (color != 3))


def _is_misread_bmp(data: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """TensorFlow takes the stored bytes for gray, BGR or BGRA, whatever the header says about them."""
    bits, compression = _number(data, 28, tf.uint16), _number(data, 30, tf.int32)
    palette = tf.strings.substr(data, _BMP_HEADER_BYTES + _number(data, _BMP_HEADER_BYTES, tf.int32), 1024)
    entries = tf.reshape(tf.io.decode_raw(palette, tf.uint8, fixed_length=1024), (256, 4))
    colors = entries[:, :3]  # The fourth byte is unused.
    is_gray = (bits == 8) & (tf.reduce_all(tf.cast(colors, tf.int32) == _GRAY_LEVELS) | reads_stored_ids(settings))
    has_alpha = (compression == 3) & (tf.strings.substr(data, 54, len(_BGRA_MASKS)) == _BGRA_MASKS)
    has_unused_alpha = (bits == 32) & (settings.color_mode == MASK)
    return ~(has_alpha | ((compression == 0) & (is_gray | (bits == 24) | has_unused_alpha)))


def _starts_with(data: tf.Tensor, signature: bytes) -> tf.Tensor:
    return tf.strings.substr(data, 0, len(signature)) == signature


def _number(data: tf.Tensor, start: Any, dtype: tf.DType, little_endian: bool = True) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(tf.strings.substr(data, start, dtype.size), dtype, little_endian)[0], tf.int32)


def _next_chunk(data: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    return start + 12 + tf.maximum(_number(data, start, tf.int32, little_endian=False), 0)


def _first_chunk(data: tf.Tensor, kinds: list[bytes]) -> tf.Tensor:
    """Where the first of a PNG's chunks of these kinds starts."""
    (start,) = tf.while_loop(
        lambda start: tf.reduce_all(tf.strings.substr(data, start + 4, 4) != kinds),
        lambda start: [_next_chunk(data, start)],
        [len(png.SIGNATURE)],
    )
    return start


def gray(levels: tf.Tensor) -> tf.Tensor:
    return _static_cond(
        _channels(levels) == 1, lambda: levels, lambda: tf.reduce_sum(levels * LUMA, axis=2, keepdims=True)
    )


def prepare(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """Decoded `pixels` in the colour mode and size that `settings` ask for, as `images.prepare` gives them."""
    if settings.color_mode == BANDS:
        return resized_nearest(pixels, settings)
    if pixels.dtype.is_floating and settings.coding in (LEVELS, UNIT):
        pixels = _as_coded(pixels, settings.coding)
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
        colors = composite_on([level * white / 255 for level in settings.background or WHITE])
        if settings.background is None:
            vanishes = has_alpha & tf.reduce_all(colors > white - white / 510)
            alpha = levels[..., -1]
            colors = checked(colors, ~vanishes | (alpha == alpha[0, 0]), "A picture is white on transparency.")
        if settings.color_mode == "grayscale":
            colors = gray(colors)
        result = _resized(colors, settings) + tf.zeros(CHANNELS[settings.color_mode])
    if pixels.dtype.is_floating:
        return result
    return tf.saturate_cast(tf.floor(result + 0.5), pixels.dtype)


def _as_coded(numbers: tf.Tensor, coding: str) -> tf.Tensor:
    """Floats in a column of whole levels as uint8, and those in a column from 0 to 1 as they are."""
    levels, message = tf.cast(numbers, tf.uint8), "An array is on another scale than the others of its column."
    are_levels = tf.reduce_all(tf.cast(levels, numbers.dtype) == numbers)
    if coding == LEVELS:
        return checked(levels, are_levels, message)
    return checked(numbers, ~tf.reduce_any(numbers > tf.where(are_levels, 1.0, 4.0)), message)


def resized_nearest(values: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    if settings.size is None:
        return values
    return tf.image.resize(values, settings.size, "nearest")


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
