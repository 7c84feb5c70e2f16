"""The ways in which a source may hold a picture, and how each turns back into pixels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from . import LARGE_PICTURE_BYTES, Decoded, Opened, damaged, open_cell
from .kernels.scale import copy
from .settings import PixelSettings, Size

ORIGINAL = "original"
ARRAY = "array"
JPEG = "jpeg"

Buffer = bytes | memoryview

# Higher levels cost several times the encoding time for a few percent of the size.
_ZSTD_LEVEL = 7
_LZ4_LEVEL = 3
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
_WRONG_RAW_LENGTH = "its pixels do not fill its shape"


class Encoding(NamedTuple):
    """How a value is held. Many values share one."""

    codec: str  # a key of CODECS
    settings: PixelSettings | None = None  # what is still to be applied after decoding
    shape: tuple[int, ...] | None = None  # with `dtype`, only for a codec in PIXEL_CODECS
    dtype: np.dtype | None = None


@dataclass(slots=True)
class Encoded:
    """One field of one row, as a source gives it."""

    encoding: Encoding
    data: Any  # a buffer; as ORIGINAL also a user's array or Pillow image
    original_size: Size | None = None  # of pixels that were prepared earlier, where it was recorded

    @property
    def nbytes(self) -> int:
        if isinstance(self.data, bytes):
            return len(self.data)
        return getattr(self.data, "nbytes", 0)


class Codec(ABC):
    @abstractmethod
    def open(self, value: Encoded) -> Opened:
        """A function that gives the value's pixels. Both may raise `SampleError`."""


class Original(Codec):
    """A picture as the user gave it: the bytes of a file in any format, an array or a Pillow image."""

    def open(self, value: Encoded) -> Opened:
        return open_cell(value.data, value.encoding.settings)


class Array(Codec):
    """Values that are in memory already."""

    def open(self, value: Encoded) -> Opened:
        return partial(Decoded, value.data)


class PixelCodec(Codec):
    """Prepared pixels of a known shape and dtype, as caches and shards hold them."""

    @abstractmethod
    def compress(self, pixels: np.ndarray) -> bytes: ...

    @abstractmethod
    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        """Write pictures of one size into the stack `out`, and return the number of bytes written.

        One library call for all of them is best: each call gives up the GIL, and getting it back can take longer
        than decompressing a picture.
        """

    def is_best_decoded_alone(self, value: Encoded) -> bool:
        """Whether `open` is quicker for such values than `decode_into` for many."""
        return False

    def open(self, value: Encoded) -> Opened:
        return partial(self._decode, value)

    def _decode(self, value: Encoded) -> Decoded:
        assert value.encoding.shape is not None
        out = np.empty((1, *value.encoding.shape), value.encoding.dtype)
        self.decode_into(out, [value.data])
        return Decoded(out[0, ...])

    def decode_into(self, out: np.ndarray, pictures: Sequence[Buffer]) -> None:
        """`out` is a contiguous stack with a slot for each picture."""
        try:
            length = self.decompress(pictures, out)
        except (RuntimeError, ValueError) as error:
            raise damaged(error) from None
        if length != out.nbytes:
            raise damaged(f"it holds {length:,} bytes of pixels where its shape needs {out.nbytes:,}")


class Zstd(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        return bytes(imagecodecs.zstd_encode(pixels.tobytes(), _ZSTD_LEVEL))

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        return len(imagecodecs.zstd_decode(b"".join(pictures), out=_bytes_of(out)))


class Lz4(PixelCodec):
    def compress(self, pixels: np.ndarray) -> bytes:
        data = pixels.tobytes()
        quick = imagecodecs.lz4_encode(data, _LZ4_ACCELERATION)
        # The thorough mode takes a fifth off a render, but is slow and useless on a photo.
        if len(quick) < len(data) // 3:
            return bytes(imagecodecs.lz4_encode(data, _LZ4_LEVEL, hc=True))
        return bytes(quick)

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

    def is_best_decoded_alone(self, value: Encoded) -> bool:
        return len(value.data) >= LARGE_PICTURE_BYTES

    def _decode(self, value: Encoded) -> Decoded:
        """The pixels share the value's memory, and are read-only."""
        _, _, shape, dtype = value.encoding
        assert shape is not None
        try:
            pixels = np.frombuffer(memoryview(value.data).toreadonly(), dtype).reshape(shape)
        except ValueError:
            raise damaged(_WRONG_RAW_LENGTH) from None
        return Decoded(np.require(pixels, requirements=["ALIGNED"]))

    def decompress(self, pictures: Sequence[Buffer], out: np.ndarray) -> int:
        if set(map(len, pictures)) != {out.nbytes // len(pictures)}:
            raise ValueError(_WRONG_RAW_LENGTH)
        rows = [np.frombuffer(data, np.uint8) for data in pictures]
        slots = out.reshape(len(rows), -1).view(np.uint8)
        for row, slot in zip(rows, slots, strict=True):
            copy(row, slot)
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
CODECS: dict[str, Codec] = {**PIXEL_CODECS, ORIGINAL: Original(), ARRAY: Array()}


def encode(pixels: np.ndarray, codec: str) -> Encoded:
    """Prepared pixels in one of the `PIXEL_CODECS`."""
    return Encoded(_shared_encoding(codec, pixels.shape, pixels.dtype), PIXEL_CODECS[codec].compress(pixels))


@lru_cache(64)  # A cache's entries then take less memory, and are quicker to compare.
def _shared_encoding(codec: str, shape: tuple[int, ...], dtype: np.dtype) -> Encoding:
    return Encoding(codec, None, shape, dtype)
