"""Pixels kept losslessly compressed, as caches and shards hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import imagecodecs
import numpy as np

from .decode.decoded import damaged

PIXEL_CODECS = ("zstd", "lz4", "raw")

# Higher levels cost several times the encoding time for a few percent of the size.
_ZSTD_LEVEL = 7
_LZ4_LEVEL = 3
# The header of an LZ4 frame of independent blocks, by the largest block that it may hold.
_LZ4_FRAME_HEADERS = {
    64 << 10: b"\x04\x22\x4d\x18\x60\x40\x82",
    256 << 10: b"\x04\x22\x4d\x18\x60\x50\xfb",
    1 << 20: b"\x04\x22\x4d\x18\x60\x60\x51",
    4 << 20: b"\x04\x22\x4d\x18\x60\x70\x73",
}

Buffer = bytes | memoryview


class PackedPixels(NamedTuple):
    codec: str
    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype


class PackedStack(NamedTuple):
    """Several pictures of one codec, shape and dtype."""

    codec: str
    pictures: Sequence[Buffer]
    shape: tuple[int, ...]
    dtype: np.dtype


Pixels = np.ndarray | PackedPixels


def stack(pictures: Sequence[PackedPixels]) -> PackedStack | None:
    """The pictures together, if they are packed alike."""
    codecs, data, shapes, dtypes = zip(*pictures, strict=True)
    alike = all(values.count(values[0]) == len(values) for values in (codecs, shapes, dtypes))
    return PackedStack(codecs[0], data, shapes[0], dtypes[0]) if alike else None


def pack(pixels: np.ndarray, codec: str) -> PackedPixels:
    data = pixels.tobytes()
    if codec == "zstd":
        data = imagecodecs.zstd_encode(data, _ZSTD_LEVEL)
    elif codec == "lz4":
        quick = imagecodecs.lz4_encode(data)
        # The thorough mode takes a fifth off a render, but is slow and useless on a photo.
        data = imagecodecs.lz4_encode(data, _LZ4_LEVEL, hc=True) if len(quick) < len(data) // 3 else quick
    return PackedPixels(codec, bytes(data), pixels.shape, pixels.dtype)


def unpack(pixels: Pixels) -> np.ndarray:
    if isinstance(pixels, np.ndarray):
        return pixels
    out = np.empty((1, *pixels.shape), pixels.dtype)
    unpack_into(out, pixels.codec, [pixels.data])
    return out[0, ...]


def unpack_into(out: np.ndarray, codec: str, pictures: Sequence[Buffer]) -> None:
    """Decompress pictures straight into a contiguous stack of them.

    It is one call for all of them, because each call gives up the GIL, and getting it back can take longer than
    decompressing a picture.
    """
    target, each = out.reshape(-1).view(np.uint8).data, out.nbytes // len(pictures)
    try:
        if codec == "zstd":
            length = len(imagecodecs.zstd_decode(b"".join(pictures), out=target))
        elif codec == "lz4" and len(pictures) > 1 and (frame := _lz4_frame(pictures, each)):
            length = len(imagecodecs.lz4f_decode(frame, out=target))
        else:
            places = (target[start : start + each] for start in range(0, out.nbytes, each))
            length = sum(_unpack_one(place, codec, data) for place, data in zip(places, pictures, strict=True))
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None
    if length != out.nbytes:
        raise damaged(f"it holds {length:,} bytes of pixels where its shape needs {out.nbytes:,}")


def _unpack_one(target: memoryview, codec: str, data: Buffer) -> int:
    if codec == "lz4":
        return len(imagecodecs.lz4_decode(data, out=target))
    target[:] = data
    return len(target)


def _lz4_frame(blocks: Sequence[Buffer], unpacked_bytes: int) -> bytes | None:
    """The blocks as one frame, unless they are too large for that."""
    largest = max(unpacked_bytes, *map(len, blocks))
    header = next((header for limit, header in _LZ4_FRAME_HEADERS.items() if limit >= largest), None)
    if header is None:
        return None
    parts: list[Buffer] = [header]
    for block in blocks:
        parts += len(block).to_bytes(4, "little"), block
    return b"".join([*parts, bytes(4)])
