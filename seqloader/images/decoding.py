"""From a cell to the pixels that it stores. A file is known by its content, whatever it is called."""

from contextlib import suppress
from typing import Any

from PIL import Image

from .. import storage
from ..errors import SampleError
from ..manifest import Lookup, has_image_suffix
from . import jpeg, other_formats, png
from .decoded import EXPORT_AGAIN, MAX_FILE_BYTES, Decoded, too_large
from .pillow import decode_pillow_image, decode_with_pillow
from .settings import PixelSettings

_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    "PNG": png.SIGNATURE,
    "JPEG": jpeg.SIGNATURE,
    "GIF": (b"GIF87a", b"GIF89a"),
    "NumPy": other_formats.NPY_SIGNATURE,
    "OpenEXR": other_formats.EXR_SIGNATURE,
    "TIFF": other_formats.TIFF_SIGNATURES,
    "JPEG 2000": other_formats.JPEG2000_SIGNATURES,
}
_DECODERS = {
    "NumPy": other_formats.decode_npy,
    "OpenEXR": other_formats.decode_exr,
    "TIFF": other_formats.decode_tiff,
    "JPEG 2000": other_formats.decode_jpeg2000,
}


def decode(cell: Any, settings: PixelSettings | None = None) -> Decoded:
    """The pixels of a path, of encoded bytes, of a Pillow image or of an array. The cell is never changed.

    With `settings`, the result may be fit for those alone, as `resize="fast"` decodes no more than it needs.
    """
    if isinstance(cell, str):
        cell = read_image_file(cell)
    if not isinstance(cell, (bytes, memoryview)):
        if isinstance(cell, Image.Image):
            return decode_pillow_image(cell)
        return other_formats.decode_array(cell)
    if not cell:
        raise SampleError("is empty", EXPORT_AGAIN, kind="truncated")
    if len(cell) > MAX_FILE_BYTES:
        raise too_large(f"has {len(cell):,} bytes, past the limit of {MAX_FILE_BYTES:,}")
    cell = bytes(cell)
    if cell.startswith(png.SIGNATURE):
        return png.decode_png(cell)
    if cell.startswith(jpeg.SIGNATURE):
        return jpeg.decode_jpeg(cell, settings)
    if other_formats.NETPBM_SIGNATURE.match(cell):
        return other_formats.decode_netpbm(cell)
    return _DECODERS.get(image_format(cell) or "", decode_with_pillow)(cell)


def image_format(data: bytes) -> str | None:
    """The common image format that the bytes announce, if any."""
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return "WebP"
    if data.startswith(b"BM") and int.from_bytes(data[2:6], "little") == len(data):
        return "BMP"
    for name, signature in _SIGNATURES.items():
        if data.startswith(signature):
            return name
    return None


def read_image_file(path: str, last_archive: storage.LastArchive | None = None) -> bytes:
    """The bytes of the file at `path`, or a `SampleError` if it is missing or too large."""
    try:
        return storage.read_bytes(path, MAX_FILE_BYTES, last_archive)
    except FileNotFoundError:
        raise missing_file(path) from None
    except storage.NameTooLongError:
        raise name_too_long(path) from None
    except storage.TooLargeError as error:
        raise too_large(str(error)).at(path=path) from None


def missing_file(path: str) -> SampleError:
    """The error for a `path` that does not exist. It suggests the file's suffix, if only that is lacking."""
    remedy = "Restore it, or load the manifest with root= if the folder has moved."
    with suppress(OSError, ValueError):
        if not has_image_suffix(path) and (alike := Lookup().matches(path)):
            remedy = f"Write {alike[0]} in its place."
    return SampleError("does not exist", remedy, kind="missing", path=path)


def name_too_long(path: str) -> SampleError:
    """The error for a `path` that no file can have. It shows only the start of it."""
    cause = f"has a name that is too long for a file ({len(path):,} characters in all)"
    remedy = "Check that this text is a path and not data, or shorten it."
    return SampleError(cause, remedy, kind="missing", path=f"{path[:100]}...")


def describe_cell(cell: Any) -> str:
    """The subject of a message about it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return "the encoded picture"
    if isinstance(cell, Image.Image):
        return "the Pillow image"
    return "the array"
