"""NumPy's `.npy` files. Only numbers are read from them, so a pickle is never loaded."""

from __future__ import annotations

import io
import math
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from .arrays import check_array, decode_array
from .decoded import Decoded, cut_off, damaged

SIGNATURE = b"\x93NUMPY"


def decode_npy(data: bytes) -> Decoded:
    """The picture in a `.npy` file's `data`, or a `SampleError` that says what is wrong with it."""
    stream = io.BytesIO(data)
    try:
        if npy_format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = npy_format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = npy_format.read_array_header_2_0(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
        raise damaged("its header is malformed") from None
    check_array(shape, dtype)
    count = math.prod(shape)
    if stream.tell() + count * dtype.itemsize > len(data):
        raise cut_off(data)
    values = np.frombuffer(data, dtype, count, stream.tell())
    if fortran_order:
        return decode_array(values.reshape(shape, order="F"))
    return decode_array(values.reshape(shape))
