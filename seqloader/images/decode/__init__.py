"""From a path to bytes, and from bytes to the pixels that they store."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ... import storage
from ...errors import SampleError
from ...manifest import Lookup, has_image_suffix
from . import exr, jpeg, jpeg2000, netpbm, npy, png, tiff
from .arrays import decode_array
from .decoded import EXPORT_AGAIN, MAX_FILE_BYTES, Decoded, Opened
from .pillow import decode_pillow_image, decode_with_pillow

__all__ = [
    "decode",
    "decode_array",
    "decode_pillow_image",
    "image_format",
    "missing_file",
    "name_too_long",
    "open_image",
    "read_image_file",
]

_SIGNATURES = {
    png.SIGNATURE: "PNG",
    jpeg.SIGNATURE: "JPEG",
    b"GIF87a": "GIF",
    b"GIF89a": "GIF",
    npy.SIGNATURE: "NumPy",
    exr.SIGNATURE: "OpenEXR",
    **dict.fromkeys(tiff.SIGNATURES, "TIFF"),
    **dict.fromkeys(jpeg2000.SIGNATURES, "JPEG 2000"),
}


def image_format(data: bytes) -> str | None:
    """The common image format that the bytes announce, if any."""
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return "WebP"
    if data.startswith(b"BM") and int.from_bytes(data[2:6], "little") == len(data):
        return "BMP"
    for signature, name in _SIGNATURES.items():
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
        raise SampleError(str(error), "Shrink or tile it.", kind="too_large", path=path) from None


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


def decode(data: bytes) -> Decoded:
    """Decode by content, whatever the file is called."""
    return open_image(data)()


def open_image(data: bytes, choose_scale: jpeg.ChooseScale | None = None) -> Opened:
    """The part of `decode` that touches no pixels. `choose_scale` may have a JPEG decoded at a reduced size."""
    if not data:
        raise SampleError("is empty", EXPORT_AGAIN, kind="truncated")
    if data.startswith(png.SIGNATURE):
        return png.open_png(data)
    return partial(_decode_with_library, data, choose_scale)


def _decode_with_library(data: bytes, choose_scale: jpeg.ChooseScale | None) -> Decoded:
    if data.startswith(jpeg.SIGNATURE):
        decoded = jpeg.decode_jpeg(data, choose_scale)
        if decoded is not None:
            return decoded
    if data.startswith(tiff.SIGNATURES):
        return tiff.decode_tiff(data)
    if data.startswith(npy.SIGNATURE):
        return npy.decode_npy(data)
    if data.startswith(exr.SIGNATURE):
        return exr.decode_exr(data)
    if data.startswith(jpeg2000.SIGNATURES):
        return jpeg2000.decode_jpeg2000(data)
    if netpbm.SIGNATURE.match(data):
        return netpbm.decode_netpbm(data)
    return decode_with_pillow(data)
