"""A picture in any of the forms that `manifest.picture_cells` gives."""

from __future__ import annotations

from functools import partial
from typing import Any

from PIL import Image

from ..errors import SampleError
from .decode import decode_array, decode_pillow_image, open_image, read_image_file
from .decode.decoded import MAX_FILE_BYTES, Decoded, Opened
from .prepare.reduced import decoding_scale
from .settings import PixelSettings


def decode_cell(cell: Any, settings: PixelSettings | None = None) -> Decoded:
    """The pixels of a path, of encoded bytes, of a Pillow image or of an array. The cell is never changed.

    With `settings`, the result may be fit for those alone, as `resize="fast"` decodes no more than it needs.
    """
    return open_cell(cell, settings)()


def open_cell(cell: Any, settings: PixelSettings | None) -> Opened:
    """The part of `decode_cell` that touches no pixels."""
    choose_scale = None
    if settings:
        choose_scale = partial(decoding_scale, settings)
    if isinstance(cell, str):
        return open_image(read_image_file(cell), choose_scale)
    if isinstance(cell, bytes | memoryview):
        if len(cell) > MAX_FILE_BYTES:
            cause = f"has {len(cell):,} bytes, past the limit of {MAX_FILE_BYTES:,}"
            raise SampleError(cause, "Shrink or tile it.", kind="too_large")
        if isinstance(cell, memoryview):  # Opening it takes a copy, which is not to be held for a whole run.
            return lambda: open_image(bytes(cell), choose_scale)()
        return open_image(cell, choose_scale)
    if isinstance(cell, Image.Image):
        return partial(decode_pillow_image, cell)
    return partial(decode_array, cell)


def describe_cell(cell: Any) -> str:
    """The subject of a message about it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return "the encoded picture"
    if isinstance(cell, Image.Image):
        return "the Pillow image"
    return "the array"
