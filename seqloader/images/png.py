"""PNG, through Wuffs where it is installed and libpng otherwise.

The chunks are read here, and the decoder gets only a header and the pixel stream. So both decoders give the
same pixels and the same errors, and neither sees text, colour profiles or a palette.
"""

from __future__ import annotations

import struct
import threading
import zlib
from typing import Any

import imagecodecs
import numpy as np

from .decoded import Decoded, check_dimensions, cut_off, damaged, exif_orientation, several_pages
from .pillow import decode_with_pillow

try:
    import pywuffs
    import pywuffs.aux
except ImportError:
    pywuffs = None

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_GRAY, _RGB, _PALETTE, _RGBA = 0, 2, 3, 6
_WUFFS_FORMATS = {_GRAY: "Y", _RGB: "RGB", _RGBA: "RGBA_NONPREMUL"}
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_wuffs_decoders = threading.local()


def decoder_name() -> str:
    return "libpng" if pywuffs is None else "Wuffs"


def chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def decode_png(data: bytes) -> Decoded:
    chunks, stream = _read_chunks(data)
    header = chunks.get(b"IHDR", b"")
    if len(header) != 13 or not stream:
        raise damaged("its header or its pixels are missing")
    width, height, depth, color = struct.unpack_from(">IIBB", header)
    check_dimensions(height, width)
    if (frames := int.from_bytes(chunks.get(b"acTL", b"")[:4])) > 1:
        raise several_pages(frames)

    stream_color = _GRAY if color == _PALETTE else color
    bare = b"".join([SIGNATURE, chunk(b"IHDR", header[:9] + bytes([stream_color]) + header[10:]), *stream, _END])
    pixels = _decode_bare(bare, depth, stream_color, interlaced=header[12] != 0).reshape(height, width, -1)

    step = 255 // (2**depth - 1) if depth < 8 else 1
    orientation = exif_orientation(chunks[b"eXIf"]) if b"eXIf" in chunks else 1
    transparency = chunks.get(b"tRNS", b"")
    if color == _PALETTE:
        palette = _palette(chunks.get(b"PLTE", b""), transparency)
        return Decoded(pixels // step if step > 1 else pixels, palette, orientation=orientation)
    if color in (_GRAY, _RGB) and len(transparency) == 2 * pixels.shape[2]:
        opaque = (pixels != np.frombuffer(transparency, ">u2") * step).any(axis=2, keepdims=True)
        pixels = np.concatenate([pixels, opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max], axis=2)
    return Decoded(pixels, gray_step=step, orientation=orientation)


def _read_chunks(data: bytes) -> tuple[dict[bytes, bytes], list[memoryview]]:
    """The content of the small chunks that matter, and the pixel chunks whole."""
    chunks: dict[bytes, bytes] = {}
    stream: list[memoryview] = []
    view, start = memoryview(data), len(SIGNATURE)
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if kind == b"IEND":
            return chunks, stream
        if end > len(data):
            break
        if kind in _NEEDED_CHUNKS and zlib.crc32(view[start + 4 : end - 4]) != int.from_bytes(view[end - 4 : end]):
            raise damaged(f"wrong checksum in its {kind.decode()} chunk at byte {start:,}")
        if kind == b"IDAT":
            stream.append(view[start:end])
        elif kind in _NEEDED_CHUNKS or kind in (b"eXIf", b"acTL"):
            chunks[kind] = data[start + 8 : end - 4]
        start = end
    raise cut_off(data)


def _decode_bare(png: bytes, depth: int, color: int, interlaced: bool) -> np.ndarray:
    if pywuffs is not None and depth == 8 and color in _WUFFS_FORMATS:
        result = _wuffs_decoder(_WUFFS_FORMATS[color]).decode(png)
        if not result.error_message:
            return np.asarray(result.pixbuf)
    if interlaced and depth < 16:  # imagecodecs logs a warning for each interlaced file.
        return decode_with_pillow(png).pixels
    try:
        return np.asarray(imagecodecs.png_decode(png))
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None


def _wuffs_decoder(pixel_format: str) -> Any:
    decoders = vars(_wuffs_decoders)
    if pixel_format not in decoders:
        config = pywuffs.aux.ImageDecoderConfig()
        config.pixel_format = getattr(pywuffs.PixelFormat, pixel_format)
        config.enabled_decoders = [pywuffs.ImageDecoderType.PNG]
        decoders[pixel_format] = pywuffs.aux.ImageDecoder(config)
    return decoders[pixel_format]


def _palette(colors: bytes, alphas: bytes) -> np.ndarray:
    if not colors:
        raise damaged("its palette is missing")
    palette = np.frombuffer(colors[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if not alphas:
        return palette
    return np.column_stack([palette, np.frombuffer(alphas[:256].ljust(256, b"\xff"), np.uint8)])
