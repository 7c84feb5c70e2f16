"""The ways in which a source may hold a picture, and how each turns back into pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from .decoded import Decoded, damaged
from .decoding import decode
from .kernels.scale import copy
from .preparing import prepare, visible_size
from .resizing import fitting_array
from .settings import PixelSettings, Size

ORIGINAL = "original"  # as the user gave it: the bytes of a file in any format, an array or a Pillow image
ARRAY = "array"  # values that are in memory already
JPEG = "jpeg"

Buffer = bytes | memoryview

# Higher levels cost several times the encoding time for a few percent of the size.
_ZSTD_LEVEL = 7
_LZ4_LEVEL = 3
_LZ4_ACCELERATION = 4  # Against 1, a photo takes 7% more space and a quarter less time to decompress.
_JPEG_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500


class Encoding(NamedTuple):
    """How a value is held. Many values share one."""

    codec: str  # ORIGINAL, ARRAY or a key of PIXEL_CODECS
    settings: PixelSettings | None = None  # what is still to be applied after decoding
    shape: tuple[int, ...] | None = None  # with `dtype`, only for a codec in PIXEL_CODECS
    dtype: np.dtype | None = None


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
        """The prepared pixels, in `out` if they fit it. They are read-only if they share the value's memory."""
        codec, settings, shape, dtype = self.encoding
        if settings is not None:
            return self.prepare(self.as_stored(), out)
        if codec == ARRAY:
            return np.asarray(self.data)
        assert shape is not None
        try:
            return PIXEL_CODECS[codec].decompress(self.data, shape, dtype, out)
        except (RuntimeError, ValueError) as error:
            raise damaged(error) from None

    def as_stored(self) -> Decoded:
        """The picture before the settings are applied."""
        if self.encoding.codec == ORIGINAL:
            return decode(self.data, self.encoding.settings)
        return Decoded(Encoded(self.encoding._replace(settings=None), self.data).decode())

    def prepare(self, decoded: Decoded, out: np.ndarray | None = None) -> np.ndarray:
        """The second half of `decode`, for what `as_stored` has given."""
        settings = self.encoding.settings
        assert settings is not None
        self.original_size = visible_size(decoded, settings)
        return prepare(decoded, settings, out)


class PixelCodec(ABC):
    """Prepared pixels of a known shape and dtype, as caches and shards hold them."""

    @abstractmethod
    def compress(self, pixels: np.ndarray) -> bytes: ...

    @abstractmethod
    def decompress(self, data: Buffer, shape: tuple[int, ...], dtype: Any, out: np.ndarray | None) -> np.ndarray:
        """The pixels, in `out` if they fit it. Damaged data raises a `RuntimeError` or a `ValueError`."""


class Zstd(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.zstd_encode(pixels.tobytes(), _ZSTD_LEVEL))

    def decompress(self, data: Buffer, shape: tuple[int, ...], dtype: Any, out: np.ndarray | None) -> np.ndarray:
        return _filled_by(imagecodecs.zstd_decode, data, fitting_array(out, shape, dtype))


class Lz4(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        data = pixels.tobytes()
        quick = imagecodecs.lz4_encode(data, _LZ4_ACCELERATION)
        # The thorough mode takes a fifth off a render, but is slow and useless on a photo.
        if len(quick) < len(data) // 3:
            return bytes(imagecodecs.lz4_encode(data, _LZ4_LEVEL, hc=True))
        return bytes(quick)

    def decompress(self, data: Buffer, shape: tuple[int, ...], dtype: Any, out: np.ndarray | None) -> np.ndarray:
        return _filled_by(imagecodecs.lz4_decode, data, fitting_array(out, shape, dtype))


class Raw(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return pixels.tobytes()

    def decompress(self, data: Buffer, shape: tuple[int, ...], dtype: Any, out: np.ndarray | None) -> np.ndarray:
        if out is not None and out.shape == shape and out.dtype == dtype and out.nbytes == len(data):
            copy(np.frombuffer(data, np.uint8), np.frombuffer(out, np.uint8))
            return out
        pixels = np.frombuffer(data, dtype).reshape(shape)
        if not pixels.flags.aligned:
            return pixels.copy()
        return pixels


class Jpeg(PixelCodec):
    """The one codec that loses detail. It takes only what `can_hold` allows."""

    @staticmethod
    def can_hold(pixels: np.ndarray) -> bool:
        return pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3) and max(pixels.shape) <= _LONGEST_JPEG_SIDE

    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.jpeg8_encode(pixels, _JPEG_QUALITY, optimize=True))

    def decompress(self, data: Buffer, shape: tuple[int, ...], dtype: Any, out: np.ndarray | None) -> np.ndarray:
        out = fitting_array(out, shape, dtype)
        imagecodecs.jpeg8_decode(data, out=out)
        return out


def _filled_by(decompress: Any, data: Buffer, out: np.ndarray) -> np.ndarray:
    length = len(decompress(data, out=out.data.cast("B")))
    if length != out.nbytes:
        raise ValueError(f"it holds {length:,} bytes of pixels where its shape needs {out.nbytes:,}")
    return out


PIXEL_CODECS: dict[str, PixelCodec] = {"zstd": Zstd(), "lz4": Lz4(), "raw": Raw(), JPEG: Jpeg()}


def encode(pixels: np.ndarray, codec: str) -> Encoded:
    """Prepared pixels in one of the `PIXEL_CODECS`."""
    return Encoded(_shared_encoding(codec, pixels.shape, pixels.dtype), PIXEL_CODECS[codec].compress(pixels))


@lru_cache(64)  # A cache's entries then take less memory, and are quicker to compare.
def _shared_encoding(codec: str, shape: tuple[int, ...], dtype: np.dtype) -> Encoding:
    return Encoding(codec, None, shape, dtype)
