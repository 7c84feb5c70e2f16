"""Pixels kept losslessly compressed, as caches and shards hold them."""

from __future__ import annotations

from typing import NamedTuple

import imagecodecs
import numpy as np

from .decoded import damaged

PIXEL_CODECS = ("zstd", "lz4", "raw")

# Higher levels cost several times the encoding time for a few percent of the size.
_ZSTD_LEVEL = 7
_LZ4_LEVEL = 3


class PackedPixels(NamedTuple):
    codec: str
    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype

    def unpack_into(self, out: np.ndarray) -> None:
        """Decompress straight into `out`, which is contiguous and has this shape and dtype."""
        target = out.reshape(-1).data.cast("B")
        try:
            if self.codec == "raw":
                target[:] = self.data
                return
            decompress = imagecodecs.zstd_decode if self.codec == "zstd" else imagecodecs.lz4_decode
            length = len(decompress(self.data, out=target))
        except (RuntimeError, ValueError) as error:
            raise damaged(error) from None
        if length != out.nbytes:
            raise damaged(f"it holds {length:,} bytes of pixels where its shape needs {out.nbytes:,}")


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
    out = np.empty(pixels.shape, pixels.dtype)
    pixels.unpack_into(out)
    return out
