"""The pixel path in TensorFlow's own operations: decode, prepare, scale. Its filters may round a level differently."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from ..errors import ConfigError
from ..fields import Image, Mask, Picture
from ..images import BANDS, CHANNELS, MASK, PixelSettings, png, reads_stored_ids
from ..images.color import LUMA, white_level
from ..images.masks import LEVEL_STEP
from ..images.preparing import FAR_ABOVE_WHITE, divisor_and_offset
from ..images.settings import BINARY, EMPTY, IDS, LEVELS, UNIT, WHITE, ZERO_AND_ONE, OnlyGray

USE_A_SEQUENCE = "Use TFRecordSequence(...).to_tf_dataset()"
_SMALLEST_REGION = 8
_GRAY_PALETTE = png.chunk(b"PLTE", bytes(level for level in range(256) for _ in "RGB"))
_GRAY_LEVELS = [[level] * 3 for level in range(256)]
_BGRA_MASKS = bytes.fromhex("0000ff00 00ff0000 ff000000 000000ff")
_BMP_HEADER_BYTES = 14
# A TIFF header, which starts EXIF in any file, and then an orientation from 2 to 8. To RE2, \C is any byte.
_EXIF_TURN = (
    r"\C*(MM\0\*\C*\x01\x12\0(\x03\0{3}\x01\0|\x04\0{3}\x01\0{3})|II\*\0\C*\x12\x01[\x03\x04]\0\x01\0{3})[\x02-\x08]\C*"
)
MISREAD = "an EXIF orientation, or a transparent colour, palette, bit depth or format that TensorFlow would misread"


def refuse(what: str) -> NoReturn:
    raise ConfigError(f"TensorFlow's own operations cannot {what}. {USE_A_SEQUENCE}.")


def checked(value: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    """`value`, after a check in the graph that all of `condition` holds."""
    message += f" {USE_A_SEQUENCE}, which reads it or names the record and the remedy."
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(condition), [message])]):
        return tf.identity(value)


def decode(data: tf.Tensor, dtype: tf.DType, settings: PixelSettings) -> tf.Tensor:
    """An image file as (H, W, C) colours of `dtype`, or as the ids of a mask. A file that `is_misread` is an error."""
    data = checked(data, ~is_misread(data, dtype, settings), f"A record holds a file with {MISREAD}.")
    if settings.color_mode == MASK and settings.coding in (BINARY, EMPTY):
        return tf.cond(tf.io.is_jpeg(data), lambda: _decode_jpeg_mask(data), lambda: _decode_ids(data, dtype))
    if reads_stored_ids(settings):
        return _decode_ids(data, dtype)
    return _decode_colors(data, dtype)


def decode_jpeg(data: tf.Tensor, channels: int = 0) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE")


def _decode_colors(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cond(
        tf.io.is_jpeg(data),
        lambda: tf.image.convert_image_dtype(decode_jpeg(data), dtype),
        lambda: tf.io.decode_image(data, dtype=dtype, expand_animations=False),
    )


def _decode_jpeg_mask(data: tf.Tensor) -> tf.Tensor:
    """A mask of black and white, without the noise around those two."""
    levels = tf.cast(decode_jpeg(data, 1), tf.int32)
    top = tf.reduce_max(levels)
    levels = checked(levels, (top == 0) | (top > 127), "A mask is a JPEG of dark gray levels.")
    return tf.where(levels < LEVEL_STEP, 0, tf.where(levels > 255 - LEVEL_STEP, 255, levels))


def _decode_ids(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    is_png, bits, color = _starts_with(data, png.SIGNATURE), _number(data, 24, tf.uint8), _number(data, 25, tf.uint8)
    has_palette = is_png & (color == 3)
    data = tf.cond(has_palette, lambda: _with_gray_palette(data), lambda: data)
    values = tf.cast(_decode_colors(data, dtype), tf.int32)
    values = values[..., : tf.where(is_png & (color < 4), color // 2 * 2 + 1, 4)]  # tRNS hides no id.
    # Decoders stretch few bits over the whole range, which would change the ids.
    return values // (dtype.max // (2 ** tf.where(is_png & ~has_palette, bits, 8) - 1))


def _with_gray_palette(data: tf.Tensor) -> tf.Tensor:
    """TensorFlow always looks colours up, so give it a palette in which each index is its own colour."""
    start = _first_chunk(data, [b"PLTE"])
    before, after = tf.strings.substr(data, 0, start), tf.strings.substr(data, _next_chunk(data, start), -1)
    return tf.strings.join([before, _GRAY_PALETTE, after])


def is_misread(data: tf.Tensor, dtype: tf.DType, settings: PixelSettings) -> tf.Tensor:
    """Whether TensorFlow would give other pixels for an image file than a sequence does, or none."""
    misread = tf.case(
        [
            (_starts_with(data, png.SIGNATURE), lambda: _is_misread_png(data, dtype, settings)),
            (_starts_with(data, b"BM"), lambda: _is_misread_bmp(data, settings)),
            (tf.io.is_jpeg(data), lambda: tf.constant(settings.coding in (IDS, ZERO_AND_ONE))),
        ],
        default=lambda: ~_starts_with(data, b"RIFF"),  # as WebP does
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


def _gray(levels: tf.Tensor) -> tf.Tensor:
    return _cond(_channels(levels) == 1, lambda: levels, lambda: tf.reduce_sum(levels * LUMA, axis=2, keepdims=True))


def prepare(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """Decoded `pixels` in the colour mode and size that `settings` ask for, as `images.prepare` gives them."""
    if settings.color_mode == BANDS:
        return _resized_nearest(pixels, settings)
    if pixels.dtype.is_floating and settings.coding in (LEVELS, UNIT):
        pixels = _as_coded(pixels, settings.coding)
    white = white_level(np.dtype(pixels.dtype.as_numpy_dtype))
    levels = tf.cast(pixels, tf.float32)
    has_alpha = _channels(levels) % 2 == 0

    def composite_on(background: list[float]) -> tf.Tensor:
        alpha = levels[..., -1:] / white
        return _cond(has_alpha, lambda: levels[..., :-1] * alpha + (1 - alpha) * background, lambda: levels)

    if settings.color_mode == "rgba":
        alpha = _cond(has_alpha, lambda: levels[..., -1:], lambda: tf.ones_like(levels[..., :1]) * white)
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
        if isinstance(settings, OnlyGray):
            colors = checked(colors, colors == colors[..., :1], "A picture is in colour, but its column is gray.")
        if settings.color_mode == "grayscale":
            colors = _gray(colors)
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
    return checked(numbers, ~tf.reduce_any(numbers > tf.where(are_levels, 1.0, float(FAR_ABOVE_WHITE))), message)


def prepare_mask(pixels: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    """The ids in decoded `pixels`, as `images.prepare` gives them."""
    channels = tf.shape(pixels)[2]
    alpha, values = pixels[..., -1], pixels[..., : tf.where(channels < 3, 1, 3)]
    values = checked(values, (channels % 2 == 1) | (alpha == alpha[0, 0]), "A mask has transparent pixels.")
    if settings.threshold is not None:
        values = _resized_nearest(values, settings)
        return tf.cast(_gray(tf.cast(values, tf.float32)) > settings.threshold, tf.uint8)
    values = checked(values[..., :1], values == values[..., :1], "A mask is painted in colours, not in ids.")
    if settings.ids is None:
        return _resized_nearest(_as_coded_ids(_cast_ids(values, "int32"), settings), settings)
    matches = _cast_ids(_resized_nearest(values, settings), "int32") == [value for (value,), _ in settings.ids]
    matches = checked(matches, tf.reduce_any(matches, 2), "A mask holds a value that ids= does not list.")
    return tf.gather([id_ for _, id_ in settings.ids], tf.argmax(matches, 2))[..., None]


def _as_coded_ids(values: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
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
        classes = tf.where(values == (settings.ignore_id or 0), 0, values)
        are_levels = tf.reduce_any(classes > 0) & tf.reduce_all((classes == 0) | (classes >= LEVEL_STEP))
        return checked(values, (~is_binary | (whites == 0)) & ~are_levels, message)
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


def _cast_ids(ids: tf.Tensor, dtype: str) -> tf.Tensor:
    """A mask's `ids` in `dtype`, after a check in the graph that none of them changes."""
    if ids.dtype in (tf.uint8, dtype):
        return tf.cast(ids, dtype)
    cast = tf.cast(tf.cast(ids, tf.int32), dtype)
    message = f'A mask holds values that are no {dtype} ids. Pass dtype="int32", or threshold= for fractions.'
    return checked(cast, tf.cast(cast, ids.dtype) == ids, message)


def _resized_nearest(values: tf.Tensor, settings: PixelSettings) -> tf.Tensor:
    return tf.image.resize(values, settings.size, "nearest") if settings.size else values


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
    return pixels.shape[-1] or tf.shape(pixels)[-1]


def _cond(condition: Any, if_so: Callable[[], tf.Tensor], if_not: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Like `tf.cond`, but a branch that static shapes rule out is never built."""
    if isinstance(condition, bool):
        return if_so() if condition else if_not()
    return tf.cond(condition, if_so, if_not)


def scale(pixels: tf.Tensor, field: Picture) -> tf.Tensor:
    """A batch of prepared `pixels` in the field's dtype and range."""
    if isinstance(field, Mask):
        return _one_hot(pixels, field.one_hot, field.ignore_id) if field.one_hot else _cast_ids(pixels, field.dtype)
    assert isinstance(field, Image)
    if field.dtype != "float32":
        return tf.image.convert_image_dtype(pixels, field.dtype)
    white = white_level(np.dtype(pixels.dtype.as_numpy_dtype))
    divisor, offset = divisor_and_offset(white, field.value_range, field.mean, field.std)
    scaled = tf.cast(pixels, tf.float32) / divisor
    return scaled + offset if offset.any() else scaled


def _one_hot(ids: tf.Tensor, classes: int, ignore_id: int | None) -> tf.Tensor:
    """(..., 1) `ids` as float32 (..., classes), with all zeros for `ignore_id`."""
    ids = _cast_ids(ids, "int32")[..., 0]
    fits = (ids >= 0) & (ids < classes)
    if ignore_id is not None:
        fits |= ids == ignore_id
        ids = tf.where(ids == ignore_id, -1, ids)
    message = f"A mask holds an id outside 0 to {classes - 1}. Raise one_hot, or pass that id as ignore_id."
    return tf.one_hot(checked(ids, fits, message), classes)
