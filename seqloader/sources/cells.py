"""Cells that are no paths: calling a field's `read=` on them, and the text that stands for them."""

from __future__ import annotations

import hashlib
import os
import pickle
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image

from ..errors import SampleError, StorageError, describe_error
from ..fields import ColumnField
from ..images import decode_cell


def call_read(field: ColumnField, cell: Any) -> Any:
    """What the user's function makes of the cell, as the field takes it."""
    assert field.read is not None
    try:
        result = field.read(cell)
    except (SampleError, StorageError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise StorageError(f"The storage failed in read=: {error}. Check the disk or server.") from error
        raise SampleError(f"failed in read=: {describe_error(error)}", "Mend the function or the cell.") from error
    return field.accept_read(result)


def is_plain(cell: Any) -> bool:
    """Whether the cell is text or a number, which a shard can hold as a column."""
    return isinstance(cell, str | os.PathLike | Number)


def cell_label(cell: Any) -> Any:
    """A plain cell itself, and for any other a digest of its content. Shards, caches and states know it by that."""
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if is_plain(cell):
        return cell
    digest = hashlib.sha256()
    _add_content(digest, cell)
    return f"sha256:{digest.hexdigest()[:32]}"


def _add_content(digest: Any, cell: Any) -> None:
    if isinstance(cell, bytes):
        digest.update(cell)
    elif isinstance(cell, np.ndarray) and cell.dtype != object:
        digest.update(f"{cell.dtype.str} {cell.shape}".encode())
        digest.update(np.ascontiguousarray(cell).reshape(-1).view(np.uint8))
    elif isinstance(cell, Image.Image):
        _add_pillow_image(digest, cell)
    elif isinstance(cell, dict):
        _add_content(digest, list(cell.items()))
    elif isinstance(cell, list | tuple | np.ndarray):
        digest.update(repr([cell_label(item) for item in cell]).encode())
    else:
        try:
            digest.update(pickle.dumps(cell, protocol=4))
        except (pickle.PicklingError, TypeError, AttributeError):  # Its content is out of reach.
            digest.update(f"object {os.getpid()} {id(cell)}".encode())


def _add_pillow_image(digest: Any, image: Image.Image) -> None:
    try:
        decoded = decode_cell(image)
    except SampleError as error:  # It is reported when its row is read.
        digest.update(str(error).encode())
    else:
        _add_content(digest, [decoded.pixels, decoded.palette, decoded.orientation])
