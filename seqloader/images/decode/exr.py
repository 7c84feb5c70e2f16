"""OpenEXR, through that project's own library."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from ...errors import SampleError
from ...manifest import natural_key
from .decoded import Decoded, check_dimensions, damaged, several_pages

SIGNATURE = b"\x76\x2f\x31\x01"
_COLOR_ORDER = {"R": 0, "G": 1, "B": 2, "X": 3, "Y": 4, "A": 5}
_COLORS = (["R", "G", "B"], ["R", "G", "B", "A"], ["Y", "A"], ["X", "Y", "Z"])


def decode_exr(data: bytes) -> Decoded:
    """The picture in an OpenEXR file's `data`, or a `SampleError` that says what is wrong with it."""
    import OpenEXR

    try:
        outline = OpenEXR.File(io.BytesIO(data), header_only=True)
        if len(outline.parts) > 1:
            raise several_pages(len(outline.parts))
        header = outline.header()
        is_deep = header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile)
        if is_deep or any(channel.xSampling * channel.ySampling != 1 for channel in header["channels"]):
            raise SampleError("is a deep or subsampled OpenEXR file", "Export it as a flat one, in RGB.")
        for window in header["dataWindow"], header["displayWindow"]:
            check_dimensions(*_size(window), len(header["channels"]))
        file = OpenEXR.File(io.BytesIO(data), separate_channels=True)
        if not file.parts:
            raise damaged("its pixels are cut off or do not decompress")
        channels = file.channels()
        names = sorted(channels, key=_channel_order)
        pixels = np.dstack([channels[name].pixels for name in names])
    except (RuntimeError, ValueError, KeyError) as error:
        raise damaged(error) from None
    pixels = _in_display_window(pixels, header["dataWindow"], header["displayWindow"])
    letters = [_layer_and_letter(name)[1] for name in names]
    is_color = letters in _COLORS or len(letters) == 1
    return Decoded(pixels, only_bands=not is_color, premultiplied=True)


def _layer_and_letter(name: str) -> tuple[str, str]:
    layer, _, letter = name.rpartition(".")
    return layer, letter.upper()


def _channel_order(name: str) -> tuple[Any, ...]:
    """Files list their channels by the alphabet, which would make RGB into BGR."""
    layer, letter = _layer_and_letter(name)
    rank = _COLOR_ORDER.get(letter, len(_COLOR_ORDER))
    return natural_key(layer), rank, natural_key(letter)


def _size(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = np.array(window).tolist()
    return bottom - top + 1, right - left + 1


def _in_display_window(pixels: np.ndarray, data_window: Any, display_window: Any) -> np.ndarray:
    """A renderer may store only the part that is not empty, or a margin beyond the picture."""
    if np.array_equal(data_window, display_window):
        return pixels
    canvas = np.zeros((*_size(display_window), pixels.shape[2]), pixels.dtype)
    left, top = (np.array(data_window[0], np.int64) - display_window[0]).tolist()
    visible = pixels[max(0, -top) :, max(0, -left) :]
    target = canvas[max(0, top) :, max(0, left) :]
    height, width = np.minimum(visible.shape[:2], target.shape[:2])
    target[:height, :width] = visible[:height, :width]
    return canvas
