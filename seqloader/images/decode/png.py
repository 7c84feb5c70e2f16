"""PNG files.

The chunks are read here, and a decoder gets only the pixel stream. So all decoders give the same pixels and the
same errors, and none sees text, colour profiles or a palette.
"""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from imagecodecs import deflate_crc32, deflate_decode, png_decode

from ...errors import SampleError
from ..kernels.png import unfilter
from .decoded import Decoded, check_dimensions, cut_off, damaged, exif_orientation, several_pages
from .pillow import decode_with_pillow

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GRAY: 1, _RGB: 3, _GRAY_ALPHA: 2, _RGBA: 4}
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_LONGEST_SIDE = 1_000_000  # libpng's limit
_MAX_FILTER_BYTES_IN_A_ROW = 4  # with interlacing
_MAX_SURPLUS_BYTES = 1 << 16  # after the last row, which viewers ignore
# The first column and row of each pass of an interlaced file, and its steps across and down.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_LONGEST_SMALL_CHUNK = 1024
_WIDEST_WINDOW = b"\x78\x9c"


def chunk(kind: bytes, content: bytes) -> bytes:
    """A chunk of a PNG file with this four-letter `kind` and `content`."""
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", deflate_crc32(kind + content))


def open_png(data: bytes) -> OpenedPng:
    """Check the chunks of a PNG file's `data`. Both this and decoding raise a `SampleError` if it is damaged."""
    chunks, stream = _read_chunks(data)
    header = chunks.get(b"IHDR", b"")
    if len(header) != 13 or not any(stream):
        raise damaged("its header or its pixels are missing")
    width, height, depth, color = struct.unpack_from(">IIBB", header)
    check_dimensions(height, width)
    if (side := max(height, width)) > _LONGEST_SIDE:
        cause = f"has a side of {side:,} pixels, past the limit of {_LONGEST_SIDE:,} for PNG"
        raise SampleError(cause, "Shrink or tile it.", kind="too_large")
    if (frames := int.from_bytes(chunks.get(b"acTL", b"")[:4])) > 1:
        raise several_pages(frames)
    if depth not in (1, 2, 4, 8, 16) or (color == _PALETTE and depth == 16):
        raise damaged(f"its kind of PNG cannot have {depth} bits")

    if color == _PALETTE:  # Decoded as gray, the pixels are the palette's indices.
        header = header[:9] + bytes([_GRAY]) + header[10:]
    layout = _layout(header)
    return OpenedPng(layout, color, chunks, stream, depth == 8 and color != _PALETTE and len(chunks) == 1)


@dataclass(slots=True)
class OpenedPng:
    """A file whose chunks are sound. Calling it decodes the pixels."""

    layout: _Layout
    color: int
    chunks: dict[bytes, bytes]
    stream: list[memoryview]
    is_plain: bool  # whether its rows are the picture as they stand, with no chunk that adds to them

    def __call__(self) -> Decoded:
        return _interpret(Canvas(self.layout).decode(self.stream), self.layout.depth, self.color, self.chunks)


def _interpret(pixels: np.ndarray, depth: int, color: int, chunks: dict[bytes, bytes]) -> Decoded:
    step = 1
    if depth < 8:
        step = 255 // (2**depth - 1)
    orientation = 1
    if b"eXIf" in chunks:
        orientation = exif_orientation(chunks[b"eXIf"])
    transparency = chunks.get(b"tRNS", b"")
    if color == _PALETTE:
        palette = _palette(chunks.get(b"PLTE", b""), transparency)
        if step > 1:
            pixels = pixels // step
        return Decoded(pixels, palette, orientation=orientation)
    if color in (_GRAY, _RGB) and len(transparency) == 2 * pixels.shape[2]:
        opaque = (pixels != np.frombuffer(transparency, ">u2") * step).any(axis=2, keepdims=True)
        shown = np.concatenate([pixels, opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max], axis=2)
        return Decoded(shown, gray_step=step, orientation=orientation, stored=pixels)
    return Decoded(pixels, gray_step=step, orientation=orientation)


def _read_chunks(data: bytes) -> tuple[dict[bytes, bytes], list[memoryview]]:
    """The content of the small chunks that matter, and that of the pixel chunks."""
    chunks: dict[bytes, bytes] = {}
    stream: list[memoryview] = []
    view, start, size = memoryview(data), len(SIGNATURE), len(data)
    while start + 12 <= size:
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if kind == b"IEND":
            return chunks, stream
        if end > size or kind == b"\0\0\0\0":  # A download may have reserved its space with zeros.
            break
        if kind in _NEEDED_CHUNKS and _checksum(view[start + 4 : end - 4]) != int.from_bytes(data[end - 4 : end]):
            raise damaged(f"wrong checksum in its {kind.decode()} chunk at byte {start:,}")
        if kind == b"IDAT":
            stream.append(view[start + 8 : end - 4])
        elif kind in _NEEDED_CHUNKS or kind in (b"eXIf", b"acTL"):
            chunks[kind] = data[start + 8 : end - 4]
        start = end
    raise cut_off(data)


def _checksum(content: memoryview) -> int:
    if len(content) <= _LONGEST_SMALL_CHUNK:  # libdeflate is faster for a byte, but each call gives up the GIL.
        return zlib.crc32(content)
    return int(deflate_crc32(content))


class _Layout(NamedTuple):
    """What a header says about the inflated stream."""

    header: bytes
    shape: tuple[int, int, int]
    row_bytes: int
    step: int  # bytes to a pixel
    depth: int
    length: int
    ordinary: bool  # whether the compiled loop can unfilter it


@lru_cache(64)  # The files of a data set have few different headers.
def _layout(header: bytes) -> _Layout:
    width, height, depth, color, methods = struct.unpack(">IIBB3s", header)
    step = channels = _CHANNELS.get(color, 4)
    if depth > 8:
        step *= 2
    length = _stream_length(height, width, depth * channels, interlaced=bool(methods[2]))
    ordinary = depth in (8, 16) and color in _CHANNELS and not any(methods) and length > 0
    return _Layout(header, (height, width, channels), width * step, step, depth, length, ordinary)


class Canvas:
    """The memory that files of one layout are inflated into, each over the one before."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        size = (layout.shape[0] + 1) * (layout.row_bytes + _MAX_FILTER_BYTES_IN_A_ROW) + _MAX_SURPLUS_BYTES
        self._memory = np.empty(size, np.uint8)
        self._lines = self._memory.data[layout.row_bytes :]
        self._rows = np.ndarray(layout.shape, ">u2" if layout.depth == 16 else np.uint8, self._memory)

    def decode(self, chunks: list[memoryview]) -> np.ndarray:
        header, shape, row_bytes, step, depth, needed, ordinary = self.layout
        stream = chunks[0] if len(chunks) == 1 else b"".join(chunks)
        # Inflated here whoever decodes it, because libpng can overlook a wrong checksum at the end of the stream.
        try:
            length = len(deflate_decode(stream, out=self._lines))
        except RuntimeError:
            raise damaged("its pixels do not decompress") from None
        if length < needed:
            raise damaged("it holds too few pixels")
        if ordinary and unfilter(self._memory, shape[0], row_bytes, step):
            if depth == 16:
                return self._rows.astype(np.uint16)
            return self._rows
        return _decode_with_library(header, stream).reshape(*shape[:2], -1)


def _stream_length(height: int, width: int, bits: int, interlaced: bool) -> int:
    """The inflated bytes of a picture with `bits` to a pixel. Each row starts with the number of its filter."""
    sizes = [(height, width)]
    if interlaced:
        sizes = [(len(range(y, height, down)), len(range(x, width, across))) for x, y, across, down in _PASSES]
    return sum(rows * (1 + (columns * bits + 7) // 8) for rows, columns in sizes if columns)


def _decode_with_library(header: bytes, stream: bytes | memoryview) -> np.ndarray:
    stream = _WIDEST_WINDOW + stream[2:]  # Some writers state too small a one, which only libpng minds.
    png = b"".join([SIGNATURE, chunk(b"IHDR", header), chunk(b"IDAT", stream), chunk(b"IEND", b"")])
    depth, interlaced = header[8], header[12]
    if interlaced and depth < 16:  # imagecodecs logs a warning for each interlaced file.
        return decode_with_pillow(png).pixels
    try:
        return np.asarray(png_decode(png))
    except (RuntimeError, ValueError) as error:
        raise damaged(error) from None


def _palette(colors: bytes, alphas: bytes) -> np.ndarray:
    if not colors:
        raise damaged("its palette is missing")
    palette = np.frombuffer(colors[:768].ljust(768, b"\0"), np.uint8).reshape(256, 3)
    if not alphas:
        return palette
    return np.column_stack([palette, np.frombuffer(alphas[:256].ljust(256, b"\xff"), np.uint8)])
