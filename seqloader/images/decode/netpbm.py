"""PGM and PPM. Pillow would rescale their values, and keep only 8 bits of a colour."""

from __future__ import annotations

import re

import numpy as np

from .decoded import Decoded, check_dimensions, cut_off, damaged, to_full_range

SIGNATURE = re.compile(rb"P[2356][\s#]")
_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P(\d)" + 3 * (rb"(?:\s|" + _COMMENT + rb")++(\d{1,10})") + rb"(?:" + _COMMENT + rb")?\s")
_GRAY_KINDS, _TEXT_KINDS = (2, 5), (2, 3)


def decode_netpbm(data: bytes) -> Decoded:
    """The picture in a PGM or PPM file's `data`, or a `SampleError` that says what is wrong with it."""
    header = _HEADER.match(data)
    if header is None:
        raise damaged("its header is malformed")
    kind, width, height, white = map(int, header.groups())
    if not (width and height and 0 < white < 65536):
        raise damaged("its header is malformed")
    check_dimensions(height, width)
    channels = 3
    if kind in _GRAY_KINDS:
        channels = 1
    dtype = np.min_scalar_type(white)
    count, body = height * width * channels, data[header.end() :]
    if kind in _TEXT_KINDS:
        try:
            values = np.array(re.sub(_COMMENT, b" ", body).split(maxsplit=count)[:count], np.uint32)
        except (ValueError, OverflowError):
            raise damaged("it holds text that is no pixel value") from None
    else:
        values = np.frombuffer(body, dtype.newbyteorder(">"), min(count, len(body) // dtype.itemsize))
    if len(values) < count:
        raise cut_off(data)
    if kind in _TEXT_KINDS and values.max() > white:
        raise damaged(f"it holds values above its stated maximum of {white}")
    stored = values.astype(dtype).reshape(height, width, channels)
    return Decoded(to_full_range(stored, white), stored=stored, stored_white=white)
