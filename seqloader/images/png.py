"""PNG files, and the compiled loop that undoes the filter of each row.

The chunks are read here, and a decoder gets only the pixel stream. So all decoders give the same pixels and the
same errors, and none sees text, colour profiles or a palette.
"""

import struct
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
from imagecodecs import deflate_crc32, deflate_decode, png_decode
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..errors import SampleError
from .decoded import Decoded, check_dimensions, cut_off, damaged, exif_orientation, several_pages, too_large
from .kernels.compile import Kernel, array_type, subroutine
from .pillow import decode_with_pillow

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_BLOCK_BYTES = 96  # whole pixels of any size
SLACK = 8  # Paeth's filter reads and writes this many bytes for each pixel, of which the last are junk.
SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GRAY: 1, _RGB: 3, _PALETTE: 1, _GRAY_ALPHA: 2, _RGBA: 4}
_NEEDED_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_LONGEST_SIDE = 1_000_000  # libpng's limit
_MAX_FILTER_BYTES_IN_A_ROW = 4  # with interlacing
_MAX_SURPLUS_BYTES = 1 << 16  # after the last row, which viewers ignore
# The first column and row of each pass of an interlaced file, and its steps across and down.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
_LONGEST_SMALL_CHUNK = 1024
_WIDEST_WINDOW = b"\x78\x9c"


@subroutine
def _undo_sub(line: np.ndarray, row: np.ndarray, step: int) -> None:
    for first in range(step):
        left = 0
        for i in range(np.uintp(first), np.uintp(len(row)), np.uintp(step)):  # Unsigned: no test for negatives.
            left += line[i]
            row[i] = left


@subroutine
def _undo_up(line: np.ndarray, row: np.ndarray, above: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] = line[i] + above[i]


@subroutine
def _undo_average(line: np.ndarray, row: np.ndarray, above: np.ndarray, step: int) -> None:
    for i in range(step):
        row[i] = line[i] + (above[i] >> 1)
    for i in range(np.uintp(step), np.uintp(len(row))):
        row[i] = line[i] + ((above[i] + row[i - np.uintp(step)]) >> 1)


@subroutine
def _undo_sub_rgb(line: np.ndarray, row: np.ndarray) -> None:
    """Each byte waits for its left neighbour, so three channels at a time are up to twice as fast."""
    red = green = blue = 0
    for pixel in range(len(row) // 3):
        i = 3 * pixel
        red, green, blue = red + line[i], green + line[i + 1], blue + line[i + 2]
        row[i], row[i + 1], row[i + 2] = red, green, blue


@intrinsic
def _undo_paeth_pixels(typing_context: Any, memory: Any, line: Any, row: Any, above: Any, count: Any, step: Any) -> Any:
    """Undo `count` bytes that follow a finished pixel, with all channels in one vector, which Numba cannot express."""
    levels, wide = ir.VectorType(ir.IntType(8), SLACK), ir.VectorType(ir.IntType(16), SLACK)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(memory)(context, builder, arguments[0])
        line, row, above, count, step = arguments[1:]

        def pointer(start: Any, offset: Any) -> Any:
            index = builder.add(start, offset)
            if context.enable_boundscheck:
                for end in (index, builder.add(index, index.type(SLACK - 1))):
                    cgutils.do_boundscheck(context, builder, end, array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), levels.as_pointer())

        def load(start: Any, offset: Any) -> Any:
            return builder.zext(builder.load(pointer(start, offset), align=1), wide)

        previous = cgutils.alloca_once_value(builder, load(row, builder.neg(step)))
        with cgutils.for_range_slice(builder, count.type(0), count, step) as (i, _):
            left, upper, corner = builder.load(previous), load(above, i), load(above, builder.sub(i, step))
            is_lower = builder.icmp_signed("<", left, upper)
            low, high = builder.select(is_lower, left, upper), builder.select(is_lower, upper, left)
            threshold = builder.sub(builder.sub(builder.mul(corner, wide([3] * SLACK)), upper), left)
            nearest = builder.select(builder.icmp_signed(">", high, threshold), corner, low)
            nearest = builder.select(builder.icmp_signed(">", threshold, low), nearest, high)
            pixel = builder.and_(builder.add(load(line, i), nearest), wide([255] * SLACK))
            builder.store(pixel, previous)
            builder.store(builder.trunc(pixel, levels), pointer(row, i), align=1)

    return numba.void(memory, *[numba.intp] * 5), generate


@subroutine
def _undo_paeth(memory: np.ndarray, line: int, row: int, row_bytes: int, step: int) -> None:
    """`line` and `row` are places in `memory`, and the row above comes just before."""
    above, start = row - row_bytes, 0
    while start < row_bytes:
        count = _BLOCK_BYTES if start else step
        count = count if count < row_bytes - start else row_bytes - start
        some, upper = memory[line + start :][:count], memory[above + start :]
        differences = 0
        for i in range(start - step if start else 0, start):
            differences |= memory[np.uintp(row + i)] ^ memory[np.uintp(above + i)]
        # Where the left neighbour equals the corner, the nearest is the one above, as all over a render's background.
        if start == 0 or (differences == 0 and _is_zero(some)):
            _undo_up(some, memory[row + start :][:count], upper)
        else:
            _undo_paeth_pixels(memory, line + start, row + start, above + start, count, step)
        start += count


@subroutine
def _is_zero(line: np.ndarray) -> bool:
    bits = np.uint8(0)
    for i in range(len(line)):  # With no early exit, it compiles to a few wide instructions.
        bits |= line[i]
    return not bits


def _unfilter(memory: np.ndarray, height: int, row_bytes: int, step: int) -> bool:
    """Turn the lines in `memory`, into rows at its start. False for an unknown filter.

    The lines have `row_bytes + SLACK` bytes before them and `SLACK` after. Each is a filter's number and one row's
    bytes, `step` to a pixel. A row overwrites the line before its own, which is still in the processor's cache.
    """
    above = memory[:row_bytes]
    for i in range(row_bytes):  # Above the first row are zeros, and each is read before that row overwrites it.
        above[i] = 0
    for y in range(height):
        start = row_bytes + SLACK + y * (row_bytes + 1)
        kind, line = memory[start], memory[start + 1 : start + 1 + row_bytes]
        row = memory[y * row_bytes : (y + 1) * row_bytes]
        if kind == _PAETH and y == 0:
            kind = np.uint8(_SUB)
        if kind == _NONE:
            for i in range(len(row)):
                row[i] = line[i]
        elif kind == _SUB and step == 3:
            _undo_sub_rgb(line, row)
        elif kind == _SUB:
            _undo_sub(line, row, step)
        elif kind == _UP:
            _undo_up(line, row, above)
        elif kind == _AVERAGE:
            _undo_average(line, row, above, step)
        elif kind == _PAETH:
            _undo_paeth(memory, start + 1, y * row_bytes, row_bytes, step)
        else:
            return False
        above = row
    return True


unfilter = Kernel(_unfilter, array_type(np.uint8, 1, readonly=False), *[numba.types.intp] * 3, allocates=False)


class _Header(NamedTuple):
    """What the IHDR chunk says about the inflated stream."""

    content: bytes  # with a palette's colour type set to gray, so that a decoder gives the indices
    shape: tuple[int, int, int]
    depth: int
    color: int
    pixel_bytes: int
    stream_bytes: int
    is_ordinary: bool  # whether the compiled loop can unfilter it


def chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", deflate_crc32(kind + content))


def decode_png(data: bytes) -> Decoded:
    chunks, stream = _read_chunks(data)
    if len(chunks.get(b"IHDR", b"")) != 13 or not any(stream):
        raise damaged("its header or its pixels are missing")
    header = _parse_header(chunks[b"IHDR"])
    if b"acTL" in chunks and (frames := int.from_bytes(chunks[b"acTL"][:4])) > 1:
        raise several_pages(frames)
    pixels = _stored_values(header, stream[0] if len(stream) == 1 else b"".join(stream))
    step = 1
    if header.depth < 8:
        step = 255 // (2**header.depth - 1)
    orientation = 1
    if b"eXIf" in chunks:
        orientation = exif_orientation(chunks[b"eXIf"])
    transparency = chunks.get(b"tRNS", b"")
    if header.color == _PALETTE:
        if step > 1:
            pixels = pixels // step
        return Decoded(pixels, _palette(chunks.get(b"PLTE", b""), transparency), orientation=orientation)
    if transparency and header.color in (_GRAY, _RGB) and len(transparency) == 2 * pixels.shape[2]:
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
        elif kind == b"CgBI":
            raise SampleError("is in Apple's own variant of PNG", "Export it as a standard PNG.")
        start = end
    raise cut_off(data)


def _checksum(content: memoryview) -> int:
    if len(content) <= _LONGEST_SMALL_CHUNK:  # libdeflate is faster for a byte, but each call gives up the GIL.
        return zlib.crc32(content)
    return int(deflate_crc32(content))


@lru_cache(64)  # The files of a data set have few different headers.
def _parse_header(content: bytes) -> _Header:
    width, height, depth, color, methods = struct.unpack(">IIBB3s", content)
    check_dimensions(height, width)
    if (side := max(height, width)) > _LONGEST_SIDE:
        raise too_large(f"has a side of {side:,} pixels, past the limit of {_LONGEST_SIDE:,} for PNG")
    if depth not in (1, 2, 4, 8, 16) or (color == _PALETTE and depth == 16):
        raise damaged(f"its kind of PNG cannot have {depth} bits")
    if color == _PALETTE:
        content = content[:9] + bytes([_GRAY]) + content[10:]
    channels = _CHANNELS.get(color, 4)
    pixel_bytes = channels * max(1, depth // 8)
    stream_bytes = _stream_bytes(height, width, depth * channels, interlaced=bool(methods[2]))
    is_ordinary = depth >= 8 and color in _CHANNELS and not any(methods) and stream_bytes > 0
    return _Header(content, (height, width, channels), depth, color, pixel_bytes, stream_bytes, is_ordinary)


def _stream_bytes(height: int, width: int, bits: int, interlaced: bool) -> int:
    """The inflated bytes of a picture with `bits` to a pixel. Each row starts with the number of its filter."""
    sizes = [(height, width)]
    if interlaced:
        sizes = [(len(range(y, height, down)), len(range(x, width, across))) for x, y, across, down in _PASSES]
    return sum(rows * (1 + (columns * bits + 7) // 8) for rows, columns in sizes if columns)


def _stored_values(header: _Header, stream: bytes | memoryview) -> np.ndarray:
    height, width, _ = header.shape
    row_bytes = width * header.pixel_bytes
    # The stream is inflated one row in, and `unfilter` moves the finished rows to the start.
    size = (height + 1) * (row_bytes + _MAX_FILTER_BYTES_IN_A_ROW) + _MAX_SURPLUS_BYTES
    memory = np.empty(size + 2 * SLACK, np.uint8)
    # Inflated here whoever decodes it, because libpng can overlook a wrong checksum at the end of the stream.
    try:
        length = len(deflate_decode(stream, out=memory.data[row_bytes + SLACK : -SLACK]))
    except RuntimeError:
        raise damaged("its pixels do not decompress") from None
    if length < header.stream_bytes:
        raise damaged("it holds too few pixels")
    if not (header.is_ordinary and unfilter(memory, height, row_bytes, header.pixel_bytes)):
        return _decode_with_library(header.content, stream).reshape(height, width, -1)
    if header.depth == 16:
        return np.ndarray(header.shape, ">u2", memory).astype(np.uint16)
    return np.ndarray(header.shape, np.uint8, memory)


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
