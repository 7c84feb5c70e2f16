"""Image files in TensorFlow's own decoders, and the kinds of file that those misread."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ..images import MASK, PixelSettings, jpeg, png, reads_stored_ids

_GRAY_PALETTE = png.chunk(b"PLTE", bytes(level for level in range(256) for _ in "RGB"))
_GRAY_LEVELS = [[level] * 3 for level in range(256)]
_BGRA_MASKS = bytes.fromhex("0000ff00 00ff0000 ff000000 000000ff")
_BMP_HEADER_BYTES = 14
_USE_THE_SEQUENCE = "TensorFlow's own operations misread that. Use TFRecordSequence(...).to_tf_dataset()."


def is_misread(data: tf.Tensor, deep: bool, settings: PixelSettings) -> tf.Tensor:
    """Whether TensorFlow would give other pixels for an image file than a sequence does, and raise no error.

    Args:
        data: The file's bytes.
        deep: Whether it is decoded to uint16 rather than uint8.
        settings: What the picture is for.
    """
    return tf.case(
        [
            (_starts_with(data, png.SIGNATURE), lambda: _is_misread_png(data, deep, settings)),
            (_starts_with(data, b"BM"), lambda: _is_misread_bmp(data, settings)),
        ],
        default=lambda: tf.constant(False),
    )


def require_readable(data: tf.Tensor, deep: bool, settings: PixelSettings) -> tf.Tensor:
    """`data`, after a check in the graph that it is not misread. The arguments are those of `is_misread`."""
    message = f"A record holds a PNG with a transparent colour or more bits, or an unusual BMP. {_USE_THE_SEQUENCE}"
    with tf.control_dependencies([tf.debugging.Assert(~is_misread(data, deep, settings), [message])]):
        return tf.identity(data)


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


def _is_misread_png(data: tf.Tensor, deep: bool, settings: PixelSettings) -> tf.Tensor:
    depth, color = _number(data, 24, tf.uint8), _number(data, 25, tf.uint8)
    misread = (depth == 16) & (not deep)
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


def decode(data: tf.Tensor, deep: bool, as_ids: bool) -> tf.Tensor:
    """An image file as (H, W, C) pixels.

    Args:
        data: The file's bytes.
        deep: Whether to decode to uint16 rather than uint8.
        as_ids: Whether to give the stored numbers of a mask rather than colours.
    """
    dtype = tf.uint8
    if deep:
        dtype = tf.uint16
    if as_ids:
        return _decode_ids(data, dtype)
    return tf.cond(
        _starts_with(data, jpeg.SIGNATURE),
        lambda: tf.image.convert_image_dtype(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), dtype),
        lambda: tf.io.decode_image(data, dtype=dtype, expand_animations=False),
    )


def _decode_ids(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    header = tf.cast(tf.io.decode_raw(tf.strings.substr(data, 24, 2), tf.uint8), tf.int32)
    is_png = _starts_with(data, png.SIGNATURE)
    has_palette = is_png & (header[1] == 3)
    data = tf.cond(has_palette, lambda: _with_gray_palette(data), lambda: data)
    values = tf.cast(decode(data, dtype == tf.uint16, as_ids=False), tf.int32)
    # Decoders stretch few bits over the whole range, which would change the ids.
    depth = tf.where(is_png & ~has_palette, header[0], 8)
    return values // (dtype.max // (2**depth - 1))


def _with_gray_palette(data: tf.Tensor) -> tf.Tensor:
    """TensorFlow always looks colours up, so give it a palette in which each index is its own colour."""
    start = _first_chunk(data, [b"PLTE"])
    before, after = tf.strings.substr(data, 0, start), tf.strings.substr(data, _next_chunk(data, start), -1)
    return tf.strings.join([before, _GRAY_PALETTE, after])
