"""Samples from the image files that a manifest names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .. import storage
from ..errors import SampleError, StorageError, WarnOnce
from ..fields import ColumnField, Field, Picture
from ..images import MASK, Decoded, PixelSettings, decode, prepare, read_image_file, visible_size
from ..images.codecs import Pixels
from ..images.decode import missing_file
from ..manifest import path_cells, require_columns, require_rows
from .base import Source, Stamp, identity_of_paths

_PROPORTION_TOLERANCE = 0.05


class PairWarnings:
    """Warns once each about pictures that load, but are probably not what the user wants."""

    def __init__(self) -> None:
        self._warn_once = WarnOnce()

    def look_at(self, pictures: Sequence[tuple[Decoded, PixelSettings, Field]], path: Callable[[Any], str]) -> None:
        first_of_size: dict[object, tuple[tuple[int, int], Field]] = {}
        for decoded, settings, field in pictures:
            if decoded.lossy and settings.color_mode == MASK and settings.threshold is None:
                self._warn_once(
                    "lossy",
                    f"The mask {path(field)} is a JPEG, whose compression invents ids along edges. "
                    "Pass Mask(threshold=), or save masks as PNG.",
                )
            size = visible_size(decoded, settings)
            other_size, other = first_of_size.setdefault(settings.size, (size, field))
            if size == other_size or settings.size is None:
                continue
            if not math.isclose(size[0] * other_size[1], size[1] * other_size[0], rel_tol=_PROPORTION_TOLERANCE):
                self._warn_once(
                    "proportions",
                    f"{path(other)} is {other_size[0]}×{other_size[1]} but its partner {path(field)} is "
                    f"{size[0]}×{size[1]}, so they may not line up after resizing. If only one has an EXIF "
                    "turn, pass exif=False to its field.",
                )


class FileSource(Source):
    fields: list[Picture]

    def __init__(self, df: pd.DataFrame, fields: Sequence[Field], size: Any, fit: str) -> None:
        require_rows(df)
        self.df = df.copy()
        self.fields = [field for field in fields if isinstance(field, Picture)]
        self.settings = {field.name: field._pixel_settings(size, fit) for field in self.fields}
        require_columns(df, [field.column for field in self.fields])
        self.paths = {field.column: path_cells(self.df, field.column) for field in self.fields}
        self.remote = any(storage.is_url(paths[0]) for paths in self.paths.values())
        self._size, self._fit = size, fit
        self._stamp_prefixes = [(field, f"{self.settings[field.name]} ") for field in self.fields]
        self._warnings = PairWarnings()

    def read(self, row: int) -> list[Pixels]:
        return [pixels for _, _, pixels in self.read_with_originals(row)]

    def read_with_originals(self, row: int) -> list[tuple[bytes, Decoded, np.ndarray]]:
        """For each field: the file's bytes, what they store, and the prepared pixels."""
        files: dict[str, tuple[bytes, Decoded]] = {}
        results, pictures = [], []
        for field in self.fields:
            path, settings = self.paths[field.column][row], self.settings[field.name]
            shared = path in files
            try:
                if not shared:
                    data = read_image_file(path)
                    files[path] = data, decode(data)
                data, decoded = files[path]
                pixels = prepare(decoded, settings)
            except (SampleError, StorageError) as error:
                raise error.at(path=path, row=row, column=field.column) from None
            results.append((data, decoded, pixels.copy() if shared else pixels))
            pictures.append((decoded, settings, field))
        self._warnings.look_at(pictures, lambda field: self.path(field, row))
        return results

    def stamps(self, row: int) -> list[Stamp]:
        stamps: list[Stamp] = []
        for field, prefix in self._stamp_prefixes:
            path = self.paths[field.column][row]
            try:
                info = storage.info(path)
            except FileNotFoundError:
                raise missing_file(path).at(row=row, column=field.column) from None
            stamps.append(((prefix, path), info))
        return stamps

    def path(self, field: ColumnField, row: int) -> str:
        return self.paths[field.column][row]

    def with_rows(self, df: pd.DataFrame) -> FileSource:
        source = FileSource(df, self.fields, self._size, self._fit)
        source._warnings = self._warnings
        return source

    def identity(self) -> Iterator[bytes]:
        return (identity_of_paths(list(paths)) for paths in self.paths.values())
