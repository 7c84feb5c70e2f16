"""Every format that has no faster decoder."""

from __future__ import annotations

import io
import threading
from functools import cache

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from ...errors import SampleError
from .decoded import (
    Decoded,
    check_dimensions,
    cut_off,
    damaged,
    exif_orientation,
    oriented,
    several_pages,
    too_many_pixels,
)

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
_ORIENTATION, _BITS_PER_SAMPLE, _PLANAR = 274, 258, 284
_UNDO_ORIENTATION = {6: 8, 8: 6}
# An image reads its file on first use, which two threads must not do at once. Its id picks its lock.
_LOADING = [threading.Lock() for _ in range(61)]


@cache
def _available_formats() -> list[str]:
    # A fixed list, because some of Pillow's other plug-ins start outside programs.
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def decode_with_pillow(data: bytes) -> Decoded:
    """The picture in a file's `data`, or a `SampleError` that says what is wrong with it."""
    try:
        with Image.open(io.BytesIO(data), formats=_available_formats()) as image:
            check_dimensions(image.height, image.width)
            # The further frames of a camera's JPEG are previews and depth maps.
            if image.format != "MPO" and (pages := getattr(image, "n_frames", 1)) > 1:
                raise several_pages(pages)
            if image.format == "TIFF":
                return _tiff(image, data)
            return _other(image)
    except (SampleError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise too_many_pixels("too many pixels") from None
    except UnidentifiedImageError:
        remedy = "Save it as PNG, JPEG, TIFF, BMP or WebP."
        raise SampleError(f"is not a readable image: it starts with {data[:16]!r}", remedy) from None
    except Exception as error:  # Pillow's plug-ins raise many types on bad bytes.
        if "truncated" in str(error).lower():
            raise cut_off(data) from None
        raise damaged(error) from None


def decode_pillow_image(image: Image.Image) -> Decoded:
    """The picture in a user's Pillow `image`, which is left as it is."""
    check_dimensions(image.height, image.width)
    if 0 in image.size:
        raise SampleError("is a Pillow image without pixels", "Replace it.")
    try:
        with _LOADING[id(image) % len(_LOADING)]:
            image.load()
        return _other(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many types on bad bytes.
        remedy = "Give its path instead, or call its load() before its file is closed."
        raise SampleError(f"is a Pillow image that cannot be read ({error!r})", remedy) from None


def _other(image: Image.Image) -> Decoded:
    decoded = _pixels(image)
    if image.format == "PPM" and image.mode == "I":
        decoded.pixels = decoded.pixels.astype(np.uint16)
    decoded.orientation = exif_orientation(image.info.get("exif") or b"")
    decoded.lossy = image.format in ("JPEG", "MPO")
    return decoded


def _tiff(image: Image.Image, data: bytes) -> Decoded:
    tags = dict(image.getexif())
    orientation = 1
    if tags.get(_ORIENTATION) in range(1, 9):
        orientation = tags[_ORIENTATION]
    if image.mode in ("RGB", "RGBA") and np.max(tags.get(_BITS_PER_SAMPLE, 8)) == 16:
        pixels = imagecodecs.tiff_decode(data)  # Pillow would keep only 8 of the 16 bits.
        if tags.get(_PLANAR) == 2:
            pixels = np.moveaxis(pixels, 0, 2)
        return Decoded(np.ascontiguousarray(pixels[..., : len(image.mode)]), orientation=orientation)
    decoded = _pixels(image)
    # Pillow has turned the picture already, and the caller may not want it turned.
    decoded.pixels = oriented(decoded.pixels, _UNDO_ORIENTATION.get(orientation, orientation))
    decoded.orientation = orientation
    return decoded


def _color_mode(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "RGBA"
    return "RGB"


def _pixels(image: Image.Image) -> Decoded:
    image.load()
    if image.mode == "P":
        swatches = image.crop((0, 0, 256, 1))
        swatches.frombytes(bytes(range(256)))
        palette = np.asarray(swatches.convert(_color_mode(image)))[0]
        return Decoded(np.asarray(image)[..., None], palette)
    if image.mode == "1":
        return Decoded(np.asarray(image.convert("L"))[..., None], gray_step=255)
    if image.mode == "La" or (image.mode == "L" and image.has_transparency_data):
        image = image.convert("LA")
    elif image.mode == "RGB" and image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "I", "F") and not image.mode.startswith("I;16"):
        image = image.convert(_color_mode(image))
    pixels = np.asarray(image)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return Decoded(pixels.reshape(image.height, image.width, -1))
