"""A picture in any of the forms that `manifest.picture_cells` gives."""

from __future__ import annotations

from typing import Any

from PIL import Image

from ..errors import SampleError
from .decode import decode, decode_array, decode_pillow_image, read_image_file
from .decode.decoded import MAX_FILE_BYTES, Decoded


def decode_cell(cell: Any) -> Decoded:
    """The pixels of a path, of encoded bytes, of a Pillow image or of an array. The cell is never changed."""
    if isinstance(cell, str):
        return decode(read_image_file(cell))
    if isinstance(cell, bytes | memoryview):
        if len(cell) > MAX_FILE_BYTES:
            cause = f"has {len(cell):,} bytes, past the limit of {MAX_FILE_BYTES:,}"
            raise SampleError(cause, "Shrink or tile it.", kind="too_large")
        return decode(bytes(cell))
    if isinstance(cell, Image.Image):
        return decode_pillow_image(cell)
    return decode_array(cell)


def describe_cell(cell: Any) -> str:
    """The subject of a message about it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return "the encoded picture"
    if isinstance(cell, Image.Image):
        return "the Pillow image"
    return "the array"
