"""Columns that hold pictures themselves, alone or mixed with paths, as loading and saving see them."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from .paths import as_text, has_files, sampled_cells

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def embedded_columns(df: pd.DataFrame) -> list[str]:
    """The columns with bytes, Hugging Face's dicts, Pillow images or matrices among a sample of their cells."""
    return [name for name in df.columns if any(map(_is_embedded, sampled_cells(df[name])))]


def _is_embedded(cell: object) -> bool:
    if isinstance(cell, Mapping):
        return _is_picture_dict(cell)
    return isinstance(cell, bytes | bytearray | memoryview | Image.Image) or len(getattr(cell, "shape", ())) > 1


def _is_picture_dict(cell: object) -> bool:
    return isinstance(cell, Mapping) and "bytes" in cell and "path" in cell


def is_description(cells: pd.Series, embedded: Sequence[str]) -> bool:
    """Whether a column of file names only says what the pictures in the `embedded` columns were once called."""
    return bool(embedded) and not has_files(cells)


def paths_among(cells: list[Any]) -> list[str]:
    """The path of each cell that points to a file, and "" for every other."""
    paths = []
    for cell in cells:
        if _is_picture_dict(cell) and not cell["bytes"]:
            cell = cell["path"]
        paths.append(as_text(cell))
    return paths


def with_paths(cells: list[Any], paths: Sequence[str | None]) -> np.ndarray:
    """`cells` with new `paths` in place of those that `paths_among` found."""
    column = np.fromiter(cells, object, len(cells))
    for row, path in enumerate(paths):
        if path and _is_picture_dict(cells[row]):
            column[row] = {**cells[row], "path": path}
        elif path:
            column[row] = path
    return column


def storable(cell: Any) -> Any:
    """The same picture as plain bytes or a plain array, which loads without running any code."""
    if isinstance(cell, Image.Image):
        return _encoded_without_loss(cell)
    if isinstance(cell, memoryview):
        return bytes(cell)
    if hasattr(cell, "__array__") and np.ndim(cell) > 1 and not isinstance(cell, np.ma.MaskedArray | pd.DataFrame):
        return np.asarray(cell)
    return cell


def _encoded_without_loss(image: Image.Image) -> bytes:
    if image.mode in ("YCbCr", "HSV", "RGBX"):
        image = image.convert("RGB")
    file_format = "TIFF"
    if image.mode in _PNG_MODES:
        file_format = "PNG"
    file = io.BytesIO()
    # A copy has no tags of its source file, whose compression may lose detail.
    image.copy().save(file, file_format, exif=image.info.get("exif", b""), compression="raw")
    return file.getvalue()
