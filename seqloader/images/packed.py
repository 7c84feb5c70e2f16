"""Pixels kept losslessly compressed, as caches and shards hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import imagecodecs
import numpy as np

from .decoded import damaged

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


class PackedPixels(NamedTuple):
    codec: str
    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype


Pixels = np.ndarray | PackedPixels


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
    unpack_into(out, [pixels])
    return out[0, ...]


def unpack_into(out: np.ndarray, pictures: Sequence[PackedPixels]) -> None:
    """Decompress pictures of one codec, shape and dtype straight into a contiguous stack of them.

    It is one call for all of them, because each call gives up the GIL, and getting it back can take longer than
    decompressing a picture.
    """
    codec, target = pictures[0].codec, out.reshape(-1).view(np.uint8).data
    each = out.nbytes // len(pictures)
    try:
        if codec == "zstd":
            length = len(imagecodecs.zstd_decode(b"".join([picture.data for picture in pictures]), out=target))
        elif codec == "lz4" and len(pictures) > 1 and (frame := _lz4_frame(pictures, each)):
            length = len(imagecodecs.lz4f_decode(frame, out=target))
        else:
            places = (target[start : start + each] for start in range(0, out.nbytes, each))
            length = sum(map(_unpack_one, pictures, places))
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None
    if length != out.nbytes:
        raise damaged(f"it holds {length:,} bytes of pixels where its shape needs {out.nbytes:,}")


def _unpack_one(picture: PackedPixels, target: memoryview) -> int:
    if picture.codec == "lz4":
        return len(imagecodecs.lz4_decode(picture.data, out=target))
    target[:] = picture.data
    return len(target)


def _lz4_frame(pictures: Sequence[PackedPixels], unpacked_bytes: int) -> bytes | None:
    """The blocks as one frame, unless they are too large for that."""
    largest = max(unpacked_bytes, *(len(picture.data) for picture in pictures))
    parts = [header for limit, header in _LZ4_FRAME_HEADERS.items() if limit >= largest][:1]
    if not parts:
        return None
    for picture in pictures:
        parts += len(picture.data).to_bytes(4, "little"), picture.data
    return b"".join([*parts, bytes(4)])
