"""The commonest kind of JPEG at a quarter or an eighth of its size, in a compiled loop.

At these scales nearly all of libjpeg's time goes to steps that the loop does more quickly or not at all. It takes only
sound gray or YCbCr files with one sequential scan, and leaves every other to libjpeg.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import NamedTuple

import cv2
import numpy as np

from .. import kernels

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_HUFFMAN_TABLES, _START_OF_SCAN, _QUANTIZATION_TABLES, _RESTART_INTERVAL, _ADOBE = 0xC4, 0xDA, 0xDB, 0xDD, 0xEE
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_WHOLE_BLOCKS = b"\x00\x3f\x00"  # How a scan's header ends if it holds every bit of every coefficient.
_CODE_LENGTHS, _MOST_SYMBOLS = 16, 256
_SIDE = 8  # of a block
# How many blocks of luma, down and across, lie on one of chroma: 4:4:4, 4:2:2, 4:4:0 and 4:2:0.
_SUBSAMPLINGS = ((1, 1), (1, 2), (2, 1), (2, 2))


class _Component(NamedTuple):
    identifier: int
    sampling: int
    quantization_table: int


@dataclass
class _Header:
    height: int = 0
    width: int = 0
    components: list[_Component] = field(default_factory=list)
    quantization: dict[int, np.ndarray] = field(default_factory=dict)
    huffman: dict[int, bytes] = field(default_factory=dict)
    restart_interval: int = 0
    is_rgb: bool = False
    scan: bytes = b""
    end: int = 0


def decode_means(data: bytes, segments: Iterable[tuple[int, int, int]], scale: int) -> np.ndarray | None:
    """The mean of every `scale` × `scale` pixels, in gray or RGB. None if the file is one for libjpeg."""
    loop = kernels.jpeg_loop()
    if loop is None:
        return None
    try:
        header = _read_header(data, segments)
        subsampling = _subsampling(header)
        tables = _scan_tables(header)
        quantization = np.array([header.quantization[each.quantization_table] for each in header.components])
    except (KeyError, ValueError, struct.error):
        return None
    channels, shares, sources = _layout(loop, len(header.components), subsampling, _SIDE // scale)
    weights = np.rint(shares * quantization[:, :, None]).astype(np.int32)
    down, across = math.ceil(header.height / _SIDE / subsampling[0]), math.ceil(header.width / _SIDE / subsampling[1])
    out = np.empty((down * sources.shape[0], across * sources.shape[1]), np.uint8)
    scan = np.frombuffer(data, np.uint8)[header.end :]
    if not loop.decode_scan(scan, tables, weights, channels, sources, header.restart_interval or down * across, out):
        return None
    pixels = out.reshape(len(out), -1, len(header.components))
    pixels = pixels[: math.ceil(header.height / scale), : math.ceil(header.width / scale)]
    if len(header.components) == 1:
        return np.ascontiguousarray(pixels)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_YCrCb2RGB))


def _read_header(data: bytes, segments: Iterable[tuple[int, int, int]]) -> _Header:
    header = _Header()
    for marker, start, end in segments:
        content = data[start:end]
        if marker in _SEQUENTIAL_FRAMES and not header.components:
            header.height, header.width, count = struct.unpack_from(">HHB", content, 1)
            header.components = [_Component(*struct.unpack_from("BBB", content, 6 + 3 * i)) for i in range(count)]
        elif marker == _QUANTIZATION_TABLES:
            header.quantization.update(_quantization_tables(content))
        elif marker == _HUFFMAN_TABLES:
            header.huffman.update(_huffman_tables(content))
        elif marker == _RESTART_INTERVAL:
            (header.restart_interval,) = struct.unpack(">H", content)
        elif marker == _ADOBE and content.startswith(b"Adobe"):
            header.is_rgb = content[11:12] == b"\0"
        elif marker == _START_OF_SCAN:
            header.scan, header.end = content, end
            break
        elif marker not in _METADATA:
            raise ValueError("a segment is of another coding, or out of place")
    return header


def _quantization_tables(content: bytes) -> dict[int, np.ndarray]:
    tables = {}
    while content:
        is_wide, number = divmod(content[0], 16)
        tables[number] = np.frombuffer(content, ">u2" if is_wide else "u1", _SIDE**2, offset=1)
        content = content[1 + tables[number].nbytes :]
    return tables


def _huffman_tables(content: bytes) -> dict[int, bytes]:
    """By their class and number, and padded to one length."""
    tables = {}
    while content:
        symbols = sum(content[1 : 1 + _CODE_LENGTHS])
        end = 1 + _CODE_LENGTHS + symbols
        if symbols > _MOST_SYMBOLS or end > len(content):
            raise ValueError("a Huffman table is too long")
        tables[content[0]] = content[1:end].ljust(_CODE_LENGTHS + _MOST_SYMBOLS, b"\0")
        content = content[end:]
    return tables


def _subsampling(header: _Header) -> tuple[int, int]:
    if len(header.components) == 1:  # Alone in its scan, a component has units of one block, whatever it states.
        return 1, 1
    luma, blue, red = header.components
    across, down = divmod(luma.sampling, 16)
    if header.is_rgb or bytes(each.identifier for each in header.components) == b"RGB":
        raise ValueError("the colours are not YCbCr")
    if (down, across) not in _SUBSAMPLINGS or not blue.sampling == red.sampling == 0x11:
        raise ValueError("the subsampling is a rare one")
    return down, across


def _scan_tables(header: _Header) -> np.ndarray:
    """The DC and the AC table of each component."""
    identifiers, choices = header.scan[1:-3:2], header.scan[2:-3:2]
    if identifiers != bytes(each.identifier for each in header.components) or not header.scan.endswith(_WHOLE_BLOCKS):
        raise ValueError("the first scan is not the whole picture")
    tables = b"".join(header.huffman[choice // 16] + header.huffman[16 + choice % 16] for choice in choices)
    return np.frombuffer(tables, np.uint8).reshape(len(identifiers), 2, _CODE_LENGTHS + _MOST_SYMBOLS)


@cache
def _layout(
    loop: ModuleType, components: int, subsampling: tuple[int, int], cells: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The loop's `channels`, its `weights` before quantization, and its `sources`. Luma has `cells` × `cells` means."""
    down, across = subsampling
    luma_blocks, height, width = down * across, down * cells, across * cells
    y, x = np.mgrid[:height, :width]
    luma = (y // cells * across + x // cells) * loop.MEANS + y % cells * cells + x % cells
    blue = luma_blocks * loop.MEANS + y * width + x
    red = blue + loop.MEANS
    sources = np.dstack([luma, red, blue][:components]).reshape(height, -1)
    channels = [0] * luma_blocks + list(range(1, components))
    shares = np.zeros((components, _SIDE**2, loop.MEANS))
    shares[0, :, : cells**2] = _shares(cells, cells)
    shares[1:, :, : height * width] = _shares(height, width)
    return np.array(channels, np.uint8), shares * 2**loop.FRACTION_BITS, sources.astype(np.uint8)


def _shares(height: int, width: int) -> np.ndarray:
    """What each coefficient of a block, in zigzag order, adds to the means of its `height` × `width` cells."""
    waves = cv2.idct(np.eye(_SIDE), flags=cv2.DCT_ROWS)  # by frequency and pixel
    down, across = (waves.reshape(_SIDE, cells, -1).mean(axis=2) for cells in (height, width))
    return np.array([np.outer(down[row], across[column]).ravel() for row, column in _zigzag()])


def _zigzag() -> list[tuple[int, int]]:
    places = []
    for diagonal in range(2 * _SIDE - 1):
        downwards = [(row, diagonal - row) for row in range(_SIDE) if 0 <= diagonal - row < _SIDE]
        places += downwards if diagonal % 2 else downwards[::-1]
    return places
