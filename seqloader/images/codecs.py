"""The ways in which a picture may be held, from files to packed pixels, and how each turns back into pixels.

A file is known by its content, whatever it is called.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from PIL import Image

from .. import storage
from ..errors import SampleError
from ..manifest import Lookup, has_image_suffix
from . import jpeg, other_formats, png
from .decoded import EXPORT_AGAIN, MAX_FILE_BYTES, Decoded, damaged, too_large
from .kernels.scale import copy_rows
from .pillow import decode_pillow_image, decode_with_pillow
from .preparing import prepare, visible_size
from .resizing import fitting_array, placement
from .settings import PixelSettings, Size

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
ORIGINAL = "original"  # as the user gave it: the bytes of a file in any format, an array or a Pillow image
ARRAY = "array"  # values that are in memory already
JPEG = "jpeg"

Buffer = bytes | memoryview

# Higher levels cost several times the encoding time for a few percent of the size.
_ZSTD_LEVEL = 7
_LZ4_ACCELERATION = 4  # Against 1, a photo takes 7% more space and a quarter less time to decompress.
_JPEG_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500
# The header of an LZ4 frame of independent blocks, by the largest block that it may hold.
_LZ4_FRAME_HEADERS = {
    64 << 10: b"\x04\x22\x4d\x18\x60\x40\x82",
    256 << 10: b"\x04\x22\x4d\x18\x60\x50\xfb",
    1 << 20: b"\x04\x22\x4d\x18\x60\x60\x51",
    4 << 20: b"\x04\x22\x4d\x18\x60\x70\x73",
}
_LZ4_FRAME_END = bytes(4)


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


class Encoding(NamedTuple):
    """How a value is held. Many values share one."""

    codec: str  # ORIGINAL, ARRAY or a key of PIXEL_CODECS
    settings: PixelSettings | None = None  # what is still to be applied after decoding
    shape: tuple[int, ...] | None = None  # with `dtype`, only for a codec in PIXEL_CODECS
    dtype: np.dtype | None = None
    is_padded: bool = False  # whether the pixels have the border of fit="pad"


@dataclass(slots=True)
class Encoded:
    """One field of one row, as a source gives it. Its methods may raise `SampleError`."""

    encoding: Encoding
    data: Any  # a buffer; as ORIGINAL also a user's array or Pillow image
    original_size: Size | None = None  # upright and before any resizing; known after decoding, unless shards lack it

    @property
    def nbytes(self) -> int:
        if isinstance(self.data, bytes):
            return len(self.data)
        return getattr(self.data, "nbytes", 0)

    def decode(self, out: np.ndarray | None = None) -> np.ndarray:
        """The prepared pixels, in `out` if they fit it."""
        if self.encoding.settings is not None:
            return self.prepare(self.as_stored(), out)
        if self.encoding.codec == ARRAY:
            return np.asarray(self.data)
        return unpack([self], None if out is None else out[None])[0, ...]

    def as_stored(self) -> Decoded:
        """The picture before the settings are applied, and without any border."""
        if self.encoding.codec == ORIGINAL:
            return decode(self.data, self.encoding.settings)
        pixels = Encoded(self.encoding._replace(settings=None), self.data).decode()
        if self.encoding.is_padded and self.original_size:
            top, left, height, width = placement(self.original_size, pixels.shape[:2])
            pixels = pixels[top : top + height, left : left + width]
        return Decoded(pixels, is_array=self.encoding.codec == ARRAY)

    def prepare(self, decoded: Decoded, out: np.ndarray | None = None) -> np.ndarray:
        """The second half of `decode`, for what `as_stored` has given."""
        settings = self.encoding.settings
        assert settings is not None
        self.original_size = self.original_size or visible_size(decoded, settings)
        return prepare(decoded, settings, out)


def are_packed_alike(values: Sequence[Encoded]) -> bool:
    """Whether they are finished pixels of one codec, shape and dtype, which `unpack` takes together."""
    first = values[0].encoding
    is_packed = first.codec in PIXEL_CODECS and first.settings is None
    return is_packed and [value.encoding for value in values].count(first) == len(values)


def unpack(values: Sequence[Encoded], out: np.ndarray | None) -> np.ndarray:
    """A stack of the pixels of values that are packed alike. It is `out`, if they fit it."""
    codec, _, shape, dtype, _ = values[0].encoding
    assert shape is not None
    stack = fitting_array(out, (len(values), *shape), dtype)
    try:
        length = PIXEL_CODECS[codec].decompress([value.data for value in values], stack)
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None
    if length != stack.nbytes:
        raise damaged(f"it holds {length:,} bytes of pixels where its shape needs {stack.nbytes:,}")
    return stack


class PixelCodec(ABC):
    """Prepared pixels of a known shape and dtype, as caches and shards hold them."""

    @abstractmethod
    def compress(self, pixels: np.ndarray) -> bytes: ...

    @abstractmethod
    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        """Write pictures of one size into the stack `out`, and return the number of bytes written.

        One library call for all of them is best: each call gives up the GIL, and getting it back can take longer
        than decompressing a picture.
        """


class Zstd(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.zstd_encode(pixels.tobytes(), _ZSTD_LEVEL))

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        return len(imagecodecs.zstd_decode(b"".join(pictures), out=_bytes_of(out)))


class Lz4(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.lz4_encode(pixels.tobytes(), _LZ4_ACCELERATION))

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        largest = max(out.nbytes // len(pictures), *map(len, pictures))
        headers = [header for limit, header in _LZ4_FRAME_HEADERS.items() if limit >= largest]
        if len(pictures) == 1 or not headers:
            return sum(len(imagecodecs.lz4_decode(data, out=part)) for data, part in _with_parts(pictures, out))
        frame: list[Buffer] = [headers[0]]
        for block in pictures:
            frame += len(block).to_bytes(4, "little"), block
        return len(imagecodecs.lz4f_decode(b"".join([*frame, _LZ4_FRAME_END]), out=_bytes_of(out)))


class Raw(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return pixels.tobytes()

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        if set(map(len, pictures)) != {out.nbytes // len(pictures)}:
            raise ValueError("its pixels do not fill its shape")
        copy_rows([np.frombuffer(data, np.uint8) for data in pictures], out.reshape(len(out), -1).view(np.uint8))
        return out.nbytes


class Jpeg(PixelCodec):
    """The one codec that loses detail. It takes only what `can_hold` allows."""

    @staticmethod
    def can_hold(pixels: np.ndarray) -> bool:
        return pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3) and max(pixels.shape) <= _LONGEST_JPEG_SIDE

    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.jpeg8_encode(pixels, _JPEG_QUALITY, optimize=True))

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        for data, slot in zip(pictures, out, strict=True):
            imagecodecs.jpeg8_decode(data, out=slot)
        return out.nbytes


def _bytes_of(stack: np.ndarray) -> memoryview:
    return stack.reshape(-1).view(np.uint8).data


def _with_parts(pictures: Sequence[Buffer], out: np.ndarray) -> list[tuple[Buffer, memoryview]]:
    whole, each = _bytes_of(out), out.nbytes // len(pictures)
    return [(data, whole[number * each : (number + 1) * each]) for number, data in enumerate(pictures)]


PIXEL_CODECS: dict[str, PixelCodec] = {"zstd": Zstd(), "lz4": Lz4(), "raw": Raw(), JPEG: Jpeg()}


def encode(pixels: np.ndarray, codec: str) -> Encoded:
    """Prepared pixels in one of the `PIXEL_CODECS`."""
    return Encoded(_shared_encoding(codec, pixels.shape, pixels.dtype), PIXEL_CODECS[codec].compress(pixels))


@lru_cache(64)  # A cache's entries then take less memory, and are quicker to compare.
def _shared_encoding(codec: str, shape: tuple[int, ...], dtype: np.dtype) -> Encoding:
    return Encoding(codec, None, shape, dtype)
