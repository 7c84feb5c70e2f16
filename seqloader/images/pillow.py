"""Pillow's images, the formats that have no faster decoder, and what to say of a file that none reads."""

import io
import os
import re
import threading
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from .. import storage
from ..errors import SampleError
from .decoded import (
    MAX_PIXELS,
    Decoded,
    check_claim,
    check_dimensions,
    errors_as_damage,
    exif_orientation,
    oriented,
    several_pages,
    too_large,
)

# A fixed list, because some of Pillow's other plug-ins start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000", "TGA")
_UNDO_ORIENTATION = {6: 8, 8: 6}
# An image reads its file on first use, which two threads must not do at once. Its id picks its lock.
_LOADING = [threading.Lock() for _ in range(61)]

_CONVERT = "Convert it to PNG."
_CONVERT_VALUES = "Save its values as TIFF or .npy, or give the field a read= function that returns them."
_UNSUPPORTED = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the picture itself", "Fetch it with `git lfs pull`."),
    (rb"(\.\./)*/?(\.git/)?annex/objects/", "a git-annex pointer", "Fetch it with `git annex get`."),
    (rb"\0\x05\x16\x07", "macOS's AppleDouble companion of a file", "Name the file without the ._ prefix."),
    (rb".{4}ftypavi[fs]", "an AVIF file that this Pillow cannot read", "Upgrade Pillow, or convert it to PNG."),
    (rb".{4}ftyp(he[iv].|m[is]f1)", "a HEIC (HEIF) file", _CONVERT),
    (rb".{4}ftyp|\x1a\x45\xdf\xa3|RIFF.{4}AVI ", "a video", "Save each frame as a PNG file."),
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "a JPEG XL file", _CONVERT),
    (rb"8BPS", "a Photoshop (PSD) file", _CONVERT),
    (rb"%PDF", "a PDF document", _CONVERT),
    (rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml.*)?<svg", "an SVG drawing", _CONVERT),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)", "an HTML page", "Download the picture itself."),
    (rb".{128}DICM", "a DICOM file", _CONVERT_VALUES),
    (rb".{344}n[+i]1\0|.{4}n\+2\0", "a NIfTI volume", _CONVERT_VALUES),
    (rb"\x89HDF", "an HDF5 file", _CONVERT_VALUES),
    (rb"MATLAB ", "a MATLAB file", _CONVERT_VALUES),
    (rb"SIMPLE  =", "a FITS file", _CONVERT_VALUES),
    (rb"#\?(RADIANCE|RGBE)", "a Radiance HDR file", _CONVERT_VALUES),
    (rb"PF\s", "a colour PFM file", _CONVERT_VALUES),
    (
        rb'[^{]{0,8}\{.*"(shapes|imagePath|imageData)"\s*:',
        "a LabelMe annotation, not a picture",
        'Draw its shapes with read=, as the recipe "LabelMe" in docs/recipes.md does.',
    ),
    (
        rb'[^{]{0,8}\{.*"(images|annotations|licenses|categories)"\s*:',
        "a file of COCO annotations, not a picture",
        'Read it with the recipe "COCO" in docs/recipes.md.',
    ),
    (rb"PK\x03\x04", "a zip or .npz archive", "Name a picture inside it, as in archive.zip/picture.png."),
    (rb"\x1f\x8b", "compressed with gzip", "Unpack it."),
)


class _StrictStream(io.BytesIO):
    """Raises at its end, where Pillow would go on in silence if any code has set `LOAD_TRUNCATED_IMAGES`."""

    expects_more = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self.expects_more and size and not data:
            raise OSError("truncated")
        return data


def decode_with_pillow(data: bytes) -> Decoded:
    stream = _StrictStream(data)
    with errors_as_damage(data), _opened(stream, data) as image:
        check_claim(data, image.height, image.width)
        if image.format == "BMP" and image.mode in ("1", "L") and (decoded := _misread_gray_bmp(data, image.mode)):
            return decoded
        # The further frames of a camera's JPEG are previews and depth maps.
        if image.format != "MPO" and (pages := getattr(image, "n_frames", 1)) > 1:
            raise several_pages(pages)
        stream.expects_more = image.format != "JPEG2000"  # Its decoder always reads to the end.
        return _with_metadata(image)


def _opened(stream: io.BytesIO, data: bytes) -> Image.Image:
    Image.init()
    try:
        return Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError:
        raise too_large(f"has too many pixels, past the limit of {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        for pattern, kind, remedy in _UNSUPPORTED:
            if re.match(pattern, data[:1024], re.DOTALL):
                raise SampleError(f"is {kind}", remedy) from None
        remedy = "Save it as PNG, JPEG, TIFF, BMP or WebP."
        raise SampleError(f"is not a readable image: it starts with {data[:16]!r}", remedy) from None


def _misread_gray_bmp(data: bytes, mode: str) -> Decoded | None:
    """Pillow drops a gray palette, and then goes by the number of its colours for the bits of a pixel.

    Where that is wrong, the first colour, which is black, is tinted while Pillow decodes the file.
    """
    header_bytes = int.from_bytes(data[14:18], "little")
    bits = data[24] if header_bytes == 12 else data[28]
    if (mode, bits) in (("1", 1), ("L", 8)):
        return None
    palette_start = 14 + header_bytes
    decoded = decode_with_pillow(data[:palette_start] + b"\1" + data[palette_start + 1 :])
    assert decoded.palette is not None
    decoded.palette = decoded.palette.copy()
    decoded.palette[0] = 0
    return decoded


def decode_pillow_image(image: Image.Image) -> Decoded:
    """The picture in a user's Pillow `image`, which is left as it is."""
    check_dimensions(image.height, image.width)
    if 0 in image.size:
        raise SampleError("is a Pillow image without pixels", "Replace it.")
    try:
        with _LOADING[id(image) % len(_LOADING)]:
            image = _apart_from_its_file(image)
            image.load()
        return _with_metadata(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many types on bad bytes.
        remedy = "Give its path instead, or call its load() before its file is closed."
        raise SampleError(f"is a Pillow image that cannot be read ({error!r})", remedy) from None


def _apart_from_its_file(image: Image.Image) -> Image.Image:
    """An image that has yet to read its file gives way to a twin, since forks share their position in an open file."""
    file: Any = getattr(image, "fp", None)
    if not getattr(image, "tile", None) or not isinstance(getattr(file, "raw", file), io.FileIO):
        return image
    data = storage.read_at(file, 0, os.fstat(file.fileno()).st_size)
    twin = Image.open(io.BytesIO(data), formats=[image.format or ""])
    twin.seek(image.tell())
    twin.info.update(image.info)
    if (twin.size, twin.mode) != (image.size, image.mode):  # The user has asked for a draft.
        twin.draft(image.mode, image.size)
    return twin


def _with_metadata(image: Image.Image) -> Decoded:
    decoded = _pixels(image)
    if image.format == "PPM" and image.mode == "I":
        decoded.pixels = decoded.pixels.astype(np.uint16)
    decoded.orientation = exif_orientation(image.info.get("exif") or b"")
    decoded.lossy = image.format in ("JPEG", "MPO")
    return decoded


def decode_tiff_with_pillow(data: bytes, page: int, orientation: int) -> Decoded:
    """A `page` of a TIFF file's `data` in a colour space such as YCbCr or Lab, not yet turned by its `orientation`."""
    try:
        with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
            image.seek(page)
            decoded = _pixels(image)
    except UnidentifiedImageError:
        raise SampleError("is a TIFF in a colour space that seqloader does not read", "Export it as RGB.") from None
    # Pillow has turned the picture already, and the caller may not want it turned.
    decoded.pixels = oriented(decoded.pixels, _UNDO_ORIENTATION.get(orientation, orientation))
    return decoded


def _pixels(image: Image.Image) -> Decoded:
    image.load()
    color_mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode == "P":
        swatches = image.crop((0, 0, 256, 1))
        swatches.frombytes(bytes(range(256)))
        palette = np.asarray(swatches.convert(color_mode))[0]
        return Decoded(np.asarray(image)[..., None], palette)
    if image.mode == "1":
        return Decoded(np.asarray(image.convert("L"))[..., None], gray_step=255)
    if image.mode == "La" or (image.mode == "L" and image.has_transparency_data):
        image = image.convert("LA")
    elif image.mode not in ("L", "LA", color_mode, "I", "F") and not image.mode.startswith("I;16"):
        image = image.convert(color_mode)
    pixels = np.asarray(image)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return Decoded(pixels.reshape(image.height, image.width, -1))
